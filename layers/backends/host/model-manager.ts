import { EventEmitter } from "node:events";
import type { Logger } from "pino";
import { PilotlightError } from "../../core/errors.ts";
import type { Status } from "../../core/job.ts";
import { stemOf } from "../../core/model-name.ts";
import type { OpenedModel } from "../../core/model-source.ts";
import type { Device, Precision } from "../../core/precision.ts";
import type { HostUsage, ModelEvents, RunningModel, UnloadReason } from "../../core/usage.ts";
import type { EngineProcess, ProcessHooks } from "../engine-process.ts";
import { FilesInUse } from "./files-in-use.ts";
import type { LocalMachine, Plan } from "./local-machine.ts";

/** Two restarts let a load discard a damaged graph from the cache, then one from the bucket, and then compile. */
const MAX_RESTARTS = 2;

/** A timer that is set for longer fires at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface ModelManagerOptions {
  machine: LocalMachine;
  start(model: Variant, hooks: ProcessHooks): EngineProcess;
  /** 0 keeps a model until its memory is needed. */
  idleSeconds: number;
  log: Logger;
}

/** A model at each precision has a process of its own. */
export interface Variant extends OpenedModel {
  precision: Precision;
  plan: Plan;
  /** A job's wish, which replaces `idleSeconds` for as long as the model is loaded. */
  keepAliveSeconds?: number;
  /** Replaces its hold, from when it is ready. A held model is unloaded neither for being idle nor to make room. */
  holdSeconds?: number;
  /** The name that was asked for, which may be an old one. */
  askedAs?: string;
}

interface Reservation {
  reservedBytes: number;
}

/** Some of the machine's memory, for work that can be given up. */
export interface Loan extends Reservation {
  /** Ends the work, since a model needs the memory. */
  recall(): Promise<void>;
}

interface ManagedModel extends Reservation {
  model: Variant;
  process: EngineProcess;
  memory?: "card" | "machine";
  /** One for each job that is using the model or waiting for it. */
  users: Set<{ onStatus(status: Status): void }>;
  idleTimer?: NodeJS.Timeout;
  keepAliveSeconds?: number;
  heldUntil: number;
  /** The name under which it was last held. */
  heldAs?: string;
  /** Its id and what it was asked for as, each as `stemOf` gives it. */
  names: Set<string>;
  files: FilesInUse;
  /** It was stopped, its files have changed, or another revision needs its memory. It takes no new job, and is unloaded once idle. */
  outdated?: boolean;
  /** The load found its graph damaged and removed it, so a new process must try again. */
  needsRestart?: boolean;
}

/** Whether a busy model's memory is worth waiting for, by one that does not fit beside it. */
function givesWay({ model, reservedBytes, outdated }: ManagedModel, incoming: Variant): boolean {
  return reservedBytes > 0 && (outdated || (model.id === incoming.id && model.revision !== incoming.revision));
}

function bytesOf(reservations: Reservation[]): number {
  return reservations.reduce((sum, { reservedBytes }) => sum + reservedBytes, 0);
}

function isHeld({ heldUntil }: ManagedModel): boolean {
  return heldUntil > Date.now();
}

/** An outside engine runs a model as it was published. */
function precisionOf({ plan, precision }: Variant): string {
  return plan.placement.engine === "builtin" ? precision : (plan.description.quantization ?? "");
}

/** Loads each model at its first use, and unloads it when it has been idle, or when another needs its memory. */
export class ModelManager {
  readonly events: ModelEvents = new EventEmitter();
  /** Least recently used first. */
  readonly #models = new Set<ManagedModel>();
  readonly #loans = new Set<Loan>();
  readonly #options: ModelManagerOptions;
  readonly #closing = new AbortController();

  constructor(options: ModelManagerOptions) {
    this.#options = options;
  }

  /** The model stays loaded until `work` is done. */
  async use(model: Variant, onStatus: (status: Status) => void, work: (process: EngineProcess) => Promise<void>) {
    for (let restarts = 0; ; restarts++) {
      this.#retireOutdated(model);
      const managed = this.#find(model) ?? this.#start(model);
      const user = { onStatus };
      managed.users.add(user);
      managed.keepAliveSeconds = model.keepAliveSeconds ?? managed.keepAliveSeconds;
      if (model.askedAs) managed.names.add(stemOf(model.askedAs));
      clearTimeout(managed.idleTimer);
      try {
        await managed.process.ready;
        if (model.holdSeconds !== undefined) this.#hold(managed, model.holdSeconds, model.askedAs ?? model.id);
        return await work(managed.process);
      } catch (error) {
        if (!managed.needsRestart || restarts === MAX_RESTARTS) throw error;
        await managed.process.exited;
        if (this.#closing.signal.aborted) throw error;
      } finally {
        managed.users.delete(user);
        if (managed.users.size === 0) this.#becomeIdle(managed);
      }
    }
  }

  /** Reserves memory only if it is free, and evicts nothing. Gives the function that returns it. */
  lend(loan: Loan): (() => void) | undefined {
    const { memory, budgetBytes } = this.#options.machine.memoryOf("cpu");
    const models = [...this.#models].filter((managed) => managed.memory === memory);
    if (bytesOf([...models, ...this.#loans, loan]) > budgetBytes) return undefined;
    this.#loans.add(loan);
    return () => this.#loans.delete(loan);
  }

  usage(): HostUsage["models"] {
    return [...this.#models].flatMap(({ model, process: { usage } }) => {
      const { engine } = model.plan.placement;
      return usage ? { id: model.id, engine, precision: precisionOf(model), ...usage } : [];
    });
  }

  loaded(): RunningModel[] {
    return [...this.#models].map((managed) => {
      const { model, process, reservedBytes, users, heldUntil, outdated } = managed;
      const { engine, device } = model.plan.placement;
      const held = isHeld(managed) && !outdated;
      return {
        model: model.id,
        state: outdated ? "stopping" : process.usage ? "ready" : "loading",
        engine,
        device,
        precision: precisionOf(model),
        memoryBytes: Math.round(reservedBytes),
        residentBytes: process.usage?.residentBytes,
        jobs: users.size,
        held,
        heldUntil: held && heldUntil < Infinity ? new Date(heldUntil).toISOString() : undefined,
      };
    });
  }

  /** Unloads every revision and precision of a name once its jobs are done, and gives their ids. */
  async stop(name: string): Promise<string[]> {
    const stem = stemOf(name);
    // A name with no tag covers all quantizations and voices.
    const isNamed = (known: string) => known === stem || known.startsWith(`${stem}:`);
    const stopping = [...this.#models].filter(({ names }) => [...names].some(isNamed));
    for (const managed of stopping) managed.outdated = true;
    await Promise.all(
      stopping.map((managed) => (managed.users.size === 0 ? this.#unload(managed, "idle") : managed.process.exited)),
    );
    return [...new Set(stopping.map(({ model }) => model.id))];
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all([...this.#models].map((managed) => this.#unload(managed, "shutdown")));
  }

  #find({ id, revision, precision }: Variant): ManagedModel | undefined {
    return [...this.#models].find(
      ({ model, process, outdated }) =>
        process.alive && !outdated && model.id === id && model.revision === revision && model.precision === precision,
    );
  }

  /** Marks the models whose files have changed. A folder has one revision at a time, unlike a repository. */
  #retireOutdated({ revision, folder }: Variant): void {
    for (const managed of this.#models) {
      const { model, files, users } = managed;
      const isSameFolder = folder !== undefined && model.folder?.path === folder.path;
      managed.outdated ||= model.revision === revision ? files.haveChanged() : isSameFolder;
      if (managed.outdated && users.size === 0) void this.#unload(managed, "idle");
    }
  }

  /** A name has one hold, which follows it to a new revision. */
  #hold(managed: ManagedModel, seconds: number, name: string): void {
    const heldAs = name.toLowerCase();
    for (const earlier of [...this.#models].filter((other) => other !== managed && other.heldAs === heldAs)) {
      earlier.heldUntil = 0;
      clearTimeout(earlier.idleTimer);
      if (earlier.users.size === 0) this.#becomeIdle(earlier);
    }
    managed.heldAs = heldAs;
    managed.heldUntil = Date.now() + 1000 * seconds;
  }

  #start(model: Variant): ManagedModel {
    const users: ManagedModel["users"] = new Set();
    const names = new Set([stemOf(model.id)]);
    const files = new FilesInUse();
    const log = this.#options.log.child({ model: model.id });
    const process = this.#options.start(model, {
      onStatus(status) {
        for (const user of users) user.onStatus(status);
      },
      reserve: (device, bytes) => this.#reserve(managed, device, bytes),
      watch: (paths) => files.add(paths),
      restart() {
        managed.needsRestart = true;
      },
      closing: this.#closing.signal,
      log,
    });
    const managed: ManagedModel = { model, process, reservedBytes: 0, users, files, heldUntil: 0, names };
    this.#models.add(managed);
    const startedAt = performance.now();
    process.ready.then(
      () => this.events.emit("loaded", model.id, (performance.now() - startedAt) / 1000, model.plan.placement),
      () => this.events.emit("loadFailed"),
    );
    void process.exited.then((how) => {
      // A load that failed before it reserved memory has already told its jobs why.
      if (!this.#models.delete(managed) || managed.reservedBytes === 0 || managed.needsRestart) return;
      log.error({ modelPid: process.pid, how }, "model process ended");
      this.events.emit("unloaded", model.id, "ended");
    });
    return managed;
  }

  async #reserve(incoming: ManagedModel, device: Device, neededBytes: number): Promise<void> {
    // A process that has just died frees its memory without an eviction.
    await Promise.all([...this.#models].flatMap(({ process }) => (process.alive ? [] : process.exited)));
    // A process that was stopped while it fetched its files must evict nothing.
    if (!incoming.process.alive) return;
    const { id } = incoming.model;
    const { memory, budgetBytes } = this.#options.machine.memoryOf(device);
    incoming.memory = memory;
    const isServing = incoming.process.usage !== undefined;
    // A model that its GPU fails reserves again, for the CPU.
    if (!isServing) incoming.reservedBytes = 0;
    const needs = `${id} needs ${Math.ceil(neededBytes / 1e6)} MB of the ${Math.floor(budgetBytes / 1e6)} MB for models`;
    if (neededBytes > budgetBytes) {
      const fix = "Use a smaller model or --precision, or raise PILOTLIGHT_MEMORY_MB.";
      throw new PilotlightError("model_too_large", `${needs}. ${fix}`, { param: "model" });
    }

    const kept = [...this.#models].filter((managed) => managed.memory === memory && managed !== incoming);
    const evicted: ManagedModel[] = [];
    const fitsBeside = (others: Reservation[]) => bytesOf(others) + neededBytes <= budgetBytes;
    while (!fitsBeside(kept)) {
      const idle = kept.findIndex(
        (managed) => managed.users.size === 0 && (!isHeld(managed) || givesWay(managed, incoming.model)),
      );
      if (idle >= 0) {
        evicted.push(...kept.splice(idle, 1));
        continue;
      }
      // Two revisions that are both serving would wait for each other.
      const leaving = isServing ? [] : kept.filter((managed) => givesWay(managed, incoming.model));
      if (!fitsBeside(kept.filter((managed) => !leaving.includes(managed)))) {
        const rest = kept.some(isHeld)
          ? 'held ones take too much. An administrator can unload one with "pilotlight stop".'
          : "busy ones hold too much. Try again shortly.";
        throw new PilotlightError("out_of_memory", `${needs}, and ${rest}`);
      }
      const awaited = leaving.find(({ outdated }) => outdated) ?? leaving[0];
      awaited.outdated = true;
      await awaited.process.exited;
      return this.#reserve(incoming, device, neededBytes);
    }
    incoming.reservedBytes = neededBytes;
    const loans = memory === "machine" ? [...this.#loans] : [];
    const recalled = fitsBeside([...kept, ...loans]) ? [] : loans;
    await Promise.all([
      ...evicted.map((managed) => this.#unload(managed, "memory")),
      ...recalled.map((loan) => loan.recall()),
    ]);
  }

  #becomeIdle(managed: ManagedModel): void {
    if (!this.#models.delete(managed)) return;
    this.#models.add(managed);
    const seconds = managed.keepAliveSeconds ?? (this.#options.idleSeconds || -1);
    const waitMs = Math.max(seconds < 0 ? Infinity : 1000 * seconds, managed.heldUntil - Date.now());
    if (managed.outdated || waitMs === 0) void this.#unload(managed, "idle");
    else if (waitMs < Infinity) {
      managed.idleTimer = setTimeout(() => this.#unload(managed, "idle"), Math.min(waitMs, MAX_TIMER_MS)).unref();
    }
  }

  async #unload(managed: ManagedModel, reason: UnloadReason): Promise<void> {
    if (!this.#models.delete(managed)) return;
    clearTimeout(managed.idleTimer);
    await managed.process.stop();
    this.#options.log.info({ model: managed.model.id, reason }, "unloaded model");
    this.events.emit("unloaded", managed.model.id, reason);
  }
}
