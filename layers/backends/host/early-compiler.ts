import type { Logger } from "pino";
import { PilotlightError } from "../../core/errors.ts";
import type { Status } from "../../core/job.ts";
import type { DownloadingModel, LocalModel } from "../../core/model-source.ts";
import type { Precision } from "../../core/precision.ts";
import type { LoadOptions } from "../../engine/load/load-context.ts";
import { scratchFolderOf } from "../../formats/cached-graph.ts";
import { withScratchPath } from "../../system/atomic.ts";
import type { ModelManager } from "./model-manager.ts";
import { startCompiler } from "./start-builtin.ts";

/** The process, and the tensors that it is quantizing. It never holds a whole model. */
const COMPILER_BYTES = 1e9;

interface CompileHooks {
  onStatus(status: Status): void;
  log: Logger;
  signal: AbortSignal;
}

interface Compilation {
  key: string;
  stopping: AbortController;
  /** Never rejects. */
  ended: Promise<void>;
  listeners: ((status: Status) => void)[];
}

const keyOf = ({ revision }: LocalModel, precision: Precision) => `${revision} ${precision}`;

/**
 * Compiles a model's graph while its checkpoint downloads, in a process that does nothing else. It only fills the
 * cache: if it fails, the model's own process compiles as usual, and reports any fault of the model.
 */
export class EarlyCompiler {
  readonly #options: LoadOptions;
  readonly #memory: Pick<ModelManager, "lend">;
  readonly #log: Logger;
  #running: Compilation | undefined;
  #isClosed = false;

  constructor(options: LoadOptions, memory: Pick<ModelManager, "lend">, log: Logger) {
    this.#options = options;
    this.#memory = memory;
    this.#log = log;
  }

  /** Does nothing while another graph is compiling, or if the models leave no room. */
  start(model: DownloadingModel, precision: Precision): void {
    if (this.#running || this.#isClosed) return;
    const giveBack = this.#memory.lend({ reservedBytes: COMPILER_BYTES, recall: () => this.#stop() });
    if (!giveBack) return;
    const log = this.#log.child({ model: model.id });
    const stopping = new AbortController();
    const listeners: Compilation["listeners"] = [];
    const onStatus = (status: Status) => {
      for (const listener of listeners) listener(status);
    };
    const ended = this.#compile(model, precision, { onStatus, log, signal: stopping.signal })
      .then(
        () => log.info("compiled during download"),
        (error: unknown) => log.info({ detail: PilotlightError.from(error).detail }, "not compiled during download"),
      )
      .finally(() => {
        this.#running = undefined;
        giveBack();
      });
    this.#running = { key: keyOf(model, precision), ended, listeners, stopping };
  }

  /** Waits for the rest of a compilation, if there is one. Its progress shows only from now, after the download's. */
  async finish(model: LocalModel, precision: Precision, onStatus: (status: Status) => void): Promise<void> {
    if (this.#running?.key === keyOf(model, precision)) {
      const { listeners, ended } = this.#running;
      listeners.push(onStatus);
      onStatus({ type: "status", model: model.id, phase: "compiling" });
      await ended;
    }
    if (this.#isClosed) throw new PilotlightError("shutting_down", "The server is stopping.");
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#stop();
  }

  async #stop(): Promise<void> {
    this.#running?.stopping.abort();
    await this.#running?.ended;
  }

  /** The process is killed if the download fails, so the folder of its unfinished graph is the host's to remove. */
  #compile(model: DownloadingModel, precision: Precision, { onStatus, log, signal }: CompileHooks) {
    return withScratchPath(scratchFolderOf(this.#options.cacheFolder), async (scratchFolder) => {
      signal.throwIfAborted();
      const download = { files: model.downloads, scratchFolder };
      const compiler = startCompiler({ ...model, download }, { ...this.#options, precision }, log, onStatus);
      log.info({ modelPid: compiler.pid }, "started early compiler");
      const stop = () => compiler.stop();
      signal.addEventListener("abort", stop);
      try {
        await Promise.all([model.downloaded, compiler.ready]);
      } finally {
        signal.removeEventListener("abort", stop);
        await stop();
      }
    });
  }
}
