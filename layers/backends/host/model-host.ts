import type { Logger } from "pino";
import { PilotlightError } from "../../core/errors.ts";
import type { Job, JobEvent, JobKind, ModelListing, Status } from "../../core/job.ts";
import type { ModelSource } from "../../core/model-source.ts";
import { Q4_NOTE } from "../../core/precision.ts";
import type { HostUsage, ModelEvents, RunningModel } from "../../core/usage.ts";
import type { LoadOptions } from "../../engine/load/load-context.ts";
import { AudioEncoder } from "../../engine/speech/audio/audio-encoder.ts";
import type { Target } from "../../graph/target.ts";
import { oneVoiceOf } from "../../models/speech/speech-spec.ts";
import { eventStream } from "../../system/event-stream.ts";
import type { EngineProcess, ProcessHooks } from "../engine-process.ts";
import type { RoutedBackend } from "../router.ts";
import { EarlyCompiler } from "./early-compiler.ts";
import { JobQueue } from "./job-queue.ts";
import { LocalMachine } from "./local-machine.ts";
import { ModelManager, type Variant } from "./model-manager.ts";
import type { SpareProcess } from "./model-process.ts";
import { type ModelRequest, Planner } from "./planner.ts";
import { startBuiltin } from "./start-builtin.ts";
import { startServer } from "./start-server.ts";

export interface HostOptions extends LoadOptions {
  source: ModelSource;
  /** By default, one whose only device is the built-in engine's. */
  machine?: LocalMachine;
  /** 0 keeps a model until its memory is needed. */
  idleSeconds: number;
  /** The most jobs that may be running or waiting, for all models together. */
  maxQueue: number;
  log: Logger;
  /** Used for the first model of the built-in engine. */
  spare?: SpareProcess;
  /** Called with every model's progress, once for each job that waits for it. */
  onStatus?(status: Status): void;
}

/** This machine's backend: it queues a job, fetches its model, picks the engine, and runs the job in that model's process. */
export class ModelHost implements RoutedBackend {
  readonly #options: Pick<HostOptions, "source" | "onStatus">;
  readonly #target: Target;
  readonly #planner: Planner;
  readonly #manager: ModelManager;
  readonly #earlyCompiler: EarlyCompiler;
  readonly #audioEncoder = new AudioEncoder();
  readonly #jobKinds = new Map<string, JobKind[]>();
  readonly #queue: JobQueue;

  constructor({ source, machine: given, idleSeconds, maxQueue, log, onStatus, spare, ...options }: HostOptions) {
    const machine = given ?? new LocalMachine(options);
    function start({ plan, precision, ...model }: Variant, hooks: ProcessHooks): EngineProcess {
      const { engine } = plan.placement;
      if (plan.placement.fallbackPrecision) hooks.log.warn(Q4_NOTE);
      if (engine === "builtin") return startBuiltin(model, { ...options, precision }, hooks, spare);
      return startServer(engine, model, plan, { ...options, machine }, hooks);
    }
    this.#options = { source, onStatus };
    this.#queue = new JobQueue(maxQueue);
    this.#target = options;
    this.#planner = new Planner(source, machine);
    this.#manager = new ModelManager({ machine, start, idleSeconds, log });
    this.#earlyCompiler = new EarlyCompiler(options, this.#manager, log);
  }

  async *run(job: Job, signal: AbortSignal): AsyncGenerator<JobEvent> {
    this.#checkPrecision(job);
    const leave = this.#queue.enter(job);
    try {
      // Fetching and loading go on when a client gives up, so that its next try finds the model ready.
      const serve = this.#serve.bind(this);
      yield* eventStream<JobEvent>(
        (emit, cancelled) =>
          job.kind === "speech" ? this.#audioEncoder.run(job, serve, emit, cancelled) : serve(job, emit, cancelled),
        signal,
      );
    } finally {
      leave();
    }
  }

  models(): Promise<ModelListing[]> {
    return this.#options.source.list();
  }

  async canRun(name: string, job: Job, onStatus: (status: Status) => void, signal: AbortSignal): Promise<boolean> {
    if (!this.#jobKinds.has(name)) {
      // The job holds a place in the queue while the model is fetched, as it will when it runs.
      const leave = this.#queue.enter(job);
      const { plan } = await this.#open({ name, signal }, this.#reporter(onStatus)).finally(leave);
      this.#jobKinds.set(name, plan.description.jobs);
    }
    return this.#jobKinds.get(name)?.includes(job.kind) ?? false;
  }

  get events(): ModelEvents {
    return this.#manager.events;
  }

  usage(): HostUsage {
    return { queued: this.#queue.size, maxQueue: this.#queue.capacity, models: this.#manager.usage() };
  }

  loaded(): RunningModel[] {
    return this.#manager.loaded();
  }

  /** Gives the ids of the models that it unloaded. */
  stop(name: string): Promise<string[]> {
    return this.#manager.stop(name);
  }

  /** Fetches and loads a model ahead of its first job. `signal` bears on its download as a job's does. */
  load(name: string, holdSeconds?: number, signal?: AbortSignal): Promise<void> {
    return this.#withModel(
      { name, holdSeconds, signal },
      () => {},
      async () => {},
    );
  }

  async close(): Promise<void> {
    await Promise.all([this.#earlyCompiler.close(), this.#manager.close()]);
  }

  #checkPrecision({ precision }: Job): void {
    const { device } = this.#target;
    const allowed = [device === "cpu" ? "fp32" : "fp16", "q8", "q4"];
    if (!precision || allowed.includes(precision)) return;
    const message = `The precision is "${precision}", which ${device} cannot run. Use ${allowed.join(", ")}.`;
    throw new PilotlightError("invalid_request", message);
  }

  /** A process can die just before the host learns of it. A job that it never accepted is retried in a new one. */
  async #serve(job: Job, emit: (event: JobEvent) => void, signal: AbortSignal): Promise<void> {
    const { model: name = "", kind, precision, keepAliveSeconds } = job;
    let hasEmitted = false;
    const tell = (event: JobEvent) => {
      hasEmitted = true;
      emit(event);
    };
    const wanted = { name, kind, precision, keepAliveSeconds, voice: job.kind === "speech" ? job.voice : undefined };
    const work = (process: EngineProcess) => {
      // A crash during a load is not retried, but one after it is, whatever progress was reported.
      hasEmitted = false;
      return process.run(job, tell, signal);
    };
    const attempt = () => this.#withModel({ ...wanted, signal }, tell, work);
    await attempt().catch((error: unknown) => {
      if (hasEmitted || PilotlightError.from(error).code !== "model_crashed") throw error;
      return attempt();
    });
  }

  async #withModel(
    wanted: ModelRequest & Pick<Variant, "keepAliveSeconds" | "holdSeconds">,
    emit: (status: Status) => void,
    work: (process: EngineProcess) => Promise<void>,
  ) {
    const { name: askedAs, voice, keepAliveSeconds, holdSeconds } = wanted;
    const onStatus = this.#reporter(emit);
    const { model, plan } = await this.#open(wanted, onStatus);
    const { fallbackPrecision } = plan.placement;
    const precision = wanted.precision ?? fallbackPrecision ?? this.#target.precision;
    await this.#earlyCompiler.finish(model, precision, onStatus);
    const variant = { ...oneVoiceOf(model, voice), askedAs, precision, plan, keepAliveSeconds, holdSeconds };
    await this.#manager.use(
      variant,
      (status) => onStatus(fallbackPrecision ? { ...status, note: Q4_NOTE } : status),
      work,
    );
  }

  /** Opens a model, and starts to compile it if it has to be downloaded. */
  #open(request: ModelRequest, onStatus: (status: Status) => void) {
    const onDownload: ModelRequest["onDownload"] = (model, { description, placement }) => {
      // Other kinds need more files than their configs. A model with no room for a KV cache may yet be refused.
      if (placement.engine !== "builtin" || description.kind !== "text" || !placement.kvCacheTokens) return;
      this.#earlyCompiler.start(model, request.precision ?? placement.fallbackPrecision ?? this.#target.precision);
    };
    return this.#planner.open({ ...request, onDownload }, onStatus);
  }

  #reporter(emit: (status: Status) => void): (status: Status) => void {
    return (status) => {
      this.#options.onStatus?.(status);
      emit(status);
    };
  }
}
