// The server as one key sees it. A route is given nothing wider, so it cannot forget a key's limits.

import { PREEMPTED } from "../background/batches/live-priority.ts";
import type { ModelResolver } from "../config/model-resolver.ts";
import type { Backend, Caller, Job } from "../core/job.ts";
import type { CheckModel } from "../core/model-report.ts";
import { checkMayUse, mayUse } from "../keys/allowed-models.ts";
import { ANONYMOUS } from "../keys/key.ts";
import { Meter } from "../keys/meter.ts";
import { type Usage, type UsageQuery, type UsageStore, usageReport } from "../keys/usage.ts";
import type { ModelManagement } from "./dialects/common/route.ts";
import { rateLimitHeaders } from "./http/rate-limit-headers.ts";

interface Services {
  backend: Backend;
  resolver: ModelResolver;
  management?: ModelManagement;
  checkModel?: CheckModel;
  usage?: UsageStore;
}

export interface CallerScope extends Pick<Services, "backend" | "management" | "checkModel"> {
  usageReport(query: UsageQuery): Promise<Usage[]>;
  /** For the reply, once a job has been tried. */
  headers(): Record<string, string>;
}

/** For one request. `ignore` is told of the fields that the key has no right to. Only a batch's line has `lineSignal`. */
export function scopeOf(
  caller: Caller,
  services: Services,
  ignore: (fields: string[]) => void,
  lineSignal?: AbortSignal,
): CallerScope {
  const { backend, resolver, management, checkModel, usage } = services;
  const line = lineSignal && { isPreempted: () => lineSignal.reason === PREEMPTED };
  const meter = usage && new Meter(backend, usage, caller, line);
  const allowed = <Model extends { id: string }>(models: Model[]) =>
    models.filter(({ id }) => mayUse(caller, resolver.targetOf(id), resolver));
  const isAllowed = ({ model }: { model: string }) => mayUse(caller, model, resolver);

  /** The router checks the job's model, since only it knows the default. */
  function signed(job: Job): Job {
    if (caller === ANONYMOUS) return job;
    if (caller.isAdmin || job.keepAliveSeconds === undefined) return { ...job, caller };
    ignore(["keep_alive"]);
    return { ...job, caller, keepAliveSeconds: undefined };
  }

  function checked<Rest extends unknown[], Result>(use: (model: string, ...rest: Rest) => Promise<Result>) {
    return async (model: string, ...rest: Rest) => {
      checkMayUse(caller, model, resolver);
      return use(model, ...rest);
    };
  }

  return {
    backend: {
      run: (job, signal) => (meter ?? backend).run(signed(job), signal),
      models: async () => allowed(await backend.models()),
    },
    management: management && {
      pull: checked(management.pull),
      downloads: async () => (await management.downloads()).filter(isAllowed),
      cancelDownload: checked(management.cancelDownload),
      loaded: async () => allowed(await management.loaded()),
      ps: async () => (await management.ps()).filter(isAllowed),
      warm: checked(management.warm),
      stop: checked(management.stop),
      workers: management.workers,
    },
    checkModel: checkModel && checked(checkModel),
    usageReport: async (query) =>
      usage ? usageReport(usage, { ...query, key: caller.isAdmin ? undefined : caller.name }) : [],
    headers: () => (meter?.admission ? rateLimitHeaders(caller, meter.admission) : {}),
  };
}
