import { list, type Tensors } from "../runtime.ts";
import type { DeviceTraits } from "../target.ts";
import type { DecoderShape } from "./decoder.ts";
import type { CacheGroup } from "./layer-state.ts";
import { longRopeFeeds } from "./long-rope.ts";
import { multimodalRopeFeeds, type RopePosition } from "./multimodal-rope.ts";

/** One sequence's share of a step: new tokens, which follow `start` others that are in the KV cache. */
export interface Span {
  tokens: number[];
  start: number;
  /** The length of the whole sequence, which chooses LongRoPE's frequencies. If absent, it ends with this span. */
  sequenceTokens?: number;
  /** One for each cache group. A sliding window's table leaves out the blocks that `freedBlocks` counts. */
  blockTables: number[][];
  /** How many of its last tokens need logits. */
  scored: number;
  /** How many of the top logits the sampler needs. A session may still return them all. */
  shortlist?: number;
  /** Given if the session may sample each scored row itself. */
  draws?: Draws;
  /** The encoder's input, in an encoder-decoder model. A sequence gives the same array in every step. */
  source?: number[];
  /** Embeddings in place of some tokens' own, by their index in `tokens`. */
  inputEmbeds?: Map<number, Float32Array>;
  /** For multimodal RoPE, by a token's index in its sequence. If absent, that index is its position on every axis. */
  ropePositionAt?(index: number): RopePosition;
}

/** What it takes to sample a sequence's next tokens exactly as its sampler would. */
export interface Draws {
  temperature: number;
  /** Whether `keeps` can refuse a token. */
  truncates: boolean;
  /** The uniform number of one attempt at the token that has `offset` others to be sampled before it. */
  uniform(offset: number, attempt: number): number;
  /** Whether top-p and min-p keep a token. The likeliest weighs 1, and `heavier` is the probability of all likelier ones. */
  keeps(weight: number, heavier: number): boolean;
}

/** The logits that follow one token. */
export interface Logits {
  values: Float32Array;
  /** For a shortlist, the token of each value, in ascending order. If absent, every token has a value. */
  tokens?: number[];
  /** The token, if the session has sampled it. There are then no values. */
  sampled?: number;
}

/** Thrown by a session whose activations have overflowed. Its whole KV cache is then suspect. */
export class Overflow extends Error {
  /** The spans that got no finite logits, by index. */
  readonly spans: number[];

  constructor(spans: number[]) {
    super("The model's logits are not finite.");
    this.spans = spans;
  }
}

/** A compiled decoder with its KV cache. The cache manager decides which block holds what. */
export interface DecoderSession {
  readonly traits: DeviceTraits;
  readonly blockCount: number;
  /** If absent, all layers are one group with full attention. */
  readonly cacheGroups?: CacheGroup[];
  /** As in the model's shape. What a shorter sequence left in the KV cache is of no use to a longer one. */
  readonly shortRopeTokens?: number;
  /** Fills the spans' blocks, and returns each span's rows of logits, which last until the next call. */
  run(spans: Span[]): Logits[][];
  /** Copies a block within a cache group. If a session cannot, the block's tokens are recomputed. */
  copyBlock?(from: number, to: number, group: number): void;
  /** Frees the device's memory. A session that can throw an `Overflow` has it. */
  close?(): void;
}

/** The inputs that a decoder has on any device, for one pass over these spans. */
export function decoderFeeds(spans: Span[], shape: Partial<DecoderShape> = {}): Tensors {
  const { inputEmbedsWidth, shortRopeTokens, ropeAxes } = shape;
  const rows = spans.flatMap((span) => span.tokens.map((token, index) => ({ span, token, index })));
  const embeddings = () => rows.map(({ span, index }) => span.inputEmbeds?.get(index));
  return {
    tokens: list(rows.map(({ token }) => token)),
    positions: list(rows.map(({ span, index }) => span.start + index)),
    scoredRows: list(rows.flatMap(({ span, index }, row) => (index >= span.tokens.length - span.scored ? [row] : []))),
    ...(inputEmbedsWidth && inputEmbedsFeeds(embeddings(), inputEmbedsWidth)),
    ...(ropeAxes && multimodalRopeFeeds(spans)),
    ...(shortRopeTokens && longRopeFeeds(spans, shortRopeTokens)),
  };
}

function inputEmbedsFeeds(embeddings: (Float32Array | undefined)[], width: number): Tensors {
  const given = embeddings.filter((embedding) => embedding !== undefined);
  // Not every kernel takes an empty tensor.
  const count = Math.max(1, given.length);
  const data = new Float32Array(count * width);
  for (const [index, embedding] of given.entries()) data.set(embedding, index * width);
  let next = embeddings.length;
  return {
    inputEmbeds: { data, shape: [count, width] },
    embeddingRows: list(embeddings.map((embedding, row) => (embedding ? next++ : row))),
  };
}

/** The slot mapping of a sequence with full attention: where the KV cache holds each token, up to the span's last. */
export function slotsOf({ start, tokens, blockTables: [blocks] }: Span, blockTokens: number): number[] {
  const slotAt = (index: number) => blocks[Math.floor(index / blockTokens)] * blockTokens + (index % blockTokens);
  return Array.from({ length: start + tokens.length }, (_, index) => slotAt(index));
}
