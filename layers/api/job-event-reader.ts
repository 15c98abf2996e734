import { isCancellation, type PilotlightError } from "../core/errors.ts";
import { type Accepted, describeStatus, type JobEvent, type Result } from "../core/job.ts";

const TIMEOUT = { type: "timeout" } as const;
type Timeout = typeof TIMEOUT;

/** Reads a job's events with a timeout on each read. An event that comes too late is kept for the next read. */
export class JobEventReader {
  /** What the job is waiting for, until it is accepted. */
  status = "starting";
  /** Whether the client has left. */
  closed = false;
  /** Called when the job has ended in any way, perhaps more than once. */
  onEnd = () => {};
  readonly #cancel = new AbortController();
  readonly #events: AsyncIterator<JobEvent>;
  #next: Promise<IteratorResult<JobEvent>> | undefined;
  #hasBegun = false;
  #lingerMs = 0;

  /** A job that still waits for its model outlasts its client by up to `lingerMs`. */
  constructor(run: (cancelled: AbortSignal) => AsyncIterable<JobEvent>, signal: AbortSignal, lingerMs = 0) {
    this.#events = run(this.#cancel.signal)[Symbol.asyncIterator]();
    if (signal.aborted) this.close();
    else this.#lingerMs = lingerMs;
    signal.addEventListener("abort", () => this.close(isCancellation(signal.reason) ? signal.reason : undefined));
  }

  /** Undefined if the job is still waiting for its model after `waitMs`. */
  async accepted(waitMs: number): Promise<Accepted | undefined> {
    const deadline = performance.now() + waitMs;
    for (;;) {
      const event = await this.#read(deadline - performance.now());
      if (event?.type === "timeout") return undefined;
      if (event?.type === "accepted") {
        this.#lingerMs = 0;
        return event;
      }
      if (event?.type !== "status") throw new Error("The backend did not begin by accepting the job.");
      this.status = describeStatus(event);
    }
  }

  /** The events of an accepted job, with a timeout whenever there has been none for `waitMs`. */
  async *results(waitMs: number): AsyncGenerator<Result | Timeout> {
    for (let event = await this.#read(waitMs); event; event = await this.#read(waitMs)) {
      if (event.type !== "status" && event.type !== "accepted") yield event;
    }
  }

  /** Cancels the job, if it is still running. */
  close(reason?: PilotlightError): void {
    if (this.closed) return;
    this.closed = true;
    const cancel = () => this.cancel(reason);
    if (this.#lingerMs > 0) this.accepted(this.#lingerMs).then(cancel, cancel);
    else cancel();
  }

  /** Cancels the job of a client that is still there. Every read then throws `reason`. */
  cancel(reason?: PilotlightError): void {
    this.#cancel.abort(reason);
    // A generator that has not begun would skip its `finally` blocks. With its signal aborted, it starts no job.
    if (!this.#hasBegun) this.#events.next().catch(() => {});
    this.#events.return?.().catch(() => {});
    this.onEnd();
  }

  async #read(waitMs: number): Promise<JobEvent | Timeout | undefined> {
    this.#hasBegun = true;
    this.#next ??= this.#events.next();
    const next = this.#next;
    let timer: NodeJS.Timeout | undefined;
    const result = await new Promise<IteratorResult<JobEvent> | "timeout">((resolve, reject) => {
      timer = setTimeout(resolve, Math.max(0, waitMs), "timeout");
      next.then(resolve, (error: unknown) => {
        clearTimeout(timer);
        this.onEnd();
        reject(this.#cancel.signal.reason ?? error);
      });
    });
    clearTimeout(timer);
    if (result === "timeout") return TIMEOUT;
    // While a job lingers, two may be reading.
    if (this.#next === next) this.#next = undefined;
    // A cancelled job's events simply end, which must not pass for success.
    this.#cancel.signal.throwIfAborted();
    if (result.done) this.onEnd();
    return result.done ? undefined : result.value;
  }
}
