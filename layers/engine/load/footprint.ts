// How much memory a model of any kind takes, and whether that is the GPU's or the machine's.

import { totalmem } from "node:os";
import { precisionOnCpu } from "../../core/precision.ts";
import type { Target } from "../../graph/target.ts";

/** Covers Node, ONNX Runtime, a tokenizer and the tensors of a step. */
const CPU_OVERHEAD_BYTES = 300e6;

/** Covers the driver's context, its kernels and their workspaces, and the hidden states of a step. */
const GPU_OVERHEAD_BYTES = 1000e6;

export interface MemoryOptions extends Target {
  /** What all models together may use of the device's memory. */
  memoryBytes: number;
  kvCacheTokens?: number;
  /** As for a `Machine`. */
  oneJobAtATime?: boolean;
}

export interface Footprint extends Target {
  weightsBytes: number;
  kvCacheBytes: number;
  overheadBytes: number;
}

export function totalBytesOf({ weightsBytes, kvCacheBytes, overheadBytes }: Footprint): number {
  return weightsBytes + kvCacheBytes + overheadBytes;
}

/** CUDA uses the card's own memory. Any other GPU may share the machine's, so it is assumed to. */
export function memoryOf({ device }: Target): "card" | "machine" {
  return device === "cuda" ? "card" : "machine";
}

/** The machine's memory, or in a container its limit. */
export function machineBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

/** The options for a model that runs only on the CPU. With CUDA, such models share half of the machine's memory. */
export function onCpu<Options extends MemoryOptions>(options: Options): Options {
  return {
    ...options,
    device: "cpu",
    precision: precisionOnCpu(options.precision),
    memoryBytes: memoryOf(options) === "card" ? machineBytes() / 2 : options.memoryBytes,
  };
}

/** What a model's process takes before it has any weights. */
export function processBytes({ device }: Target): number {
  return device === "cpu" ? CPU_OVERHEAD_BYTES : GPU_OVERHEAD_BYTES;
}
