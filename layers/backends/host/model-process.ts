import { type ChildProcess, fork } from "node:child_process";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { PilotlightError } from "../../core/errors.ts";
import type { Job, JobEvent } from "../../core/job.ts";
import type { LocalModel } from "../../core/model-source.ts";
import type { ProcessUsage } from "../../core/usage.ts";
import type { LoadHooks, LoadOptions } from "../../engine/load/load-context.ts";
import { crashed, type EngineProcess } from "../engine-process.ts";
import type { Command, Report } from "./protocol.ts";

/** The child's entry point, by its name in package.json, so that it is the built file even when this one runs from source. */
const CHILD = createRequire(import.meta.url).resolve("#model-process");

const MALLOC_TUNABLES = [
  // Huge pages for the weights save a twentieth of each decoding step.
  "hugetlb=1",
  // In some starts V8 maps its code just past the heap, which then grows in separate pieces. Small ones waste 75 MB.
  `top_pad=${64 << 20}`,
  // With `top_pad` set, glibc no longer raises this threshold by itself.
  `mmap_threshold=${32 << 20}`,
];

const CHILD_DEFAULTS = {
  // A C library other than glibc ignores this variable.
  GLIBC_TUNABLES: MALLOC_TUNABLES.map((tunable) => `glibc.malloc.${tunable}`).join(":"),
  // Weights are read, quantized and written on libuv's pool, which has 4 threads on any machine.
  UV_THREADPOOL_SIZE: String(Math.max(4, Math.min(availableParallelism() + 1, 16))),
};

/** V8 collects garbage on one thread, since the model uses every core, and early, to keep the heap small. */
const NODE_FLAGS = [
  "--single-threaded-gc",
  "--max-semi-space-size=4",
  "--heap-growing-percent=30",
  "--min-semi-space-size=4",
];

export function forkChild(
  variables: Record<string, string> = {},
  stderr: "inherit" | "pipe" = "inherit",
): ChildProcess {
  return fork(CHILD, {
    env: { ...CHILD_DEFAULTS, ...process.env, ...variables },
    execArgv: NODE_FLAGS,
    serialization: "advanced",
    stdio: ["ignore", "ignore", stderr, "ipc"],
  });
}

/** How long a spare process waits for a model, which may have to be downloaded first or belong to another engine. */
const SPARE_MS = 10_000;

/** A model's process that is forked before it has a model, so that it starts up beside the server. */
export class SpareProcess {
  #child: ChildProcess | undefined = forkChild();

  constructor() {
    const forget = () => void this.take();
    this.#child?.on("exit", forget).on("error", forget);
    setTimeout(() => this.stop(), SPARE_MS).unref();
  }

  /** Gives the process at most once. */
  take(): ChildProcess | undefined {
    const child = this.#child;
    this.#child = undefined;
    return child;
  }

  stop(): void {
    this.take()?.kill("SIGKILL");
  }
}

interface Pending {
  resolve(): void;
  reject(error: unknown): void;
}

/** The host's end of one model's process of the built-in engine. */
export class ModelProcess implements EngineProcess {
  readonly ready: Promise<void>;
  readonly exited: Promise<string>;
  alive = true;
  /** The process's last report of its memory and KV cache. */
  usage: ProcessUsage | undefined;
  readonly #child: ChildProcess;
  readonly #hooks: LoadHooks;
  readonly #jobs = new Map<number, Pending & { emit(event: JobEvent): void }>();
  #loading: Pending | undefined;
  #failure: unknown;
  #nextId = 0;

  /** The process starts at once, and reads the model's files when they have been `verified`. */
  constructor(model: LocalModel, options: LoadOptions, hooks: LoadHooks, verified: Promise<void>, child = forkChild()) {
    this.#hooks = hooks;
    this.#child = child;
    this.ready = new Promise((resolve, reject) => {
      this.#loading = { resolve, reject };
    });
    this.exited = new Promise((resolve) => {
      const onEnd = (how: string) => {
        this.#fail(crashed(model.id, how));
        resolve(how);
      };
      this.#child.on("exit", (code, signal) => onEnd(signal ?? `exit code ${code}`));
      this.#child.on("error", (error) => onEnd(error.message));
    });
    this.#child.on("message", (reports: Report[]) => {
      for (const report of reports) this.#receive(report);
    });
    verified.then(
      () => this.#send({ type: "load", model, options }),
      (error: unknown) => this.#fail(error),
    );
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  async run(job: Job, emit: (event: JobEvent) => void, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (!this.alive) throw this.#failure;
    const id = this.#nextId++;
    const cancel = () => {
      this.#send({ type: "cancel", id });
      this.#jobs.get(id)?.resolve();
    };
    signal.addEventListener("abort", cancel);
    try {
      await new Promise<void>((resolve, reject) => {
        this.#jobs.set(id, { emit, resolve, reject });
        this.#send({ type: "run", id, job });
      });
    } finally {
      signal.removeEventListener("abort", cancel);
      this.#jobs.delete(id);
    }
  }

  /** Kills the process: it has nothing to save, and it may be deep in a step. */
  async stop(): Promise<void> {
    this.#child.kill("SIGKILL");
    await this.exited;
  }

  #receive(report: Report): void {
    switch (report.type) {
      case "status":
        this.#hooks.onStatus(report);
        break;
      case "request":
        this.#hooks.request(report.request).then(
          () => this.#send({ type: "granted" }),
          (error: unknown) =>
            report.request.kind === "resize"
              ? this.#send({ type: "refused", failure: PilotlightError.from(error).toFailure() })
              : this.#fail(error),
        );
        break;
      case "ready":
        this.#loading?.resolve();
        break;
      case "loadFailed":
        this.#fail(PilotlightError.fromFailure(report.failure));
        break;
      case "usage":
        this.usage = report.usage;
        break;
      case "event":
        this.#jobs.get(report.id)?.emit(report.event);
        break;
      case "ended":
        if (report.failure) this.#jobs.get(report.id)?.reject(PilotlightError.fromFailure(report.failure));
        else this.#jobs.get(report.id)?.resolve();
    }
  }

  #fail(error: unknown): void {
    this.alive = false;
    this.#failure ??= error;
    this.#child.kill("SIGKILL");
    for (const pending of [this.#loading, ...this.#jobs.values()]) pending?.reject(error);
  }

  /** Sending fails only to a process that has ended, and its exit reports that. */
  #send(command: Command): void {
    this.#child.send(command, () => {});
  }
}
