import { attentionFeeds, cacheRow, type Span } from "./attention-feeds.ts";
import type { DecoderShape } from "./decoder.ts";
import { BLOCK_TOKENS, cacheName } from "./paged-attention.ts";
import type { Feed, Run, Session } from "./session.ts";
import { elementCount } from "./weight.ts";

export interface ScoredSpan extends Span {
  /** How many of its last tokens need logits. */
  scored: number;
}

export function cacheBytesPerToken({ layers, keyHeads, headSize }: DecoderShape): number {
  return 2 * layers * keyHeads * headSize * Float32Array.BYTES_PER_ELEMENT;
}

/** A compiled decoder with its key/value cache. Which block holds what is the caller's business. */
export class DecoderSession {
  readonly blockCount: number;
  readonly #run: Run;
  readonly #shape: DecoderShape;
  /** The system backs these with memory only as blocks are first written. */
  readonly #caches: Float32Array[];

  constructor(session: Session, shape: DecoderShape, blockCount: number) {
    const cacheShape = [blockCount * 2 * shape.keyHeads, BLOCK_TOKENS, shape.headSize];
    this.blockCount = blockCount;
    this.#shape = shape;
    this.#caches = Array.from({ length: shape.layers }, () => new Float32Array(elementCount(cacheShape)));
    const feeds = this.#caches.map((data, layer) => [cacheName(layer), { data, shape: cacheShape }]);
    this.#run = session(Object.fromEntries(feeds));
  }

  /**
   * Fills the spans' blocks, and returns each span's rows of logits. Single tokens share one pass over
   * the weights. A longer span has its own, which costs little: it is bound by arithmetic, not by memory.
   */
  async run(spans: ScoredSpan[]): Promise<Float32Array[][]> {
    const singles = spans.filter(({ tokens }) => tokens.length === 1);
    const longer = spans.filter(({ tokens }) => tokens.length > 1);
    const logits = new Map<ScoredSpan, Float32Array[]>();
    for (const pass of [singles, ...longer.map((span) => [span])]) {
      const rows = pass.length > 0 ? await this.#pass(pass) : [];
      for (const span of pass) logits.set(span, rows.splice(0, span.scored));
    }
    return spans.map((span) => logits.get(span) ?? []);
  }

  async #pass(spans: ScoredSpan[]): Promise<Float32Array[]> {
    const rows = spans.flatMap((span) => span.tokens.map((token, index) => ({ span, token, index })));
    const scoredRows = rows.flatMap(({ span, index }, row) => (index >= span.tokens.length - span.scored ? [row] : []));
    const { logits, newRows } = await this.#run({
      tokens: list(rows.map(({ token }) => token)),
      positions: list(rows.map(({ span, index }) => span.start + index)),
      scoredRows: list(scoredRows),
      ...attentionFeeds(spans, this.#shape),
    });

    const { keyHeads, headSize, vocabularySize } = this.#shape;
    let offset = 0;
    for (const { span, index } of rows) {
      for (const cache of this.#caches) {
        for (let head = 0; head < 2 * keyHeads; head++, offset += headSize) {
          const row = cacheRow(span.blocks, span.start + index, head, keyHeads);
          copy(newRows, offset, cache, row * headSize, headSize);
        }
      }
    }
    return scoredRows.map((_, row) => logits.subarray(row * vocabularySize, (row + 1) * vocabularySize));
  }
}

/** For so few values, twice as fast as making a view to `set` from. */
function copy(source: Float32Array, from: number, target: Float32Array, to: number, count: number): void {
  for (let index = 0; index < count; index++) target[to + index] = source[from + index];
}

function list(values: number[]): Feed {
  return { data: Int32Array.from(values), shape: [values.length] };
}
