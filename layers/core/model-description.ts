// What a model is, and how a machine would run it. `models/describe/` works both out, and reads no weight.

import type { PilotlightError } from "./errors.ts";
import type { JobKind } from "./job.ts";
import type { Device, Precision } from "./precision.ts";

export const ENGINE_NAMES = ["builtin", "llama.cpp", "vllm"] as const;
export type EngineName = (typeof ENGINE_NAMES)[number];

export const MODEL_KINDS = [
  "text",
  "vision",
  "embedding",
  "rerank",
  "transcription",
  "speech",
  "image",
  "video",
] as const;
export type ModelKind = (typeof MODEL_KINDS)[number];

export interface ModelDescription {
  id: string;
  kind: ModelKind;
  jobs: JobKind[];
  format?: "safetensors" | "pytorch" | "onnx" | "gguf";
  /** The config's `model_type`, a pipeline's class, or a GGUF's `general.architecture`. */
  architecture?: string;
  /** The config's first `architectures`, by which vLLM knows a model. */
  modelClass?: string;
  /** How the published weights are quantized, such as `awq` or `Q4_K_M`. */
  quantization?: string;
  /** The files that serving it would fetch. */
  downloadBytes: number;
  /** The weights among them. */
  weightsBytes: number;
  /** An estimate. The size of quantized weights does not tell it. */
  parameters?: number;
  /** For a quantized checkpoint that the built-in engine reads, an estimate of its weights there. */
  compiledBytes?: Record<Precision, number>;
  /** What a job takes besides the weights, where the config tells that better than the kind does. */
  workingBytes?: number;
  /** For an embedder or a reranker whose graph the built-in engine builds. It has no KV cache there. */
  encoderBytes?: Record<Device, { weights: Record<Precision, number>; pass: number }>;
  contextTokens?: number;
  kvCache?: KvCacheShape;
  /** The numbers of GPUs that can share the model, in rising order from 1. */
  tensorParallelSizes: number[];
  /** Whether vLLM runs it only on a GPU that has bfloat16. */
  needsBfloat16?: boolean;
  /** For a decoder of the built-in engine, what is known of its values' range, if that may be more than fp16's. */
  range?: "trained in bf16" | "overflows fp16";
  /** Set for a small model that 8 bits would harm. The built-in engine runs it at fp32 in place of q8. */
  needsFp32?: boolean;
  /** Whether the built-in engine runs it on the CPU, even beside a GPU. */
  cpuOnly?: boolean;
  /** Set for a vision model of which the built-in engine runs the language model alone. */
  textOnly?: boolean;
  /** Why it does so with a decoder or a large encoder. That is too slow beside a GPU, so there any other engine comes first. */
  whyCpuOnly?: string;
  /** Set if its files cannot be read. It is then judged by its architecture alone. */
  gated?: boolean;
  /** Set for a LoRA adapter. The rest describes it together with its base. */
  adapter?: { base: string };
  /** Its class, if that does no job of ours, as a classifier does. `kind` then tells only what it resembles. */
  otherTask?: string;
  /** Set for a GGUF whose architecture the pinned llama.cpp lacks. A newer one may run it. */
  newerThanPinned?: boolean;
  /** The engines that can run it on some machine, best first. */
  engines: EngineName[];
  /** The reason, for each of the others. */
  refusals: Partial<Record<EngineName, PilotlightError>>;
}

/** What a model keeps of each token, at 16 bits. */
export interface KvCacheShape {
  /** In the layers of full attention. */
  bytesPerToken: number;
  /** In those that slide, each of which keeps `windowTokens` of a sequence. */
  windowBytesPerToken: number;
  windowTokens: number;
  /** In the recurrent layers, for a sequence of any length, at 32 bits. */
  recurrentBytes: number;
  /** Under tensor parallelism, more GPUs than this hold copies. */
  heads: number;
}

/** A laptop, or a pool's worker. */
export interface Machine {
  /** The engines that it has. */
  engines: readonly EngineName[];
  device: Device;
  /** What all models together may use, of the GPUs' memory if the device is CUDA. */
  memoryBytes: number;
  /** Beside a GPU, what the models that run on the CPU may use. By default, `memoryBytes`. */
  cpuMemoryBytes?: number;
  /** What the built-in engine may use of its GPU, if that is less than its share of `memoryBytes`. */
  builtinMemoryBytes?: number;
  gpuCount: number;
  /** The built-in engine's. */
  precision: Precision;
  /** Set if no precision was named, so that a model that fits only at q4 may run at that. */
  mayUseQ4?: boolean;
  /** The size of a model's KV cache, if the operator has set one. */
  kvCacheTokens?: number;
  /** Set for a function. With no other job beside it, a model's context may take all the memory that is left. */
  oneJobAtATime?: boolean;
  /** Set if the built-in engine has no kernels of its own for this CPU. It has them for every pool. */
  lacksKernels?: boolean;
  /** CUDA's, such as 7.5 for a T4. */
  computeCapability?: number;
  /** Set for a pool, whose engines are of the versions that we pin and whose memory is its instance type's. */
  pinned?: boolean;
}

/** How one machine runs one model. */
export interface Placement {
  engine: EngineName;
  device: Device;
  /** Replaces the machine's precision, at which the model does not fit. */
  fallbackPrecision?: "q4";
  /** An estimate, with the KV cache. */
  memoryBytes: number;
  /** The model's own context, or as much of it as fits. */
  contextTokens?: number;
  /** The KV cache that all sequences share, over all GPUs. It holds at least one context. */
  kvCacheTokens?: number;
  kvCacheBytes?: number;
  /** The GPUs that share the model. It is 1 on a CPU. */
  tensorParallelSize: number;
}
