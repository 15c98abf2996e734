import type { DecoderSession, Span } from "../../graph/decoder/decoder-session.ts";
import { Sequence } from "../base/sequence.ts";
import { CacheManager } from "../kv-cache/cache-manager.ts";
import type { Choice } from "./choice.ts";
import { MAX_DRAFT_TOKENS } from "./draft-tokens.ts";

/** After a step that accepted every draft token, the draft model has seen neither the last of them nor the next. */
const MAX_LAG_TOKENS = 2;

/** Enough of the top logits that the likeliest token is nearly always among them, after the penalties. */
const SHORTLIST_TOKENS = 8;

interface DraftLimits {
  /** The ids that both models have. Their tokenizers agree, but either may pad its embeddings further. */
  vocabularySize: number;
  /** The longest sequence that both its context and its KV cache hold. */
  contextTokens: number;
}

/** A choice's tokens, as the draft model's KV cache holds them. */
class DraftSequence extends Sequence {
  /** The draft tokens whose keys and values follow the computed ones. Each is committed only if it was accepted. */
  unverified: number[] = [];
}

/** A small model that proposes a larger one's next tokens. It has its own KV cache, with a prefix cache for each API key. */
export class DraftModel {
  readonly cacheManager: CacheManager;
  readonly #session: DecoderSession;
  readonly #vocabularySize: number;
  readonly #contextTokens: number;
  readonly #sequences = new Map<Sequence, DraftSequence>();

  constructor(session: DecoderSession, { vocabularySize, contextTokens }: DraftLimits) {
    this.cacheManager = CacheManager.for(session);
    this.#session = session;
    this.#vocabularySize = vocabularySize;
    this.#contextTokens = Math.min(contextTokens, session.shortRopeTokens ?? Infinity);
  }

  /** It cannot see images, and its context may be the shorter one. */
  canDraft({ placeholders, tokens }: Choice): boolean {
    return placeholders.length === 0 && tokens.length + MAX_DRAFT_TOKENS <= this.#contextTokens;
  }

  /** Allocates for the choices' new tokens. Gives how many `catchUp` has to prefill, or undefined if there is no room. */
  follow(choices: Choice[]): number | undefined {
    const allocated: DraftSequence[] = [];
    for (const sequence of choices.map((choice) => this.#update(choice))) {
      // The choices of one prompt wait for the first to compute it.
      if (!this.#hasBlocks(sequence) && this.cacheManager.awaitsPrefix(sequence, allocated)) continue;
      if (!this.#allocate(sequence)) return undefined;
      allocated.push(sequence);
    }
    return this.#lagging(choices).reduce((sum, { pending }) => sum + pending - 1, 0);
  }

  /** Prefills no more than one step may, so that the answers keep streaming. Gives the number of tokens. */
  catchUp(choices: Choice[]): number {
    const counts = new Map<DraftSequence, number>();
    let total = 0;
    for (const sequence of this.#lagging(choices)) {
      const budget = this.#session.traits.maxPrefillTokens - total;
      const count = Math.min(budget, sequence.pending - 1, this.cacheManager.stepLimit(sequence));
      if (count > 0) counts.set(sequence, count);
      total += count;
    }
    if (total > 0) this.#session.run([...counts].map(([sequence, count]) => this.#pendingSpan(sequence, count)));
    for (const [sequence, count] of counts) this.cacheManager.commit(sequence, count);
    return total;
  }

  /** Up to `count` draft tokens for each choice, or none for any unless all have caught up. */
  propose(choices: Choice[], count: number): number[][] {
    const sequences = choices.map((choice) => this.#update(choice));
    const drafts = choices.map((): number[] => []);
    if (!sequences.every((sequence) => this.#hasBlocks(sequence) && !this.#lags(sequence))) return drafts;

    const extend = (spans: Span[]) => {
      const rows = this.#session.run(spans.map((span) => ({ ...span, scored: 1, shortlist: SHORTLIST_TOKENS })));
      for (const [index, [logits]] of rows.entries())
        drafts[index].push(this.#shared(choices[index].likeliest(logits)));
    };
    extend(sequences.map((sequence) => this.#pendingSpan(sequence, sequence.pending)));
    for (const sequence of sequences) this.cacheManager.commit(sequence, sequence.pending);

    const passes = Math.min(count - 1, ...sequences.map((sequence) => this.cacheManager.stepLimit(sequence)));
    for (let pass = 0; pass < passes; pass++) {
      extend(sequences.map((sequence, index) => this.#span(sequence, [drafts[index][pass]], sequence.computed + pass)));
    }
    for (const [index, sequence] of sequences.entries()) sequence.unverified = drafts[index].slice(0, -1);
    return drafts;
  }

  /** Frees the blocks of the choices that have finished, or were cancelled or preempted. */
  retain(running: Sequence[]): void {
    for (const [choice, sequence] of this.#sequences) {
      if (running.includes(choice)) continue;
      this.cacheManager.free(sequence);
      this.#sequences.delete(choice);
    }
  }

  /** Frees the device's memory. Nothing can be drafted afterwards. */
  close(): void {
    this.#session.close?.();
  }

  #update(choice: Choice): DraftSequence {
    const { promptLength, keyId, skipPrefixCache } = choice;
    const sequence = this.#sequences.get(choice) ?? new DraftSequence([], { promptLength, keyId, skipPrefixCache });
    this.#sequences.set(choice, sequence);
    for (const token of choice.tokens.slice(sequence.tokens.length)) sequence.tokens.push(this.#shared(token));
    for (const token of sequence.unverified.splice(0)) {
      // The last token stays pending, since its logits give the next draft token.
      if (sequence.pending === 1 || sequence.tokens[sequence.computed] !== token) break;
      this.cacheManager.commit(sequence, 1);
    }
    return sequence;
  }

  #allocate(sequence: DraftSequence): boolean {
    return this.#hasBlocks(sequence) ? this.cacheManager.grow(sequence) : this.cacheManager.admit(sequence);
  }

  #hasBlocks(sequence: DraftSequence): boolean {
    return this.cacheManager.blockTables(sequence).length > 0;
  }

  #lags(sequence: DraftSequence): boolean {
    return sequence.pending > Math.min(MAX_LAG_TOKENS, this.cacheManager.stepLimit(sequence));
  }

  #lagging(choices: Choice[]): DraftSequence[] {
    const sequences = choices.flatMap((choice) => this.#sequences.get(choice) ?? []);
    return sequences.filter((sequence) => this.#hasBlocks(sequence) && this.#lags(sequence));
  }

  /** Any token can stand in for one that a model lacks. That costs a rejection at worst. */
  #shared(token: number): number {
    return token < this.#vocabularySize ? token : 0;
  }

  #pendingSpan(sequence: DraftSequence, count: number): Span {
    const { tokens, computed } = sequence;
    return this.#span(sequence, tokens.slice(computed, computed + count), computed);
  }

  #span(sequence: DraftSequence, tokens: number[], start: number): Span {
    return { tokens, start, blockTables: this.cacheManager.blockTables(sequence), scored: 0 };
  }
}
