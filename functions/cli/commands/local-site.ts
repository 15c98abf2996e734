// Checks of models against this machine, for the `check` command and for the server.

import type { LocalMachine, Plan } from "../../../layers/backends/host/local-machine.ts";
import type { Settings } from "../../../layers/config/settings.ts";
import type { ModelDescription } from "../../../layers/core/model-description.ts";
import type { ModelMetadata, ModelSource } from "../../../layers/core/model-source.ts";
import { describeModel } from "../../../layers/models/describe/describe.ts";
import { draftBytesOf, explainDraft, vetTarget } from "../../../layers/models/describe/draft.ts";
import { checkSize, VARIABLES } from "../../../layers/store/pull/fetch-policy.ts";
import type { Site } from "../../shared/check.ts";

export function localSite(machine: LocalMachine, source: Pick<ModelSource, "inspect">, settings: Settings): Site {
  function checkDownload({ id, downloadBytes }: ModelDescription, { stored }: ModelMetadata): void {
    if (!stored) checkSize(id, downloadBytes, settings.maxModelBytes, VARIABLES.size);
  }

  function inspectDraft(name: string, target: Plan) {
    vetTarget(target.description, target.placement);
    return source.inspect(name, async (metadata) => {
      const draft = await describeModel(metadata);
      const memoryBytes = draftBytesOf(draft, target);
      checkDownload(draft, metadata);
      return { id: draft.id, downloadBytes: draft.downloadBytes, stored: metadata.stored ?? false, memoryBytes };
    });
  }

  return {
    engines: () => machine.engines(),
    async place(model, metadata, askedAs) {
      // The report has the other engines' reasons already, so its own reason need not repeat them.
      const plan = await machine.place({ ...model, refusals: {} });
      checkDownload(model, metadata);
      const draftName = machine.draftFor(askedAs, model.id);
      const placed = { ...plan.placement, lacksKernels: plan.machine.lacksKernels };
      if (draftName === undefined) return placed;
      const draft = await inspectDraft(draftName, plan).catch(explainDraft(model.id, draftName));
      return { ...placed, draft, memoryBytes: placed.memoryBytes + draft.memoryBytes };
    },
  };
}
