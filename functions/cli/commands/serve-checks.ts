import type { AppOptions } from "../../../layers/api/app.ts";
import { ModelKinds } from "../../../layers/api/model-kinds.ts";
import { withRecentReports } from "../../../layers/api/recent-reports.ts";
import type { LocalMachine } from "../../../layers/backends/host/local-machine.ts";
import type { ModelResolver } from "../../../layers/config/model-resolver.ts";
import type { Settings } from "../../../layers/config/settings.ts";
import { PilotlightError } from "../../../layers/core/errors.ts";
import { nameKey, parseHubName } from "../../../layers/core/model-name.ts";
import type { ModelSource } from "../../../layers/core/model-source.ts";
import { describeModel } from "../../../layers/models/describe/describe.ts";
import type { Store } from "../../../layers/store/store.ts";
import { modelChecker, type Site } from "../../shared/check.ts";
import { localSite } from "./local-site.ts";

interface Server {
  settings: Settings;
  resolver: ModelResolver;
  catalog: ModelSource;
  store: Store;
  /** Absent with `--upstream`. */
  machine?: LocalMachine;
}

const UPSTREAM: Site = {
  engines: async () => [],
  async place() {
    const message = "This server hands every job to an upstream server. GET /v1/models lists what that one serves.";
    throw new PilotlightError("unsupported_model", message);
  },
};

/** What the app needs for `/check`, and for the kinds in `/v1/models`. */
export function serverChecks(server: Server): Pick<AppOptions, "checkModel" | "modelKinds"> {
  const { settings, resolver, catalog, store, machine } = server;
  const check = modelChecker(catalog, machine ? localSite(machine, catalog, settings) : UPSTREAM);
  const kindOf = async (model: string) => (await catalog.inspect(model, describeModel)).kind;

  // A pull or a removal changes the key, so that `stored` is never out of date.
  async function keyOf(model: string): Promise<string> {
    if (resolver.isAlias(model)) return model;
    const name = parseHubName(model);
    const manifest = await store.find(name);
    return JSON.stringify([nameKey(name), manifest?.commit, manifest?.files.length]);
  }
  return { checkModel: withRecentReports(check, keyOf), modelKinds: machine && new ModelKinds(resolver, kindOf) };
}
