import type { CacheGroup } from "../../graph/decoder/layer-state.ts";
import type { DeviceTraits } from "../../graph/target.ts";
import type { Sequence } from "../base/sequence.ts";
import { type BlockHash, BlockManager } from "./block-manager.ts";
import type { Allocation, BlockKeys, StateManager } from "./state-manager.ts";

/** A chat's next turn may render this many of the prompt's last tokens otherwise, as when it drops a `<think>`. */
const GENERATION_PROMPT_TOKENS = 16;

/**
 * Manages recurrent state. A sequence's table is one slot, which each step overwrites, so only a copy can be reused.
 * Such a snapshot is taken at the end of each block, into a slot that no sequence holds. It replaces the one before,
 * unless another prompt is likely to resume from that.
 */
export class RecurrentManager implements StateManager {
  readonly pool: BlockManager;
  readonly #blockTokens: number;
  readonly #copy: (from: number, to: number) => void;
  /** The slots whose snapshots the next block's will replace. */
  readonly #replaceable = new Set<number>();
  /** After how many blocks each sequence parts from the prompts before it, such as at the end of a system prompt. */
  readonly #branchPoints = new WeakMap<Sequence, number>();

  constructor(
    { blockCount }: Pick<CacheGroup, "blockCount">,
    { blockTokens }: DeviceTraits,
    copy: (from: number, to: number) => void,
  ) {
    this.pool = new BlockManager(blockCount);
    this.#blockTokens = blockTokens;
    this.#copy = copy;
  }

  cachedPrefix(hashes: BlockHash[]): number {
    return hashes.findLastIndex((hash) => this.pool.lookUp(hash) !== undefined) + 1;
  }

  admit(sequence: Sequence, prefix: BlockHash[], seenBlocks: number): Allocation {
    this.#branchPoints.set(sequence, seenBlocks);
    const snapshot = prefix.length > 0 ? this.pool.lookUp(prefix[prefix.length - 1]) : undefined;
    if (snapshot !== undefined) this.#keep(snapshot);
    return { shared: [], count: 1, copyOf: snapshot };
  }

  fork(_sequence: Sequence, [slot]: number[]): Allocation {
    return { shared: [], count: 1, copyOf: slot };
  }

  missingBlocks(): number {
    return 0;
  }

  /** A step ends where a snapshot is due. It has no draft tokens, since a state cannot give a rejected one back. */
  stepLimit({ computed, tokens }: Sequence): number {
    return Math.min(tokens.length - computed, this.#blockTokens - (computed % this.#blockTokens));
  }

  commit(sequence: Sequence, [slot]: number[], _start: number, { hashAt }: BlockKeys): void {
    const blocks = sequence.computed / this.#blockTokens;
    if (!Number.isInteger(blocks)) return;
    const previous = blocks > 1 ? this.pool.lookUp(hashAt(blocks - 2)) : undefined;
    if (previous !== undefined && this.#replaceable.has(previous)) {
      this.pool.release(this.pool.allocate([previous], 0), { keepCached: false });
    }

    const hash = hashAt(blocks - 1);
    // With a snapshot after 1, 2, 4... blocks, a prompt that parts from this one anywhere reuses half of what they share.
    const isInterim = sequence.computed < sequence.promptLength && Number.isInteger(Math.log2(blocks));
    if (this.pool.lookUp(hash) === undefined) this.#snapshot(slot, hash, isInterim);
    const snapshot = this.pool.lookUp(hash);
    if (snapshot !== undefined && this.#isResumePoint(sequence, blocks)) this.#keep(snapshot);
  }

  #snapshot(slot: number, hash: BlockHash, isInterim: boolean): void {
    if (!this.pool.canAllocate([], 1)) return;
    const [snapshot] = this.pool.allocate([], 1);
    this.#copy(slot, snapshot);
    this.pool.cache(snapshot, hash);
    this.pool.release([snapshot], { lowPriority: isInterim });
    if (isInterim) this.#replaceable.delete(snapshot);
    else this.#replaceable.add(snapshot);
  }

  /** Where the same prompt, the chat's next turn, or a third prompt with the same beginning would resume. */
  #isResumePoint(sequence: Sequence, blocks: number): boolean {
    const blocksBefore = (tokens: number) => Math.floor((sequence.promptLength - tokens) / this.#blockTokens);
    return [blocksBefore(1), blocksBefore(GENERATION_PROMPT_TOKENS), this.#branchPoints.get(sequence)].includes(blocks);
  }

  /** Also makes the snapshot the most recently used. */
  #keep(snapshot: number): void {
    this.#replaceable.delete(snapshot);
    this.pool.release(this.pool.allocate([snapshot], 0));
  }
}
