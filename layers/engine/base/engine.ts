import type { PilotlightError } from "../../core/errors.ts";
import type { Accepted, Finish, Job, Result } from "../../core/job.ts";
import type { CacheUsage } from "../../core/usage.ts";
import type { KeyId } from "./turns.ts";

export type Emit = (event: Result) => void;

/** Ends one job that was accepted, and leaves the others running. */
export type Fail = (error: PilotlightError) => void;

export interface Submission {
  promptTokens: number;
  ignored?: Accepted["ignored"];
  /** Must be called between steps, and not from `emit`. */
  cancel(): void;
}

/**
 * Does one kind of job, any number at once, in steps short enough that none holds up the rest.
 * Its owner calls `step` until it is idle, and submits and cancels only between steps.
 */
export interface Engine<J extends Job = Job, Prepared = unknown> {
  readonly idle: boolean;
  readonly cache?: CacheUsage;
  /** Replaces the model's, once the engine runs another graph than it was loaded with. */
  readonly fingerprint?: string;
  /** Does whatever takes long before a job can start, such as tokenizing. Steps go on meanwhile. */
  prepare?(job: J, signal?: AbortSignal): Promise<Prepared>;
  /**
   * Queues the result of `prepare`, or the job itself if the engine has no `prepare`. Either method throws if the job
   * does not suit this model, and then none of it runs. Events come only from steps.
   */
  submit(prepared: Prepared, emit: Emit, fail: Fail, keyId?: KeyId): Submission;
  step(): void | Promise<void>;
}

/** What a loaded model can do: an engine for each kind of job that it takes. */
export type Engines = { [J in Job as J["kind"]]?: Engine<J> };

/** The finish event of a choice that generates no tokens. */
export function finishEvent(choice: number): Finish {
  return { type: "finish", choice, reason: "stop", completionTokens: 0, cachedTokens: 0 };
}
