// A loaded model's process as the host sees it, whether it is ours or an outside engine's server.

import type { Logger } from "pino";
import { PilotlightError } from "../core/errors.ts";
import type { Job, JobEvent, Status } from "../core/job.ts";
import type { Device } from "../core/precision.ts";
import type { ProcessUsage } from "../core/usage.ts";

export interface EngineProcess {
  readonly ready: Promise<void>;
  /** Resolves, with the signal or the exit code, once its memory is free. */
  readonly exited: Promise<string>;
  readonly alive: boolean;
  readonly pid: number | undefined;
  /** Known once the model is loaded. */
  readonly usage: ProcessUsage | undefined;
  /** Runs a job, once the process is ready. Resolves when the job has ended, or has been cancelled by `signal`. */
  run(job: Job, emit: (event: JobEvent) => void, signal: AbortSignal): Promise<void>;
  stop(): Promise<void>;
}

/** What the host does for a process that is loading its model. */
export interface ProcessHooks {
  onStatus(status: Status): void;
  /** Evicts idle models until there is room, or throws. A model that is serving then keeps what it had. */
  reserve(device: Device, bytes: number): Promise<void>;
  /** Retires the process if one of these files, which it goes on reading, is rewritten. */
  watch(paths: string[]): void;
  /** Has a new process try again, once this one has failed. */
  restart(): void;
  /** Fires when the host closes. */
  closing: AbortSignal;
  /** Its lines name the model. */
  log: Logger;
}

export function crashed(model: string, how: string): PilotlightError {
  const message = `The process of ${model} ended. Send the request again, and it will be reloaded.`;
  return new PilotlightError("model_crashed", message, { cause: new Error(how) });
}
