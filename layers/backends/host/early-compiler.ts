import type { Logger } from "pino";
import { PilotlightError } from "../../core/errors.ts";
import type { Status } from "../../core/job.ts";
import type { DownloadingModel, LocalModel } from "../../core/model-source.ts";
import type { Precision } from "../../core/precision.ts";
import type { LoadOptions } from "../../engine/load/load-context.ts";
import { scratchFolderOf } from "../../formats/cached-graph.ts";
import { withScratchPath } from "../../system/atomic.ts";
import { startCompiler } from "./start-builtin.ts";

interface Compilation {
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
  readonly #log: Logger;
  readonly #running = new Map<string, Compilation>();
  readonly #closing = new AbortController();

  constructor(options: LoadOptions, log: Logger) {
    this.#options = options;
    this.#log = log;
  }

  start(model: DownloadingModel, precision: Precision): void {
    const key = keyOf(model, precision);
    if (this.#running.has(key) || this.#closing.signal.aborted) return;
    const log = this.#log.child({ model: model.id });
    const listeners: Compilation["listeners"] = [];
    const onStatus = (status: Status) => {
      for (const listener of listeners) listener(status);
    };
    const ended = this.#compile(model, precision, onStatus, log)
      .then(
        () => log.info("compiled during download"),
        (error: unknown) => log.info({ detail: PilotlightError.from(error).detail }, "not compiled during download"),
      )
      .finally(() => this.#running.delete(key));
    this.#running.set(key, { ended, listeners });
  }

  /** Waits for the rest of a compilation, if there is one. Its progress shows only from now, after the download's. */
  async finish(model: LocalModel, precision: Precision, onStatus: (status: Status) => void): Promise<void> {
    const compilation = this.#running.get(keyOf(model, precision));
    compilation?.listeners.push(onStatus);
    if (compilation) onStatus({ type: "status", model: model.id, phase: "compiling" });
    await compilation?.ended;
    if (this.#closing.signal.aborted) throw new PilotlightError("shutting_down", "The server is stopping.");
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all([...this.#running.values()].map(({ ended }) => ended));
  }

  /** The process is killed if the download fails, so the folder of its unfinished graph is the host's to remove. */
  #compile(model: DownloadingModel, precision: Precision, onStatus: (status: Status) => void, log: Logger) {
    const { signal } = this.#closing;
    return withScratchPath(scratchFolderOf(this.#options.cacheFolder), async (scratchFolder) => {
      signal.throwIfAborted();
      const download = { files: model.downloads, scratchFolder };
      const compiler = startCompiler({ ...model, download }, { ...this.#options, precision }, log, onStatus);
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
