import type { Sequence } from "../base/sequence.ts";
import type { BlockHash, BlockManager } from "./block-manager.ts";
import type { BlockContents } from "./sibling-index.ts";

/** A new block table: blocks that exist, and then `count` new ones, the first of which may begin as a copy. */
export interface Allocation {
  shared: number[];
  count: number;
  copyOf?: number;
}

/** What the prefix cache finds a sequence's blocks by, given their index. */
export interface BlockKeys {
  hashAt(block: number): BlockHash;
  /** Absent if only full blocks can be reused. */
  contentsAt?(block: number): BlockContents;
}

/** The rules of one kind of layer state, for one cache group. `table` is what a sequence holds of the group's pool. */
export interface StateManager {
  readonly pool: BlockManager;
  /** The longest prefix, in blocks, after which a sequence with these hashes could resume. */
  cachedPrefix(hashes: BlockHash[]): number;
  /** The blocks that a sequence needs to resume after a cached prefix. Some group has its first `seenBlocks`. */
  admit(sequence: Sequence, prefix: BlockHash[], seenBlocks: number): Allocation;
  /** The blocks for a copy of this sequence, such as a new beam. */
  fork(sequence: Sequence, table: number[]): Allocation;
  /** How many more blocks a running sequence needs for its next step. */
  missingBlocks(sequence: Sequence, table: number[]): number;
  /** The most tokens that the next step may compute. Any past the sequence's end are drafts, which may be rejected. */
  stepLimit(sequence: Sequence, table: number[]): number;
  /** The fewest, if the next tokens can only be computed together. */
  stepMinimum?(sequence: Sequence): number;
  /** Called after a step that began at token `start`. Caches reusable blocks, and releases those no longer read. */
  commit(sequence: Sequence, table: number[], start: number, keys: BlockKeys): void;
}
