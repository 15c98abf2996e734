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
import { type Footprint, type MemoryOptions, processBytes, totalBytesOf } from "./footprint.ts";

/** A logit that leaves a GPU is held twice as fp16 and once as fp32. */
const GPU_BYTES_PER_LOGIT = 8;

/** Different encoder inputs are not batched, so running more would be no faster. The widest beam search fits. */
const MAX_ENCODER_INPUTS = 16;

/** A KV cache is not cut below this to fit: the model is refused. Placement asks for more, since it only estimates. */
const MIN_CACHE_TOKENS = 1024;

export interface MemoryPlan {
  blockCount: number;
  /** How many recurrent states fit, of running sequences and of snapshots. */
  slotCount: number;
  maxRunning: number;
  /** The longest sequence that the KV cache can hold. There is no limit if all layers slide, and a window fits. */
  maxSequenceTokens: number;
  footprint: Footprint;
}

/** Sizes a model's KV cache. It leaves `besideBytes` for what shares the process, such as an encoder or a draft model. */
export function planMemory(
  shape: DecoderShape,
  weightsBytes: number,
  options: MemoryOptions,
  besideBytes = 0,
): MemoryPlan {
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

  const logitsBytes = device === "cpu" ? 0 : maxStepTokens * shape.vocabularySize * GPU_BYTES_PER_LOGIT;
  const overheadBytes = processBytes(options) + logitsBytes;
  const spareBytes = memoryBytes - weightsBytes - overheadBytes - besideBytes;

  // Recurrent state does not grow with a sequence. Its slots have up to half of the CPU's share for the cache.
  const fittingSlots = Math.floor(Math.min(memoryBytes / 4, spareBytes) / 2 / (slotBytes(shape) || 1));
  const slotCount = Math.max(MIN_STATE_SLOTS, Math.min(maxSlots(traits), fittingSlots));
  const stateBytes = slotCount * slotBytes(shape);

  // A GPU's cache takes its memory at once, so it leaves half for other models and is no larger than could be filled.
  const batchTokens = maxRunning * Math.min(shape.contextTokens, windowBlocks * blockTokens);
  const fittingTokens =
    device === "cpu"
      ? tokensIn(Math.max(memoryBytes / 4 - stateBytes, memoryBytes / 8))
      : Math.min(tokensIn((memoryBytes - weightsBytes - overheadBytes) / 2), batchTokens);

  const defaultTokens = Math.min(defaultCacheTokens, options.oneJobAtATime ? shape.contextTokens : fittingTokens);
  const spareTokens = Math.floor(tokensIn(spareBytes - stateBytes) / blockTokens) * blockTokens;

  const tokens = Math.min(options.kvCacheTokens ?? defaultTokens, Math.max(spareTokens, MIN_CACHE_TOKENS));
  const blockCount = Math.max(1, Math.ceil(tokens / blockTokens));
  const kvCacheBytes = stateBytes + bytesOf(attentionGroups(shape, traits, blockCount));
  const maxSequenceTokens = blockCount < windowBlocks ? blockCount * blockTokens : Infinity;
  const footprint = { device, precision, weightsBytes, kvCacheBytes, overheadBytes };
  return { blockCount, slotCount, maxRunning, maxSequenceTokens, footprint };
}

/** The least that a draft model adds to its target's process. */
export function leastDraftBytes(shape: DecoderShape, weightsBytes: number, options: MemoryOptions): number {
  const { footprint } = planMemory(shape, weightsBytes, { ...options, kvCacheTokens: MIN_CACHE_TOKENS });
  return totalBytesOf(footprint) - processBytes(options);
}

/** Sizes a draft model's KV cache in the memory that its target leaves, and no larger. The footprint is that of both. */
export function planDraftMemory(shape: DecoderShape, weightsBytes: number, target: MemoryPlan, options: MemoryOptions) {
  const { weightsBytes: targetBytes, kvCacheBytes, overheadBytes } = target.footprint;
  const sharedBytes = processBytes(options);
  const memoryBytes = options.memoryBytes - (totalBytesOf(target.footprint) - sharedBytes);
  const fitting = planMemory(shape, weightsBytes, { ...options, memoryBytes });
  const { blockTokens } = TRAITS[options.device];
  const fittingTokens = Math.max(fitting.blockCount * blockTokens, MIN_CACHE_TOKENS);
  const kvCacheTokens = Math.min(fittingTokens, target.blockCount * blockTokens);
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

/** Each sequence has a self-attention and a cross-attention KV cache. Together they get up to a quarter of the memory. */
export function planEncoderDecoderMemory(shape: DecoderShape, weightsBytes: number, options: MemoryOptions) {
  const contextBytes = shape.contextTokens * shape.layers * layerBytesPerToken(shape, options);
  const encoder = planEncoderMemory(shape, weightsBytes, options);
  const spareInputs = Math.max(1, Math.floor((options.memoryBytes - totalBytesOf(encoder)) / 2 / contextBytes));
  const maxRunning = Math.min(MAX_ENCODER_INPUTS, Math.ceil(options.memoryBytes / 8 / contextBytes), spareInputs);
  const { kvCacheTokens = maxRunning * shape.contextTokens } = options;
  const crossBytes = maxRunning * contextBytes;
  const besideBytes = crossBytes + encoder.overheadBytes - processBytes(options);
  const { footprint, ...limits } = planMemory(shape, weightsBytes, { ...options, kvCacheTokens }, besideBytes);
  return { ...limits, maxRunning, footprint: { ...encoder, kvCacheBytes: footprint.kvCacheBytes + crossBytes } };
}

/** An ONNX export copies its whole KV cache in each step, and so holds it twice. */
export function planExportedMemory(shape: DecoderShape, weightsBytes: number, options: MemoryOptions): MemoryPlan {
  const plan = shape.startToken === undefined ? planMemory : planEncoderDecoderMemory;
  return plan({ ...shape, layers: 2 * shape.layers }, weightsBytes, options);
}
