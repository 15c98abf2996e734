import type { DecoderShape } from "../decoder.ts";
import { type DecoderSession, decoderFeeds, type Logits, type Span } from "../decoder-session.ts";
import type { Tensors } from "../runtime.ts";
import { TRAITS } from "../target.ts";
import { elementCount } from "../weight.ts";
import { fusedFeeds, inPlaceFeeds, pageFeeds } from "./attention-feeds.ts";
import { KvCache } from "./kv-cache.ts";
import { BLOCK_TOKENS } from "./paged-attention.ts";
import type { CpuSession, Run } from "./session.ts";

/** From here on, reading the cache fewer times saves a lone token more than the extra nodes cost. */
const IN_PLACE_FROM = 1024;

/**
 * Single tokens share one pass over the weights.
 * A longer span has its own, which costs little: it is bound by arithmetic.
 */
export class CpuDecoderSession implements DecoderSession {
  readonly traits = TRAITS.cpu;
  readonly blockCount: number;
  readonly #session: CpuSession;
  readonly #shape: DecoderShape;
  readonly #cache: KvCache;
  readonly #inPlaceFrom: number;
  /** Every input must be fed, so the way of attending that a pass does not take gets these. */
  readonly #idleFeeds: Tensors;
  #bound: { state: Tensors; run: Run } | undefined;
  #logits = new Float32Array();

  constructor(session: CpuSession, shape: DecoderShape, blockCount: number, inPlaceFrom = IN_PLACE_FROM) {
    this.blockCount = blockCount;
    this.#session = session;
    this.#shape = shape;
    this.#cache = new KvCache(shape, blockCount);
    this.#inPlaceFrom = inPlaceFrom;
    this.#idleFeeds = { ...inPlaceFeeds(0, shape, 0), ...pageFeeds([], shape, 0) };
  }

  run(spans: Span[]): Logits[][] {
    const { vocabularySize } = this.#shape;
    const size = vocabularySize * spans.reduce((sum, { scored }) => sum + scored, 0);
    if (size > this.#logits.length) this.#logits = new Float32Array(size);

    const inPlace = spans.length === 1 && spans[0].tokens.length === 1 && spans[0].start >= this.#inPlaceFrom;
    this.#cache.hold(new Set(spans.flatMap(blocksInUse)), inPlace ? "snug" : "ample");

    const paged = spans.length > 1 ? spans.filter(({ tokens }) => tokens.length === 1) : [];
    const passes = [paged, ...spans.filter((span) => !paged.includes(span)).map((span) => [span])];
    const rows = new Map<Span, Logits[]>();
    let end = 0;
    const nextRow = () => ({ values: this.#logits.subarray(end * vocabularySize, ++end * vocabularySize) });
    for (const pass of passes.filter(({ length }) => length > 0)) {
      const feeds = pass === paged ? this.#pageFeeds(pass) : this.#frontFeeds(pass[0], inPlace);
      this.#pass(pass, feeds, this.#logits.subarray(end * vocabularySize));
      for (const span of pass) rows.set(span, Array.from({ length: span.scored }, nextRow));
    }
    return spans.map((span) => rows.get(span) ?? []);
  }

  copyBlock(from: number, to: number): void {
    this.#cache.copy(from, to);
  }

  #frontFeeds(span: Span, inPlace: boolean): Tensors {
    const { start, tokens } = span;
    this.#cache.bringToFront(blocksInUse(span));
    return inPlace ? inPlaceFeeds(start, this.#shape, this.#cache.capacity) : fusedFeeds(start, tokens.length);
  }

  #pageFeeds(spans: Span[]): Tensors {
    const sequences = spans.map((span) => ({ position: span.start, places: this.#cache.placesOf(blocksInUse(span)) }));
    return pageFeeds(sequences, this.#shape, this.#cache.capacity);
  }

  #pass(spans: Span[], attention: Tensors, logits: Float32Array): void {
    const state = this.#cache.tensors;
    if (this.#bound?.state !== state) this.#bound = { state, run: this.#session(state) };

    const inputs: Tensors = { ...decoderFeeds(spans, this.#shape.inlayWidth), ...this.#idleFeeds, ...attention };
    const shape = [1, inputs.scoredRows.data.length, this.#shape.vocabularySize];
    this.#bound.run(inputs, { logits: { data: logits.subarray(0, elementCount(shape)), shape } });
  }
}

function blocksInUse({ tokens, start, blocks }: Span): number[] {
  return blocks.slice(0, Math.ceil((start + tokens.length) / BLOCK_TOKENS));
}
