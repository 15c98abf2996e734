// Which engine runs a model on a machine, on how many GPUs, and with how long a context.

import { PilotlightError } from "../../core/errors.ts";
import { JOB_VERBS, type JobKind } from "../../core/job.ts";
import type { EngineName, Machine, ModelDescription, Placement } from "../../core/model-description.ts";
import { type Device, precisionOnCpu } from "../../core/precision.ts";
import { TRAITS } from "../../graph/target.ts";
import {
  builtinEncoderOf,
  fixedBytesOf,
  hasContext,
  kvCacheBytesOf,
  minContextOf,
  type SetupOnMachine,
  weightsBytesOf,
} from "./memory.ts";
import { hardwareRefusal, missingEngine, noEngine, tooLarge } from "./placement-errors.ts";

/** A model takes another GPU sooner than have less of its context than this. It is also the KV cache without CUDA. */
const AMPLE_CONTEXT_TOKENS = 32_768;

/** More than so many full contexts would seldom be filled. */
const CACHED_CONTEXTS = 8;

/** The estimate of the built-in engine's weights can be this much too high, as when it scales whole channels. */
const WEIGHTS_MARGIN = 0.05;

const ROUTES: Partial<Record<JobKind, string>> = {
  text: "/v1/chat/completions",
  embedding: "/v1/embeddings",
  rerank: "/v1/rerank",
  image: "/v1/images/generations",
  speech: "/v1/audio/speech",
  transcription: "/v1/audio/transcriptions",
  video: "/v1/videos",
};

/** The best engine that the machine has and that the model fits. Throws the reason, and what would serve it. */
export function placeModel(model: ModelDescription, machine: Machine): Placement {
  if (model.engines.length === 0) throw noEngine(model);
  const present = enginesFor(model, machine.device).filter((engine) => machine.engines.includes(engine));
  if (present.length === 0) throw missingEngine(model);
  const usable = present.filter((engine) => !hardwareRefusal(model, machine, engine));
  if (usable.length === 0) throw hardwareRefusal(model, machine, present[0]);

  const setups = usable.map((engine) => setupsOf(model, machine, engine));
  for (const ofEngine of setups) {
    const placements = ofEngine.flatMap((setup) => fit(model, machine, setup) ?? []);
    const ample = Math.min(model.contextTokens ?? Infinity, AMPLE_CONTEXT_TOKENS);
    const best = placements.find(({ kvCacheTokens = ample }) => kvCacheTokens >= ample) ?? placements.at(-1);
    if (best) return best;
  }

  const builtin = setups.flat().find(({ engine }) => engine === "builtin");
  const atQ4 = builtin && mayFallBack(model, machine) && fit(model, machine, { ...builtin, precision: "q4" });
  if (atQ4) return { ...atQ4, fallbackPrecision: "q4" };

  const [[first]] = setups;
  if (first.engine === "builtin" && mayLoad(model, first)) {
    const memoryBytes = Math.ceil(Math.min(fixedBytesOf(model, first), first.roomBytes));
    return {
      engine: "builtin",
      device: first.device,
      memoryBytes,
      contextTokens: model.contextTokens,
      tensorParallelSize: 1,
    };
  }
  throw tooLarge(model, machine, setups.flat());
}

/**
 * A model's engines, best first. On an NVIDIA GPU, vLLM has kernels of its own for each quantized format, and for what
 * the built-in engine would run on the CPU.
 */
export function enginesFor({ engines, quantization, whyCpuOnly }: ModelDescription, device: Device): EngineName[] {
  const prefersVllm = device === "cuda" && engines.includes("vllm") && (quantization || whyCpuOnly);
  return prefersVllm ? ["vllm", ...engines.filter((engine) => engine !== "vllm")] : engines;
}

/** An export runs as it is, and the estimates for the other kinds are too rough to give up accuracy on. */
function mayFallBack({ kind, format }: ModelDescription, { mayUseQ4 = false }: Machine): boolean {
  return mayUseQ4 && ["text", "vision"].includes(kind) && format !== "onnx";
}

/** The built-in engine makes an exact sum as it loads, so it is refused here only what is sure to be too large. */
function mayLoad(model: ModelDescription, setup: SetupOnMachine): boolean {
  const weightsBytes = weightsBytesOf(model, setup);
  const sureBytes = setup.device === "cuda" && model.kind === "text" ? fixedBytesOf(model, setup) : weightsBytes;
  return sureBytes - WEIGHTS_MARGIN * weightsBytes <= setup.roomBytes;
}

/** The ways in which an engine could run the model, the fewest GPUs first. The built-in engine uses one at most. */
function setupsOf(model: ModelDescription, machine: Machine, engine: EngineName): SetupOnMachine[] {
  const { device, precision, gpuCount, memoryBytes, cpuMemoryBytes = memoryBytes, lacksKernels } = machine;
  const isBuiltin = engine === "builtin";
  if (isBuiltin && model.cpuOnly && device !== "cpu") {
    const onCpu = { device: "cpu", precision: precisionOnCpu(precision), roomBytes: cpuMemoryBytes } as const;
    return [{ engine, ...onCpu, shards: 1, lacksKernels }];
  }
  const sizes = model.tensorParallelSizes.filter((size) => size === 1 || (!isBuiltin && size <= gpuCount));
  const shardBytes = (isBuiltin && machine.builtinMemoryBytes) || memoryBytes / Math.max(1, gpuCount);
  return sizes.map((shards) => ({ engine, device, precision, shards, roomBytes: shards * shardBytes, lacksKernels }));
}

function fit(model: ModelDescription, machine: Machine, setup: SetupOnMachine): Placement | undefined {
  const { engine, device, shards: tensorParallelSize } = setup;
  const fixedBytes = Math.ceil(fixedBytesOf(model, setup));
  const spareBytes = setup.roomBytes - fixedBytes;
  if (spareBytes < kvCacheBytesOf(model, setup, minContextOf(model))) return undefined;
  if (!hasContext(model)) return { engine, device, memoryBytes: fixedBytes, tensorParallelSize };
  if (builtinEncoderOf(model, setup)) {
    return { engine, device, memoryBytes: fixedBytes, contextTokens: model.contextTokens, tensorParallelSize };
  }

  const kvCacheTokens = cacheTokensOf(model, machine, setup, spareBytes);
  const kvCacheBytes = Math.ceil(kvCacheBytesOf(model, setup, kvCacheTokens));
  const contextTokens = model.contextTokens && Math.min(model.contextTokens, kvCacheTokens);
  return {
    engine,
    device,
    memoryBytes: fixedBytes + kvCacheBytes,
    contextTokens,
    kvCacheTokens,
    kvCacheBytes,
    tensorParallelSize,
  };
}

/** An engine takes its whole KV cache at the start, so unless the operator sets its size it leaves room for other models. */
function cacheTokensOf(model: ModelDescription, machine: Machine, setup: SetupOnMachine, spareBytes: number): number {
  const { contextTokens = AMPLE_CONTEXT_TOKENS } = model;
  const { engine, device, roomBytes } = setup;
  const within = (bytes: number, most: number) =>
    tokensIn(bytes, most, (tokens) => kvCacheBytesOf(model, setup, tokens));
  if (machine.kvCacheTokens) return within(spareBytes, machine.kvCacheTokens);
  if (engine === "builtin") {
    // As `planMemory` sizes it.
    const { defaultCacheTokens, maxRunning } = TRAITS[device];
    if (machine.oneJobAtATime) return within(spareBytes, Math.min(defaultCacheTokens, contextTokens));
    const most = Math.min(defaultCacheTokens, maxRunning * contextTokens);
    return within(device === "cpu" ? Math.min(spareBytes, roomBytes / 4) : spareBytes / 2, most);
  }
  if (device !== "cuda") {
    const most = Math.min(CACHED_CONTEXTS * contextTokens, AMPLE_CONTEXT_TOKENS);
    return Math.max(minContextOf(model), within(Math.min(spareBytes, roomBytes / 4), most));
  }
  const most = Math.min(CACHED_CONTEXTS * contextTokens, TRAITS.cuda.defaultCacheTokens);
  return Math.max(within(spareBytes, contextTokens), within(spareBytes / 2, most));
}

/** The most tokens, up to `most`, whose KV cache fits in `bytes`. A lesser number is a whole number of blocks. */
function tokensIn(bytes: number, most: number, bytesOf: (tokens: number) => number): number {
  if (bytesOf(most) <= bytes) return most;
  const { blockTokens } = TRAITS.cuda;
  let tokens = 0;
  for (let step = 2 ** Math.floor(Math.log2(most)); step >= blockTokens; step /= 2) {
    if (bytesOf(tokens + step) <= bytes) tokens += step;
  }
  return tokens;
}

/** Throws if the model is of the wrong kind for the job, and says which route serves it. */
export function checkJobKind(model: ModelDescription, job: JobKind): void {
  const { id, jobs } = model;
  if (jobs.includes(job)) return;
  if (model.engines.length === 0) throw noEngine(model);
  const abilities = jobs.map((ability) => JOB_VERBS[ability]).join(" and ");
  const message = `${id} cannot ${JOB_VERBS[job]}. It can ${abilities}. Use ${ROUTES[jobs[0]]}, or name another model.`;
  throw new PilotlightError("invalid_request", message, { param: "model" });
}
