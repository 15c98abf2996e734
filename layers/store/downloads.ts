import { addAbortListener } from "node:events";
import { isCancellation, PilotlightError } from "../core/errors.ts";
import type { Status } from "../core/job.ts";
import { isSameName } from "../core/model-name.ts";
import { type Download, downloadCancelled, FAILED_DOWNLOAD_LISTED_MS } from "../core/progress.ts";

export interface Waiter {
  onStatus(status: Status): void;
  /** Fires when it waits no longer. Without one, it waits to the end. */
  signal?: AbortSignal;
}

type Work<Result> = (onStatus: Waiter["onStatus"], signal: AbortSignal) => Promise<Result>;

interface Running {
  key: string;
  model: string;
  stop: AbortController;
  waiters: Set<Waiter>;
  status?: Status;
  /** A waiter has left without cancelling, and counts on finding the model when it comes back. */
  isLeftRunning?: boolean;
}

/** The downloads of this process. Those who want the same files share one, which stops once they have all cancelled. */
export class Downloads<Result> {
  readonly #running = new Map<string, Running & { result: Promise<Result> }>();
  /** By model. */
  readonly #failed = new Map<string, Download>();

  async run(key: string, model: string, waiter: Waiter, work: Work<Result>): Promise<Result> {
    const { signal } = waiter;
    if (isCancellation(signal?.reason)) throw signal?.reason;
    const running = this.#running.get(key) ?? this.#start(key, model, work);
    running.waiters.add(waiter);
    if (running.status) waiter.onStatus(running.status);
    if (!signal) return running.result;

    let listener: Disposable | undefined;
    const cancelled = new Promise<never>((_, reject) => {
      listener = addAbortListener(signal, () => {
        running.waiters.delete(waiter);
        if (isCancellation(signal.reason)) reject(signal.reason);
        else running.isLeftRunning = true;
        if (!running.isLeftRunning) this.#stopUnlessAwaited(running);
      });
    });
    return Promise.race([cancelled, running.result]).finally(() => listener?.[Symbol.dispose]());
  }

  list(): Download[] {
    const begun = [...this.#running.values()].filter(({ status }) => status);
    return [...begun.map(downloadOf), ...this.#failed.values()];
  }

  /** Stops a model's downloads, but for those that someone waits for, and forgets its failure. */
  cancel(model: string): void {
    this.#failed.delete(model.toLowerCase());
    for (const running of this.#running.values()) {
      if (isSameName(running.model, model)) this.#stopUnlessAwaited(running);
    }
  }

  #start(key: string, model: string, work: Work<Result>) {
    const running: Running = { key, model, stop: new AbortController(), waiters: new Set() };
    this.#failed.delete(model.toLowerCase());
    const onStatus = (status: Status) => {
      running.status = status;
      for (const waiter of running.waiters) waiter.onStatus(status);
    };
    const result = work(onStatus, running.stop.signal).finally(() => this.#forget(running));
    result.catch((error: unknown) => running.stop.signal.aborted || this.#noteFailure(running, error));
    const started = Object.assign(running, { result });
    this.#running.set(key, started);
    return started;
  }

  #stopUnlessAwaited(running: Running): void {
    if (running.waiters.size > 0) return;
    // Its work may take a moment to end, and a newcomer must not share that end.
    this.#forget(running);
    running.stop.abort(downloadCancelled(running.model));
  }

  #forget(running: Running): void {
    if (this.#running.get(running.key) === running) this.#running.delete(running.key);
  }

  #noteFailure(running: Running, error: unknown): void {
    const name = running.model.toLowerCase();
    const failed = { ...downloadOf(running), waiting: 0, error: PilotlightError.from(error).toPublicFailure().message };
    this.#failed.set(name, failed);
    const expire = () => this.#failed.get(name) === failed && this.#failed.delete(name);
    setTimeout(expire, FAILED_DOWNLOAD_LISTED_MS).unref();
  }
}

function downloadOf({ model, status, waiters }: Running): Download {
  return { model, doneBytes: 0, totalBytes: 0, ...status?.progress, waiting: waiters.size };
}
