import { useRef } from "preact/hooks";
import { Choice } from "../../components/choice.tsx";
import { ErrorMessage } from "../../components/status.tsx";
import { type Access, useConnection } from "../../hooks/use-connection.ts";
import { useIsShown } from "../../hooks/use-resource.ts";
import { useStorage } from "../../hooks/use-storage.ts";
import { Batches } from "./batches.tsx";
import { Keys } from "./keys.tsx";
import { LoadedModels } from "./loaded-models.tsx";
import { Downloads, Store } from "./store.tsx";
import { Usage } from "./usage.tsx";
import { Workers } from "./workers.tsx";

const VIEWS = { Models, Usage, Batches, Keys, Workers };
type ViewName = keyof typeof VIEWS;

/** The operator's page. Only the view that is shown is mounted, so no other polls the server. */
export function ServerTab() {
  const element = useRef<HTMLDivElement>(null);
  const isShown = useIsShown(element);
  const { access, error, key, refresh } = useConnection();
  const [chosen, choose] = useStorage("server.view");
  const names = (Object.keys(VIEWS) as ViewName[]).filter((name) => name !== "Workers" || access?.hasWorkers);
  const name = names.find((candidate) => candidate === chosen) ?? names[0];
  const View = VIEWS[name];
  return (
    <div ref={element} class="server">
      <div class="toolbar">
        <Choice label="View" options={names} value={name} onChange={choose} />
        {access?.caller && <span class="hint caller">{access.caller.name}</span>}
      </div>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a view with no control must still scroll by the keyboard. */}
      <div class="results" tabIndex={0}>
        <div class="column">
          {isShown && access && <View key={key} {...access} />}
          {isShown && !access && error && (
            <div class="panel">
              <ErrorMessage message={error} />
              <button type="button" class="button" onClick={refresh}>
                Try again
              </button>
            </div>
          )}
        </div>
      </div>
    </div>
  );
}

function Models(access: Access) {
  return (
    <>
      {access.managesModels && <LoadedModels {...access} />}
      <Downloads />
      <Store {...access} />
    </>
  );
}
