// Estimates of the memory that each engine takes for a model. The built-in engine makes its own exact sum as it loads.

import type { EngineName, ModelDescription } from "../../core/model-description.ts";
import { type Device, Precision } from "../../core/precision.ts";
import { MIN_STATE_SLOTS } from "../../graph/decoder/layer-state.ts";
import { encoderPrecision } from "../encoders/precision.ts";

/** A shorter context is of little use in a chat, so a model that leaves no room for this does not fit. */
const MIN_CONTEXT_TOKENS = 4096;

/** For a config that does not say. It is that of Llama 3.1 8B. */
const USUAL_BYTES_PER_TOKEN = 131_072;

/** The fewest recurrent states that each engine holds. llama-server has one for each sequence of its batch. */
const STATE_SLOTS: Record<EngineName, number> = { builtin: MIN_STATE_SLOTS, "llama.cpp": 8, vllm: MIN_STATE_SLOTS };

/** A sliding layer holds a window for each of eight sequences, and a prefill chunk. */
const WINDOWS = 9;

/** With the scales of each block. */
export const BYTES_PER_PARAMETER: Record<Precision, number> = { fp32: 4, fp16: 2, q8: 1.06, q4: 0.68 };
const KERNELS_Q4_BYTES_PER_PARAMETER = 0.63;

/** A process, and on each GPU its context and the tensors of a step. vLLM also holds its CUDA graphs. */
const OVERHEAD_BYTES: Record<EngineName, { cpu: number; gpu: number }> = {
  builtin: { cpu: 300e6, gpu: 2000e6 },
  "llama.cpp": { cpu: 300e6, gpu: 1000e6 },
  vllm: { cpu: 2500e6, gpu: 2500e6 },
};

/** An encoder's pass is counted apart, so these are the process alone, and on a GPU its context. */
const ENCODER_OVERHEAD_BYTES = { cpu: 300e6, gpu: 1000e6 };

/** What each kind adds: an encoder's pass, or the feature maps of a picture or a clip of the default size. */
const KIND_BYTES: Partial<Record<ModelDescription["kind"], number>> = {
  vision: 1200e6,
  speech: 500e6,
  transcription: 700e6,
  image: 3000e6,
  video: 10_000e6,
};

export interface Setup {
  engine: EngineName;
  device: Device;
  precision: Precision;
  /** The GPUs that share the model. */
  shards: number;
  /** As for a `Machine`. */
  lacksKernels?: boolean;
}

export interface SetupOnMachine extends Setup {
  /** What models may use of the memory of its devices. */
  roomBytes: number;
}

/** The precision at which the built-in engine compiles a decoder. */
export function precisionFor({ needsFp32 }: ModelDescription, precision: Precision): Precision {
  return needsFp32 && precision === "q8" ? "fp32" : precision;
}

export function isOnKernels(
  model: ModelDescription,
  setup: Pick<Setup, "device" | "precision" | "lacksKernels">,
): boolean {
  const { device, precision, lacksKernels } = setup;
  // An export or an encoder-decoder is `cpuOnly` too, with no reason given.
  const isDecoder = ["text", "vision"].includes(model.kind) && (!model.cpuOnly || model.whyCpuOnly !== undefined);
  return isDecoder && device === "cpu" && !lacksKernels && precisionFor(model, precision) !== "fp32";
}

/** The built-in engine's own sum for an embedder or a reranker, which has no KV cache there. */
export function builtinEncoderOf({ encoderBytes }: ModelDescription, { engine, device }: Setup) {
  return engine === "builtin" ? encoderBytes?.[device] : undefined;
}

export function weightsBytesOf(model: ModelDescription, setup: Setup): number {
  const { engine, device } = setup;
  const precision = precisionFor(model, setup.precision);
  const { parameters, weightsBytes, compiledBytes, kind } = model;
  const encoder = builtinEncoderOf(model, setup);
  if (encoder) return encoder.weights[precision];
  if (engine === "builtin" && compiledBytes) {
    // At q8 FP8 is held as floats, and a GPU's are half as large.
    return Math.min(compiledBytes[precision], device === "cpu" ? Infinity : compiledBytes.fp16);
  }
  if (!parameters || model.quantization || model.format === "gguf") return weightsBytes;
  // vLLM narrows a checkpoint of 32 bits.
  if (engine === "vllm") return parameters * BYTES_PER_PARAMETER.fp16;
  if (["embedding", "rerank"].includes(kind)) {
    // Without a config, as for a gated model, nearly all of it could be embeddings, which stay floats.
    const compiledAt = encoderPrecision(model.architecture, { device, precision });
    return parameters * BYTES_PER_PARAMETER[compiledAt === "q8" ? "fp32" : compiledAt];
  }
  if (precision === "q4" && isOnKernels(model, setup)) return parameters * KERNELS_Q4_BYTES_PER_PARAMETER;
  // A video model is mostly its text encoder, which has 8 bits at fp16.
  return parameters * BYTES_PER_PARAMETER[kind === "video" && precision === "fp16" ? "q8" : precision];
}

/** All that a model takes but for its KV cache. */
export function fixedBytesOf(model: ModelDescription, setup: Setup): number {
  const processor = setup.device === "cpu" ? "cpu" : "gpu";
  const encoder = builtinEncoderOf(model, setup);
  if (encoder) return weightsBytesOf(model, setup) + ENCODER_OVERHEAD_BYTES[processor] + encoder.pass;
  const overheadBytes = OVERHEAD_BYTES[setup.engine][processor];
  const kind = model.textOnly && setup.engine === "builtin" ? "text" : model.kind;
  return weightsBytesOf(model, setup) + setup.shards * overheadBytes + (model.workingBytes ?? KIND_BYTES[kind] ?? 0);
}

/** The KV cache for so many tokens, over all GPUs, with the recurrent state of a few sequences. */
export function kvCacheBytesOf(model: ModelDescription, setup: Setup, tokens: number): number {
  const { engine, device, shards } = setup;
  if (!hasContext(model) || builtinEncoderOf(model, setup)) return 0;
  if (!model.kvCache) return tokens * USUAL_BYTES_PER_TOKEN;
  const { bytesPerToken, windowBytesPerToken, windowTokens, recurrentBytes, heads } = model.kvCache;
  const bytes = tokens * bytesPerToken + Math.min(tokens, WINDOWS * windowTokens) * windowBytesPerToken;
  const stateBytes = STATE_SLOTS[engine] * recurrentBytes;
  if (engine === "vllm") return stateBytes + bytes * Math.max(1, shards / heads);
  return stateBytes + (engine === "builtin" && device === "cpu" && !isOnKernels(model, setup) ? 2 * bytes : bytes);
}

/** Whisper's is too short to count. Most other transcribers are language models that hear. */
export function hasContext({ kind, architecture }: ModelDescription): boolean {
  return !["speech", "image", "video"].includes(kind) && architecture !== "whisper";
}

export function minContextOf({ contextTokens = Infinity }: ModelDescription): number {
  return Math.min(contextTokens, MIN_CONTEXT_TOKENS);
}

/** The least memory in which the model is of use. */
export function leastBytesOf(model: ModelDescription, setup: Setup): number {
  return Math.ceil(fixedBytesOf(model, setup) + kvCacheBytesOf(model, setup, minContextOf(model)));
}

/** The least memory for the model: at each precision if the built-in engine quantizes it, or else as it is published. */
export function memoryByPrecision(model: ModelDescription): Record<string, number> {
  const engine = model.engines.includes("builtin") ? "builtin" : model.engines.at(0);
  if (!engine) return {};
  const at = (precision: Precision) => {
    const device = engine === "vllm" || precision === "fp16" ? "cuda" : "cpu";
    return leastBytesOf(model, { engine, device, precision, shards: 1 });
  };
  if (engine === "vllm") return { [model.quantization ?? "bf16"]: at("fp16") };
  if (engine === "llama.cpp" || model.format === "onnx")
    return { [model.quantization ?? String(model.format)]: at("fp32") };
  const precisions = Precision.options.filter((precision) => precision !== "fp16" || !model.cpuOnly);
  return Object.fromEntries(precisions.map((precision) => [precision, at(precision)]));
}
