import { type DecoderShape, layerBytesPerToken } from "../../graph/decoder/decoder.ts";
import {
  attentionGroups,
  type CacheGroup,
  imageBlocks,
  MIN_STATE_SLOTS,
  maxSlots,
  pastBlocks,
  shapeIn,
} from "../../graph/decoder/layer-state.ts";
import { slotBytes } from "../../graph/decoder/recurrent-layer.ts";
import type { EncoderShape } from "../../graph/encoder/batch-encoder.ts";
import { BYTES_PER_MASKED_SCORE } from "../../graph/encoder/pass-size.ts";
import { type Target, TRAITS } from "../../graph/target.ts";
import { type Footprint, type MemoryOptions, processBytes } from "./footprint.ts";

/** A logit that leaves a GPU is held twice as fp16 and once as fp32. */
const GPU_BYTES_PER_LOGIT = 8;

/** Different encoder inputs are not batched, so running more would be no faster. The widest beam search fits. */
const MAX_ENCODER_INPUTS = 16;

export interface MemoryPlan {
  blockCount: number;
  /** How many recurrent states fit, of running sequences and of snapshots. */
  slotCount: number;
  maxRunning: number;
  /** The longest sequence that the KV cache can hold. There is no limit if all layers slide, and a window fits. */
  maxSequenceTokens: number;
  footprint: Footprint;
}

/** Sizes a model's KV cache. */
export function planMemory(shape: DecoderShape, weightsBytes: number, options: MemoryOptions): MemoryPlan {
  const { device, precision, memoryBytes } = options;
  const traits = TRAITS[device];
  const { blockTokens, maxRunning, maxStepTokens, defaultCacheTokens } = traits;
  const tokenBytes = ({ layers, state }: CacheGroup) =>
    layers.length * layerBytesPerToken(shapeIn(shape, state), options);
  const bytesOf = (groups: CacheGroup[]) =>
    groups.reduce((sum, group) => sum + group.blockCount * blockTokens * tokenBytes(group), 0);
  const [first, ...others] = attentionGroups(shape, traits);
  const allTokenBytes = [first, ...others].reduce((sum, group) => sum + tokenBytes(group), 0);
  // Once the sliding-window groups have all that they can use, a further token takes room in the first group alone.
  const tokensIn = (bytes: number) => Math.max(bytes / allTokenBytes, (bytes - bytesOf(others)) / tokenBytes(first));
  const windowBlocks = pastBlocks(first.state, blockTokens) + 1 + imageBlocks(first.state, blockTokens);

  // Recurrent state does not grow with a sequence. Its slots have up to half of the CPU's share for the cache.
  const fittingSlots = Math.floor(memoryBytes / 8 / slotBytes(shape));
  const slotCount = Math.max(MIN_STATE_SLOTS, Math.min(maxSlots(traits), fittingSlots));
  const stateBytes = slotCount * slotBytes(shape);

  // A GPU's cache takes its memory at once, so it leaves half for other models and is no larger than could be filled.
  const logitsBytes = device === "cpu" ? 0 : maxStepTokens * shape.vocabularySize * GPU_BYTES_PER_LOGIT;
  const overheadBytes = processBytes(options) + logitsBytes;
  const batchTokens = maxRunning * Math.min(shape.contextTokens, windowBlocks * blockTokens);
  const fittingTokens =
    device === "cpu"
      ? tokensIn(Math.max(memoryBytes / 4 - stateBytes, memoryBytes / 8))
      : Math.min(tokensIn((memoryBytes - weightsBytes - overheadBytes) / 2), batchTokens);

  // The cache is rounded up to a whole block.
  const spareTokens = tokensIn(memoryBytes - weightsBytes - overheadBytes - stateBytes) - blockTokens;
  const wantedTokens = options.oneJobAtATime ? Math.min(spareTokens, shape.contextTokens) : fittingTokens;

  const tokens = options.kvCacheTokens ?? Math.min(defaultCacheTokens, wantedTokens);
  const blockCount = Math.max(1, Math.ceil(tokens / blockTokens));
  const kvCacheBytes = stateBytes + bytesOf(attentionGroups(shape, traits, blockCount));
  const maxSequenceTokens = blockCount < windowBlocks ? blockCount * blockTokens : Infinity;
  const footprint = { device, precision, weightsBytes, kvCacheBytes, overheadBytes };
  return { blockCount, slotCount, maxRunning, maxSequenceTokens, footprint };
}

/** Sizes a draft model's KV cache in the memory that its target leaves, and no larger. The footprint is that of both. */
export function planDraftMemory(shape: DecoderShape, weightsBytes: number, target: MemoryPlan, options: MemoryOptions) {
  const { weightsBytes: targetBytes, kvCacheBytes, overheadBytes } = target.footprint;
  const sharedBytes = processBytes(options);
  const memoryBytes = options.memoryBytes - (targetBytes + kvCacheBytes + overheadBytes - sharedBytes);
  const fitting = planMemory(shape, weightsBytes, { ...options, memoryBytes });
  const kvCacheTokens = Math.min(fitting.blockCount, target.blockCount) * TRAITS[options.device].blockTokens;
  const { footprint: own, ...plan } = planMemory(shape, weightsBytes, { ...options, kvCacheTokens });
  const footprint: Footprint = {
    ...target.footprint,
    weightsBytes: targetBytes + own.weightsBytes,
    kvCacheBytes: kvCacheBytes + own.kvCacheBytes,
    overheadBytes: overheadBytes + own.overheadBytes - sharedBytes,
  };
  return { ...plan, footprint };
}

/** T5's encoder, or an exported one, has no KV cache, but a pass holds a score for each head and each pair of tokens. */
export function planEncoderMemory(
  { heads, contextTokens }: Pick<EncoderShape, "heads" | "contextTokens">,
  weightsBytes: number,
  { device, precision }: Target,
): Footprint {
  const overheadBytes = processBytes({ device, precision }) + heads * contextTokens ** 2 * BYTES_PER_MASKED_SCORE;
  return { device, precision, weightsBytes, kvCacheBytes: 0, overheadBytes };
}

/** Each sequence has a self-attention and a cross-attention KV cache. Together they get a quarter of the memory. */
export function planEncoderDecoderMemory(shape: DecoderShape, weightsBytes: number, options: MemoryOptions) {
  const contextBytes = shape.contextTokens * shape.layers * layerBytesPerToken(shape, options);
  const maxRunning = Math.min(MAX_ENCODER_INPUTS, Math.ceil(options.memoryBytes / 8 / contextBytes));
  const { kvCacheTokens = maxRunning * shape.contextTokens } = options;
  const { footprint, ...limits } = planMemory(shape, weightsBytes, { ...options, kvCacheTokens });
  const kvCacheBytes = footprint.kvCacheBytes + maxRunning * contextBytes;
  return { ...limits, maxRunning, footprint: { ...planEncoderMemory(shape, weightsBytes, options), kvCacheBytes } };
}

/** An ONNX export copies its whole KV cache in each step, and so holds it twice. */
export function planExportedMemory(shape: DecoderShape, weightsBytes: number, options: MemoryOptions): MemoryPlan {
  const plan = shape.startToken === undefined ? planMemory : planEncoderDecoderMemory;
  return plan({ ...shape, layers: 2 * shape.layers }, weightsBytes, options);
}
