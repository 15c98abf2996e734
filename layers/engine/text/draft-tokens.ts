/** The length of the n-gram that must match an earlier passage. */
const NGRAM_TOKENS = 3;

/** A draft token costs about a quarter of a step on a CPU, and less on a GPU, so accepting a third is a gain. */
const BREAK_EVEN_ACCEPTANCE = 1 / 3;

export const MAX_DRAFT_TOKENS = 7;

/**
 * Speculative decoding by prompt lookup: proposes draft tokens where a sequence seems to repeat an earlier passage.
 * Tracking a match costs nothing, so it proposes only as many tokens as the match has just predicted in a row.
 * Nothing here depends on timing, so the same request takes the same steps.
 */
export class PromptLookup {
  readonly #tokens: number[];
  /** The position after each n-gram's latest occurrence. */
  readonly #ngramEnds = new Map<string, number>();
  #indexed = 0;
  /** The position that predicts the next token, and how many the match has predicted in a row. */
  #match: { next: number; streak: number } | undefined;
  /** Subtracted from every streak. It doubles with each draft that did not pay, which soon ends the drafting. */
  #backoff = 0;

  /** `tokens` is the sequence's own list, which grows. */
  constructor(tokens: number[]) {
    this.#tokens = tokens;
  }

  propose(maxTokens: number): number[] {
    while (this.#indexed < this.#tokens.length) this.#indexNext();
    if (!this.#match) return [];
    const { next, streak } = this.#match;
    const length = Math.max(0, Math.min(maxTokens, MAX_DRAFT_TOKENS, streak - this.#backoff));
    // A match that reaches the end of the sequence is a loop, and repeats.
    const period = this.#tokens.length - next;
    return Array.from({ length }, (_, index) => this.#tokens[next + (index % period)]);
  }

  recordAcceptance(proposed: number, accepted: number): void {
    const paid = accepted >= proposed * BREAK_EVEN_ACCEPTANCE;
    this.#backoff = paid ? Math.max(0, this.#backoff - 1) : 2 * this.#backoff + 1;
  }

  #indexNext(): void {
    const token = this.#tokens[this.#indexed++];
    const ngram = String(this.#tokens.slice(Math.max(0, this.#indexed - NGRAM_TOKENS), this.#indexed));
    const earlierEnd = this.#ngramEnds.get(ngram);
    this.#ngramEnds.set(ngram, this.#indexed);
    if (this.#match && this.#tokens[this.#match.next] === token) {
      this.#match.next++;
      this.#match.streak++;
    } else {
      this.#match = earlierEnd === undefined ? undefined : { next: earlierEnd, streak: 0 };
    }
  }
}
