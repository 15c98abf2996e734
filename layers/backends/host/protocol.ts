import type { Failure } from "../../core/errors.ts";
import type { Job, JobEvent, Status } from "../../core/job.ts";
import type { LocalModel } from "../../core/model-source.ts";
import type { ProcessUsage } from "../../core/usage.ts";
import type { HostRequest, LoadOptions } from "../../engine/load/load-context.ts";
import type { Target } from "../../graph/target.ts";

/** From the host to a model's process. `granted` or `refused` answers a `request`. `check` tests a GPU, and loads no model. */
export type Command =
  | { type: "load"; model: LocalModel; options: LoadOptions }
  | { type: "check"; target: Target; cacheFolder: string }
  | { type: "granted" }
  | { type: "refused"; failure: Failure }
  | { type: "run"; id: number; job: Job }
  | { type: "cancel"; id: number };

/** From a model's process to the host. The outbox batches them, so a message is a list of these. */
export type Report =
  | Status
  | { type: "request"; request: HostRequest }
  | { type: "ready" }
  | { type: "loadFailed"; failure: Failure }
  | { type: "usage"; usage: ProcessUsage }
  | { type: "event"; id: number; event: JobEvent }
  | { type: "ended"; id: number; failure?: Failure };
