import { isDeepStrictEqual } from "node:util";
import type { DecoderShape } from "../decoder/decoder.ts";
import { type DecoderSession, decoderFeeds, type Logits, type Span } from "../decoder/decoder-session.ts";
import {
  attentionGroups,
  bidirectionalTokensOf,
  type CacheGroup,
  cacheGroups,
  freedBlocks,
  groupPort,
  windowOf,
} from "../decoder/layer-state.ts";
import type { Tensors } from "../runtime.ts";
import { TRAITS } from "../target.ts";
import { elementCount } from "../weights/weight.ts";
import {
  type AttentionFeeds,
  bidirectionalFeeds,
  causalFeeds,
  fusedFeeds,
  inPlaceFeeds,
  pageFeeds,
  positionIds,
} from "./attention-feeds.ts";
import { KvCache, type Layout } from "./kv-cache.ts";
import { BLOCK_TOKENS } from "./paged-attention.ts";
import { passesOf, RecurrentCache, recurrentFeeds } from "./recurrent-cache.ts";
import type { CpuSession, Run } from "./session.ts";

/** From this length on, a lone decode gains more by reading the KV cache once than the extra nodes cost it. */
const IN_PLACE_FROM = 1024;

interface Attention {
  layout: Layout;
  feeds: AttentionFeeds;
}

interface Options {
  blockCount: number;
  /** For a model with recurrent layers. */
  slotCount?: number;
  inPlaceFrom?: number;
}

/** Decodes share one pass over the weights. Each prefill has its own, which costs little: it is compute-bound. */
export class CpuDecoderSession implements DecoderSession {
  readonly traits = TRAITS.cpu;
  readonly blockCount: number;
  readonly cacheGroups: CacheGroup[];
  readonly shortRopeTokens: number | undefined;
  readonly #session: CpuSession;
  readonly #shape: DecoderShape;
  readonly #caches: KvCache[];
  readonly #recurrent: RecurrentCache | undefined;
  readonly #inPlaceFrom: number;
  /** Every input must be fed, so the attention paths that a cache group does not take get these. */
  readonly #idleFeeds: AttentionFeeds[];
  #bound: { views: unknown[]; run: Run } | undefined;
  #logits = new Float32Array();

  constructor(
    session: CpuSession,
    shape: DecoderShape,
    { blockCount, slotCount, inPlaceFrom = IN_PLACE_FROM }: Options,
  ) {
    this.blockCount = blockCount;
    this.shortRopeTokens = shape.shortRopeTokens;
    this.#session = session;
    this.#shape = shape;
    this.cacheGroups = cacheGroups(shape, this.traits, blockCount, slotCount);
    this.#caches = attentionGroups(shape, this.traits, blockCount).map((group) => new KvCache(shape, group));
    const last = this.cacheGroups[this.cacheGroups.length - 1];
    this.#recurrent = last.state.kind === "recurrent" ? new RecurrentCache(last.state, last) : undefined;
    this.#inPlaceFrom = inPlaceFrom;
    this.#idleFeeds = this.#caches.map((cache, group) => ({
      ...(bidirectionalTokensOf(this.cacheGroups[group].state) > 0 && causalFeeds()),
      ...fusedFeeds([0], 1),
      ...inPlaceFeeds(0, 1, cache.shape.kvHeads, 0),
      ...pageFeeds([], 1, cache.shape),
    }));
  }

  run(spans: Span[]): Logits[][] {
    const { vocabularySize } = this.#shape;
    const size = vocabularySize * spans.reduce((sum, { scored }) => sum + scored, 0);
    if (size > this.#logits.length) this.#logits = new Float32Array(size);

    const passes = passesOf(spans, this.#recurrent);
    const rows = new Map<Span, Logits[]>();
    let end = 0;
    const nextRow = () => ({ values: this.#logits.subarray(end * vocabularySize, ++end * vocabularySize) });
    for (const pass of passes.filter(({ length }) => length > 0)) {
      const attentions = this.#caches.map((_, group) => this.#attention(pass, group, passes.length > 1));
      this.#pass(pass, attentions, this.#logits.subarray(end * vocabularySize));
      for (const span of pass) rows.set(span, Array.from({ length: span.scored }, nextRow));
    }
    return spans.map((span) => rows.get(span) ?? []);
  }

  copyBlock(from: number, to: number, group: number): void {
    (this.#caches[group] ?? this.#recurrent).copy(from, to);
  }

  /** Chooses the attention path of one cache group, and arranges its KV cache for it. */
  #attention(spans: Span[], group: number, stepHasPrefill: boolean): Attention {
    const cache = this.#caches[group];
    const { state } = this.cacheGroups[group];
    const count = spans[0].tokens.length;
    const sequences = spans.map(({ start, blockTables }) => ({
      start: start - freedBlocks(state, start, BLOCK_TOKENS) * BLOCK_TOKENS,
      blocks: blockTables[group],
    }));

    // A prefill takes the first row, so decodes beside it would be moved out and back in every step.
    if (count === 1 && (stepHasPrefill || !cache.fitsInRows(sequences))) {
      const tokens = sequences.map(({ start, blocks }) => ({
        position: start,
        blocks: blocks.slice(0, Math.floor(start / BLOCK_TOKENS) + 1).map((block) => cache.placesOf(block)),
      }));
      return { layout: cache.whole, feeds: pageFeeds(tokens, windowOf(state), cache.shape) };
    }
    const layout = cache.arrangeInRows(sequences);
    const starts = sequences.map(({ start }) => start);
    // The cache manager gives such an image a span of its own.
    if (count > 1 && spans[0].inputEmbeds && bidirectionalTokensOf(state) > 0) {
      return { layout, feeds: bidirectionalFeeds(starts[0], count, windowOf(state)) };
    }
    if (count > 1 || spans.length > 1 || starts[0] < this.#inPlaceFrom) {
      return { layout, feeds: fusedFeeds(starts, count) };
    }
    return { layout, feeds: inPlaceFeeds(starts[0], windowOf(state), cache.shape.kvHeads, layout.width) };
  }

  #pass(spans: Span[], attentions: Attention[], logits: Float32Array): void {
    const layouts = attentions.map(({ layout }) => layout);
    const rows = this.#recurrent?.arrange(spans);
    const views = [rows, ...layouts];
    if (!this.#bound || !isDeepStrictEqual(this.#bound.views, views)) {
      const tensors = this.#caches.map((cache, group) => cache.tensors(layouts[group]));
      this.#bound = {
        views,
        run: this.#session(Object.assign({}, ...tensors, rows && this.#recurrent?.tensors(rows))),
      };
    }

    const inputs: Tensors = decoderFeeds(spans, this.#shape);
    if (rows) Object.assign(inputs, recurrentFeeds(spans));
    for (const [group, attention] of attentions.entries()) {
      const { state } = this.cacheGroups[group];
      const feeds = { ...this.#idleFeeds[group], ...attention.feeds };
      if (state.kind === "window") feeds.positionIds = positionIds(spans);
      for (const [name, feed] of Object.entries(feeds)) inputs[groupPort(name, state)] = feed;
    }
    const shape = [1, inputs.scoredRows.data.length, this.#shape.vocabularySize];
    this.#bound.run(inputs, { logits: { data: logits.subarray(0, elementCount(shape)), shape } });
  }
}
