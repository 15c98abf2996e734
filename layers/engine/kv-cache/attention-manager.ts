import {
  bidirectionalTokensOf,
  type CacheGroup,
  freedBlocks,
  imageBlocks,
  type LayerState,
  pastBlocks,
} from "../../graph/decoder/layer-state.ts";
import type { DeviceTraits } from "../../graph/target.ts";
import { type PlaceholderRange, placeholdersWithin } from "../base/placeholder-range.ts";
import type { Sequence } from "../base/sequence.ts";
import { type BlockHash, BlockManager } from "./block-manager.ts";
import type { Allocation, BlockKeys, StateManager } from "./state-manager.ts";

/** Manages paged keys and values, and frees those behind a sliding window. Full attention is an infinite window. */
export class AttentionManager implements StateManager {
  readonly pool: BlockManager;
  readonly #state: LayerState;
  readonly #blockTokens: number;
  readonly #pastBlocks: number;
  /** A window and a prefill chunk. A long prompt holds this many from its admission, so that it need not preempt. */
  readonly #maxTableLength: number;
  /** The same for a prompt with a bidirectional image ahead, which is one chunk. */
  readonly #maxImageTableLength: number;
  /** Whether the pool is smaller than the first group's, and so cannot cache all the prompts that it does. */
  readonly #isSmallPool: boolean;

  constructor({ state, blockCount }: Omit<CacheGroup, "layers">, traits: DeviceTraits, firstBlockCount = blockCount) {
    const { blockTokens, maxPrefillTokens } = traits;
    this.#isSmallPool = blockCount < firstBlockCount;
    this.pool = new BlockManager(blockCount);
    this.#state = state;
    this.#blockTokens = blockTokens;
    this.#pastBlocks = pastBlocks(state, blockTokens);
    this.#maxTableLength = Math.min(blockCount, this.#pastBlocks + Math.ceil(maxPrefillTokens / blockTokens));
    this.#maxImageTableLength = Math.min(blockCount, this.#maxTableLength + imageBlocks(state, blockTokens));
  }

  /** A sequence can resume after any block that ends a window's worth of consecutive cached blocks. */
  cachedPrefix(hashes: BlockHash[]): number {
    let longest = 0;
    let run = 0;
    for (const [index, hash] of hashes.entries()) {
      run = this.pool.lookUp(hash) === undefined ? 0 : run + 1;
      if (run >= Math.min(index + 1, this.#pastBlocks)) longest = index + 1;
    }
    return longest;
  }

  admit(sequence: Sequence, prefix: BlockHash[]): Allocation {
    const computed = prefix.length * this.#blockTokens;
    const shared = prefix.slice(this.#freed(computed)).flatMap((hash) => this.pool.lookUp(hash) ?? []);
    return { shared, count: this.#tableLength(sequence, computed) - shared.length };
  }

  /** Copy-on-write: the full blocks are shared, and the one that is still being written is copied. */
  fork({ computed }: Sequence, table: number[]): Allocation {
    const full = Math.floor(computed / this.#blockTokens) - this.#freed(computed);
    return { shared: table.slice(0, full), count: table.length - full, copyOf: table.at(full) };
  }

  missingBlocks(sequence: Sequence, table: number[]): number {
    return Math.max(0, this.#tableLength(sequence, sequence.computed) - table.length);
  }

  /** Draft tokens fit in the last block. A rejected one is never committed, and the next step overwrites it. */
  stepLimit(sequence: Sequence, table: number[]): number {
    const { computed } = sequence;
    const room = (this.#freed(computed) + table.length) * this.#blockTokens - computed;
    const image = this.#nextImage(sequence, computed);
    if (!image) return room;
    return image.start > computed ? Math.min(room, image.start - computed) : this.stepMinimum(sequence);
  }

  /** A bidirectional image is a chunk of its own. Its start may be cached, since a block's hash covers the whole image. */
  stepMinimum(sequence: Sequence): number {
    const { computed } = sequence;
    const image = this.#nextImage(sequence, computed);
    return image && image.start <= computed ? image.start + image.embeddings.tokens - computed : 1;
  }

  commit(sequence: Sequence, table: number[], start: number, { hashAt, contentsAt }: BlockKeys): void {
    const { computed, promptLength } = sequence;
    const first = this.#freed(start);
    for (let index = Math.floor(start / this.#blockTokens); index * this.#blockTokens < computed; index++) {
      if ((index + 1) * this.#blockTokens <= computed) this.pool.cache(table[index - first], hashAt(index));
      if (contentsAt) this.pool.index(table[index - first], contentsAt(index));
    }
    // The middle of a long prompt must not evict the last windows of other chats, from which their next turns resume.
    const lowPriority = this.#isSmallPool && computed < promptLength;
    // Another prompt may branch off anywhere in this one, but seldom within its output. So the output's blocks are
    // used again at once, and a long generation touches no new memory.
    for (let index = first; index < this.#freed(computed); index++) {
      const keepCached = (index + 1) * this.#blockTokens <= promptLength;
      this.pool.release(table.splice(0, 1), { keepCached, lowPriority });
    }
  }

  #freed(position: number): number {
    return freedBlocks(this.#state, position, this.#blockTokens);
  }

  /** The first image that ends after `position`, if this group is bidirectional. */
  #nextImage({ placeholders }: Sequence, position: number): PlaceholderRange | undefined {
    return bidirectionalTokensOf(this.#state) > 0 ? placeholdersWithin(placeholders, position, Infinity)[0] : undefined;
  }

  #tableLength(sequence: Sequence, computed: number): number {
    const most = this.#nextImage(sequence, computed) ? this.#maxImageTableLength : this.#maxTableLength;
    return Math.min(most, Math.ceil(sequence.tokens.length / this.#blockTokens) - this.#freed(computed));
  }
}
