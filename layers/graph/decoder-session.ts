import { fusedFeeds, pageFeeds } from "./attention-feeds.ts";
import type { DecoderShape } from "./decoder.ts";
import { KvCache } from "./kv-cache.ts";
import { BLOCK_TOKENS } from "./paged-attention.ts";
import type { Run, Session, Tensor, Tensors } from "./session.ts";

/** Tokens that follow `start` others of their sequence, whose keys and values are in `blocks`. */
export interface Span {
  tokens: number[];
  start: number;
  blocks: number[];
  /** How many of its last tokens need logits. */
  scored: number;
}

/** A compiled decoder with its key/value cache. Which block holds what is the caller's business. */
export class DecoderSession {
  readonly blockCount: number;
  readonly #session: Session;
  readonly #shape: DecoderShape;
  readonly #cache: KvCache;
  /** Every input must be fed, so the way of attending that a pass does not take gets these. */
  readonly #idleFeeds: Tensors;
  #bound: { state: Tensors; run: Run } | undefined;
  #logits = new Float32Array();

  constructor(session: Session, shape: DecoderShape, blockCount: number) {
    this.blockCount = blockCount;
    this.#session = session;
    this.#shape = shape;
    this.#cache = new KvCache(shape, blockCount);
    this.#idleFeeds = { ...fusedFeeds(0), ...pageFeeds([], shape, 0) };
  }

  /**
   * Fills the spans' blocks, and returns each span's rows of logits, which last until the next call. Single tokens
   * share one pass over the weights. A longer span has its own, which costs little: it is bound by arithmetic.
   */
  run(spans: Span[]): Float32Array[][] {
    const { vocabularySize } = this.#shape;
    const size = vocabularySize * spans.reduce((sum, { scored }) => sum + scored, 0);
    if (size > this.#logits.length) this.#logits = new Float32Array(size);

    const paged = spans.length > 1 ? spans.filter(({ tokens }) => tokens.length === 1) : [];
    const passes = [paged, ...spans.filter((span) => !paged.includes(span)).map((span) => [span])];
    const rows = new Map<Span, Float32Array[]>();
    let end = 0;
    const nextRow = () => this.#logits.subarray(end * vocabularySize, ++end * vocabularySize);
    for (const pass of passes.filter(({ length }) => length > 0)) {
      const feeds = pass === paged ? this.#pageFeeds(pass) : this.#fusedFeeds(pass[0]);
      this.#pass(pass, feeds, this.#logits.subarray(end * vocabularySize));
      for (const span of pass) rows.set(span, Array.from({ length: span.scored }, nextRow));
    }
    return spans.map((span) => rows.get(span) ?? []);
  }

  #fusedFeeds(span: Span): Tensors {
    this.#cache.bringToFront(blocksInUse(span));
    return fusedFeeds(span.start + span.tokens.length);
  }

  #pageFeeds(spans: Span[]): Tensors {
    const sequences = spans.map((span) => ({ position: span.start, places: this.#cache.locate(blocksInUse(span)) }));
    return pageFeeds(sequences, this.#shape, this.#cache.capacity);
  }

  #pass(spans: Span[], attention: Tensors, logits: Float32Array): void {
    const state = this.#cache.tensors;
    if (this.#bound?.state !== state) this.#bound = { state, run: this.#session(state) };

    const rows = spans.flatMap((span) => span.tokens.map((token, index) => ({ span, token, index })));
    const scoredRows = rows.flatMap(({ span, index }, row) => (index >= span.tokens.length - span.scored ? [row] : []));
    const inputs = {
      tokens: list(rows.map(({ token }) => token)),
      positions: list(rows.map(({ span, index }) => span.start + index)),
      scoredRows: list(scoredRows),
      ...this.#idleFeeds,
      ...attention,
    };
    const shape = [scoredRows.length, this.#shape.vocabularySize];
    this.#bound.run(inputs, { logits: { data: logits.subarray(0, shape[0] * shape[1]), shape } });
  }
}

function blocksInUse({ tokens, start, blocks }: Span): number[] {
  return blocks.slice(0, Math.ceil((start + tokens.length) / BLOCK_TOKENS));
}

function list(values: number[]): Tensor {
  return { data: Int32Array.from(values), shape: [values.length] };
}
