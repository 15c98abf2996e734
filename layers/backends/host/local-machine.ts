import { flagNameOf } from "../../config/vllm-args.ts";
import { PilotlightError } from "../../core/errors.ts";
import {
  ENGINE_NAMES,
  type EngineName,
  type Machine,
  type ModelDescription,
  type Placement,
} from "../../core/model-description.ts";
import { stemOf } from "../../core/model-name.ts";
import type { Device, Precision } from "../../core/precision.ts";
import { type MemoryOptions, machineBytes } from "../../engine/load/footprint.ts";
import { runnableBuilds } from "../../graph/native/addon.ts";
import { enginesFor, placeModel } from "../../models/describe/placement.ts";
import { findProgram, type Program } from "../../system/programs.ts";
import { seesGpu } from "../managed/llama-cpp.ts";
import type { Card } from "./gpu-probe.ts";

export const ENGINE_PROGRAMS = { "llama.cpp": "llama-server", vllm: "vllm" } satisfies Record<string, Program>;

/** With one of these among the operator's flags, our estimate of a vLLM model's memory no longer holds. */
const SIZING_FLAGS = [
  "--tensor-parallel-size",
  "-tp",
  "--gpu-memory-utilization",
  "--quantization",
  "-q",
  "--cpu-offload-gb",
];
const PIPELINE_FLAGS = ["--pipeline-parallel-size", "-pp"];

/** `device`, `precision` and `memoryBytes` are the built-in engine's. */
export interface MachineOptions extends MemoryOptions {
  /** Those that the operator allows. */
  engines?: readonly EngineName[];
  vllmArgs?: string[];
  /** Each is a name on the Hub, or a folder's id. */
  draftModels?: [model: string, draft: string][];
  /** As for a `Machine`. */
  mayUseQ4?: boolean;
  /** Set if the operator named no device. An outside engine then uses any GPU that it can, whatever ours can. */
  choosesDevice?: boolean;
  /** The NVIDIA GPUs, with what all models together may use of each. */
  card?: Card & { budgetBytes: number };
}

/** How this machine runs a model. */
export interface Plan {
  description: ModelDescription;
  placement: Placement;
  /** As the chosen engine sees it. */
  machine: Machine;
}

/** This machine's engines, and the device and memory of each. Programs are sought afresh, so a new one needs no restart. */
export class LocalMachine {
  readonly #options: MachineOptions;
  readonly #allowed: readonly EngineName[];
  readonly #lacksKernels = runnableBuilds().length === 0;

  constructor(options: MachineOptions) {
    this.#options = options;
    this.#allowed = options.engines ?? ENGINE_NAMES;
  }

  get vllmArgs(): string[] {
    return this.#options.vllmArgs ?? [];
  }

  get card(): Card | undefined {
    return this.#options.card;
  }

  /** The draft model for a model that has one of these names, at any revision. */
  draftFor(...names: string[]): string | undefined {
    return this.#options.draftModels?.find(([model]) => names.some((name) => stemOf(name) === stemOf(model)))?.[1];
  }

  /** Those that are allowed and installed. */
  async engines(): Promise<EngineName[]> {
    const found = await Promise.all(
      this.#allowed.map((name) => name === "builtin" || findProgram(ENGINE_PROGRAMS[name])),
    );
    return this.#allowed.filter((_, index) => found[index]);
  }

  /** Which memory a device uses, and how much of it all models may have. Beside a card, the CPU's get half the machine's. */
  memoryOf(device: Device): { memory: "card" | "machine"; budgetBytes: number } {
    const { card, memoryBytes, device: own } = this.#options;
    const isOnCard = (device: Device) => device === "cuda" || (device === "webgpu" && card !== undefined);
    if (!isOnCard(device)) return { memory: "machine", budgetBytes: isOnCard(own) ? machineBytes() / 2 : memoryBytes };
    return { memory: "card", budgetBytes: card?.budgetBytes ?? memoryBytes };
  }

  async asSeenBy(engine: EngineName): Promise<Machine> {
    return this.#machine(engine, await this.#deviceOf(engine));
  }

  /** The best engine that is here and that the model fits. Throws the reason if there is none, and what would serve it. */
  async place(description: ModelDescription, precision?: Precision): Promise<Plan> {
    const installed = await this.engines();
    const refusals: unknown[] = [];
    let atQ4: Plan | undefined;
    const engines = enginesFor(description, await this.#deviceOf("vllm"));
    for (const engine of engines.filter((name) => installed.includes(name))) {
      const device = await this.#deviceOf(engine);
      // A GGUF that is too large for the GPU may still fit the machine's memory.
      const mayUseCpu = engine === "llama.cpp" && device !== "cpu" && this.#options.choosesDevice;
      for (const candidate of mayUseCpu ? [device, "cpu" as const] : [device]) {
        const machine = this.#machine(engine, candidate, precision);
        try {
          const plan = { description, placement: this.#placeOn(machine, description), machine };
          if (!plan.placement.fallbackPrecision) return plan;
          atQ4 = plan;
        } catch (error) {
          refusals.push(error);
        }
      }
    }
    if (atQ4) return atQ4;
    if (refusals.length > 0) throw refusals[0];

    this.#refuseIfNotAllowed(description);
    // None of the model's engines is here, and `placeModel` says which to install.
    const machine = { ...this.#machine("builtin", this.#options.device), engines: installed };
    return { description, placement: placeModel(description, machine), machine };
  }

  /** A vLLM that the operator sizes is given the whole machine, and is itself the judge of what fits. */
  #placeOn(machine: Machine, description: ModelDescription): Placement {
    const given = this.vllmArgs.map((arg) => flagNameOf(arg) ?? arg.split("=")[0]);
    const hasAny = (flags: string[]) => flags.some((flag) => given.includes(flag));
    const isSized = machine.engines.includes("vllm") && hasAny([...SIZING_FLAGS, ...PIPELINE_FLAGS]);
    if (!isSized) return placeModel(description, machine);

    const { engine, device, contextTokens } = placeModel(description, {
      ...machine,
      memoryBytes: Number.MAX_SAFE_INTEGER,
    });
    const most = hasAny(PIPELINE_FLAGS) ? 1 : machine.gpuCount;
    const tensorParallelSize = Math.max(1, ...description.tensorParallelSizes.filter((size) => size <= most));
    const memoryBytes = this.memoryOf(machine.device).budgetBytes * tensorParallelSize;
    return { engine, device, memoryBytes, contextTokens, tensorParallelSize };
  }

  #machine(engine: EngineName, device: Device, precision?: Precision): Machine {
    const { card, kvCacheTokens } = this.#options;
    const gpuCount = engine !== "builtin" && device === "cuda" ? (card?.count ?? 1) : Number(device !== "cpu");
    const memoryBytes = this.memoryOf(device).budgetBytes * Math.max(gpuCount, 1);
    return {
      engines: [engine],
      device,
      memoryBytes,
      cpuMemoryBytes: this.memoryOf("cpu").budgetBytes,
      gpuCount,
      precision: precision ?? this.#options.precision,
      mayUseQ4: !precision && this.#options.mayUseQ4,
      kvCacheTokens,
      computeCapability: card?.computeCapability,
      lacksKernels: this.#lacksKernels,
    };
  }

  /** For an outside engine `cuda` is an NVIDIA card, by any driver, and `webgpu` a GPU that shares the machine's memory. */
  async #deviceOf(engine: EngineName): Promise<Device> {
    const { device, choosesDevice, card } = this.#options;
    if (engine === "builtin" || (device === "cpu" && !choosesDevice)) return device;
    if (engine === "vllm") return card ? "cuda" : "cpu";
    const program = await findProgram(ENGINE_PROGRAMS[engine]);
    if (!program || (await seesGpu(program))) return card ? "cuda" : "webgpu";
    if (choosesDevice) return "cpu";
    const fix = "Install a build of llama.cpp for this GPU, or use --device auto.";
    throw new PilotlightError("missing_program", `The device is "${device}", but llama-server finds no GPU. ${fix}`);
  }

  #refuseIfNotAllowed({ id, engines }: ModelDescription): void {
    if (engines.length === 0 || engines.some((name) => this.#allowed.includes(name))) return;
    const message = `${id} runs on ${engines.join(" or ")}, and PILOTLIGHT_ENGINES allows only ${this.#allowed.join(", ")}.`;
    throw new PilotlightError("unsupported_model", message, { param: "model" });
  }
}
