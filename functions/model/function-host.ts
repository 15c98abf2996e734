import { rm } from "node:fs/promises";
import type { Logger } from "pino";
import { Planner } from "../../layers/backends/host/planner.ts";
import { compileAhead } from "../../layers/backends/host/start-builtin.ts";
import type { Settings } from "../../layers/config/settings.ts";
import { messageOf, PilotlightError } from "../../layers/core/errors.ts";
import type { Job, JobEvent } from "../../layers/core/job.ts";
import { createLocalHost } from "../shared/local-host.ts";
import { cacheFolderOf } from "../shared/store.ts";

const LOAD_OPTIONS = { oneJobAtATime: true, awaitsUpload: true };

/** The model host of a function's instance, which does one thing at a time, and empties its disk when that is full. */
export class FunctionHost {
  readonly #settings: Settings;
  readonly #log: Logger;
  #local: ReturnType<typeof createLocalHost>;

  constructor(settings: Settings, log: Logger) {
    this.#settings = settings;
    this.#log = log;
    this.#local = this.#create();
  }

  /** The disk fills only as a model loads, which is before its job has a result. */
  async *run(job: Job, signal: AbortSignal): AsyncGenerator<JobEvent> {
    try {
      yield* (await this.#local).host.run(job, signal);
    } catch (error) {
      await this.#emptyDiskAfter(explainKill(error));
      yield* (await this.#local).host.run(job, signal);
    }
  }

  async load(model: string): Promise<void> {
    const load = async () => (await this.#local).host.load(model);
    await load().catch(async (error: unknown) => {
      await this.#emptyDiskAfter(explainKill(error));
      await load();
    });
  }

  /** The loaded models make way, since the compiler's memory is not counted with theirs. */
  async compile(model: string): Promise<void> {
    await this.#unloadAll();
    const compile = async () => {
      const { catalog, machine, target } = await this.#local;
      const { plan } = await new Planner(catalog, machine).open({ name: model }, () => {});
      const precision = plan.placement.fallbackPrecision ?? target.precision;
      const options = {
        ...target,
        precision,
        ...LOAD_OPTIONS,
        speculates: false,
        cacheFolder: cacheFolderOf(this.#settings),
      };
      await compileAhead(catalog, model, options, this.#log);
    };
    await compile().catch(async (error: unknown) => {
      await this.#emptyDiskAfter(error);
      await compile();
    });
  }

  async #emptyDiskAfter(error: unknown): Promise<void> {
    if (PilotlightError.from(error).code !== "store_full") throw error;
    await this.#unloadAll();
    await rm(cacheFolderOf(this.#settings), { recursive: true, force: true, maxRetries: 3 });
    this.#log.info("emptied the cache");
  }

  async #unloadAll(): Promise<void> {
    await (await this.#local).host.close();
    this.#local = this.#create();
    await this.#local;
  }

  #create(): ReturnType<typeof createLocalHost> {
    return createLocalHost(this.#settings, new Map(), this.#log, () => {}, LOAD_OPTIONS);
  }
}

/** A model's process is the largest, so it is the one that the kernel kills when the memory runs out. */
function explainKill(thrown: unknown): PilotlightError {
  const error = PilotlightError.from(thrown);
  if (error.code !== "model_crashed" || messageOf(error.cause) !== "SIGKILL") return error;
  return new PilotlightError("out_of_memory", "The function ran out of memory.", { cause: error });
}
