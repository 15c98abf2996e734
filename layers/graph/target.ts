import type { Device, Precision } from "../core/precision.ts";

/** What a graph is compiled for. */
export interface Target {
  device: Device;
  precision: Precision;
  /** For a decoder on our own CPU kernels, which have matrices and a KV cache of their own. */
  native?: boolean;
  /** For another CPU that has VNNI. Such a graph gives the same results sooner there, and wrong ones elsewhere. */
  vnni?: boolean;
  /** Set if the checkpoint is quantized already. Nothing of it is then rotated, or rounded to fewer than 8 bits. */
  prequantized?: boolean;
}

export type Gpu = Exclude<Device, "cpu">;

export interface DeviceTraits {
  /** The version of the standard operators. The GPUs' providers lack kernels for some of the newest. */
  opset: number;
  /** The type of activations, of the KV cache, and of weights that are not quantized. */
  floats: "float32" | "float16";
  blockTokens: number;
  maxRunning: number;
  /** At least `maxRunning`. */
  maxStepTokens: number;
  /** How many of a step's tokens may be prefill. A higher limit speeds up prefill, and delays decodes more. */
  maxPrefillTokens: number;
  /** The KV cache's size, if it fits and none is set. */
  defaultCacheTokens: number;
}

export const TRAITS: Record<Device, DeviceTraits> = {
  // Smaller blocks would match prefixes more finely, but make decoding at long context a tenth slower.
  cpu: {
    opset: 24,
    floats: "float32",
    blockTokens: 64,
    maxRunning: 32,
    maxStepTokens: 96,
    maxPrefillTokens: 64,
    defaultCacheTokens: 16_384,
  },
  // WebGPU does not tell how much memory an adapter has, so the cache stays modest.
  webgpu: {
    opset: 18,
    floats: "float16",
    blockTokens: 64,
    maxRunning: 32,
    maxStepTokens: 512,
    maxPrefillTokens: 512,
    defaultCacheTokens: 32_768,
  },
  // FlashAttention reads a paged KV cache only in blocks of 256.
  cuda: {
    opset: 18,
    floats: "float16",
    blockTokens: 256,
    maxRunning: 128,
    maxStepTokens: 1024,
    maxPrefillTokens: 1024,
    defaultCacheTokens: 262_144,
  },
};
