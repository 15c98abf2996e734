import type { ModelManagement } from "../../layers/api/dialects/common/route.ts";
import { workerPoolsOf } from "../../layers/config/deployment.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import { describeName, parseHubName } from "../../layers/core/model-name.ts";
import type { FleetOptions } from "../../layers/fleet/fleet-job.ts";
import { FleetModels, holdSecondsOf } from "../../layers/fleet/fleet-models.ts";
import { Pool } from "../../layers/fleet/pool/pool.ts";
import { workerReport } from "../../layers/fleet/worker-report.ts";
import type { BucketModelStore } from "./model-store.ts";

interface ManagementOptions extends FleetOptions {
  store: BucketModelStore;
}

export function fleetManagement(options: ManagementOptions): ModelManagement {
  const { settings, store, mirrors, deadline } = options;
  const models = new FleetModels(options);
  return {
    ps: () => models.list(),
    async warm(model, askedSeconds, signal) {
      const name = parseHubName(model);
      const seconds = holdSecondsOf(askedSeconds);
      await store.pull(name, () => {}, signal);
      const [job = "text"] = (await store.descriptionOf(name)).jobs;
      return models.warm(name, job, seconds, signal);
    },
    stop: (model, signal) => models.stop(parseHubName(model), signal),
    async pull(model, onStatus, signal) {
      const timeout = AbortSignal.timeout(Math.max(0, deadline - Date.now()));
      await store.pull(parseHubName(model), onStatus, AbortSignal.any([signal, timeout])).catch((error: unknown) => {
        if (!timeout.aborted) throw error;
        throw new PilotlightError("model_loading", `${model} is being mirrored. The work goes on: try again.`);
      });
    },
    downloads: () => mirrors.list(),
    cancelDownload: (model) => mirrors.cancel(model),
    workers: () => workerReport(options),
    /** A model counts as loaded while a worker that has served it is up. */
    async loaded() {
      const pools = workerPoolsOf(settings).map(([name, pool]) => new Pool(name, pool, options));
      const active = await Promise.all(
        pools.map(async (pool) => (await pool.slots()).filter((slot) => pool.isActive(slot))),
      );
      const keys = new Set(active.flat().flatMap(({ heartbeat }) => heartbeat?.models ?? []));
      return [...keys].map((key) => ({ id: describeName(parseHubName(key)) }));
    },
  };
}
