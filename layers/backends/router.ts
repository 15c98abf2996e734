import type { ModelResolver } from "../config/model-resolver.ts";
import type { Backend, Job, JobEvent, ModelListing, Status } from "../core/job.ts";
import { checkMayUse } from "../keys/allowed-models.ts";
import { eventStream } from "../system/event-stream.ts";

/** The backend behind the router. It is given resolved names, and never an alias. */
export interface RoutedBackend extends Backend {
  /** Whether the model does this kind of job. Without this method, every model is taken to. */
  canRun?(model: string, job: Job, onStatus: (status: Status) => void, signal: AbortSignal): Promise<boolean>;
  /** Makes a model ready ahead of its first job. */
  load?(model: string): Promise<void>;
  close?(): Promise<void>;
}

/** The backend that the API sees. It routes a job to a model: an alias's target, or the default for its kind, if its key may use it. */
export class Router implements Backend {
  readonly #resolver: ModelResolver;
  readonly #backend: RoutedBackend;

  constructor(resolver: ModelResolver, backend: RoutedBackend) {
    this.#resolver = resolver;
    this.#backend = backend;
  }

  async *run(job: Job, signal: AbortSignal): AsyncGenerator<JobEvent> {
    let model: string | undefined;
    // Choosing a default may download one of the `--model` models, so its progress is streamed to the client.
    yield* eventStream<Status>(async (onStatus, ended) => {
      model = await this.#resolver.resolve(
        job,
        async (served) => this.#backend.canRun?.(served, job, onStatus, ended) ?? true,
      );
    }, signal);
    if (!job.caller) return yield* this.#backend.run({ ...job, model }, signal);

    checkMayUse(job.caller, model ?? "", this.#resolver);
    // The limits stop here: a worker's router knows no aliases by which to read the patterns.
    const { id, name, isAdmin } = job.caller;
    yield* this.#backend.run({ ...job, model, caller: { id, name, isAdmin } }, signal);
  }

  async models(): Promise<ModelListing[]> {
    const aliases = this.#resolver.aliases.map((id) => ({ id, createdAt: this.#resolver.createdAt }));
    return [...aliases, ...(await this.#backend.models())];
  }

  async load(name: string): Promise<void> {
    await this.#backend.load?.(this.#resolver.targetOf(name));
  }

  async close(): Promise<void> {
    await this.#backend.close?.();
  }
}
