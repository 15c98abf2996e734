import type { DecoderSession } from "../../graph/decoder/decoder-session.ts";
import { FULL_ATTENTION } from "../../graph/decoder/layer-state.ts";
import { placeholdersWithin } from "../base/placeholder-range.ts";
import type { Sequence } from "../base/sequence.ts";
import { AttentionManager } from "./attention-manager.ts";
import { type BlockHash, blockHash } from "./block-manager.ts";
import { RecurrentManager } from "./recurrent-manager.ts";
import { type BlockContents, type Content, commonLength } from "./sibling-index.ts";
import type { Allocation, BlockKeys, StateManager } from "./state-manager.ts";

/** A match of less than this share of a block, such as a chat template's opening, may not repay the block's copy. */
const MIN_COPIED_SHARE = 1 / 8;

/** The first `tokens` after a sequence's cached full blocks, and the block that holds them in each cache group. */
interface PartialHit {
  tokens: number;
  sources: { block: number; isTakenOver: boolean }[];
}

/** The KV cache manager. It owns the block tables: one for each running sequence in each cache group. */
export class CacheManager {
  readonly groups: StateManager[];
  readonly #blockTokens: number;
  readonly #copyBlock: DecoderSession["copyBlock"];
  /** Whether a prefix may end within a block. That takes a copy, and a recurrent state has no snapshot there. */
  readonly #reusesPartial: boolean;
  readonly #shortRopeTokens: number;
  readonly #tables = new Map<Sequence, number[][]>();
  /** The hashes of each sequence's full blocks, as far as they have been needed. */
  readonly #hashes = new WeakMap<Sequence, BlockHash[]>();

  static for(session: Omit<DecoderSession, "run">): CacheManager {
    const { traits, blockCount, cacheGroups = [{ state: FULL_ATTENTION, blockCount }] } = session;
    const copyBlock = session.copyBlock?.bind(session);
    const groups = cacheGroups.map((group, index) => {
      if (group.state.kind !== "recurrent") return new AttentionManager(group, traits, blockCount);
      if (!copyBlock) throw new Error("A session with recurrent state must be able to copy it.");
      return new RecurrentManager(group, traits, (from, to) => copyBlock(from, to, index));
    });
    return new CacheManager(groups, traits.blockTokens, copyBlock, session.shortRopeTokens);
  }

  constructor(
    groups: StateManager[],
    blockTokens: number,
    copyBlock?: DecoderSession["copyBlock"],
    shortRopeTokens = Infinity,
  ) {
    this.#shortRopeTokens = shortRopeTokens;
    this.groups = groups;
    this.#blockTokens = blockTokens;
    this.#copyBlock = copyBlock;
    this.#reusesPartial = copyBlock !== undefined && groups.every((group) => group instanceof AttentionManager);
  }

  blockTables(sequence: Sequence): number[][] {
    return this.#tables.get(sequence) ?? [];
  }

  /** Gives a waiting sequence its blocks, beginning with its longest cached prefix. False if there is no room. */
  admit(sequence: Sequence): boolean {
    const hashes = this.#reusableHashes(sequence);
    const prefix = this.#cachedPrefix(hashes);
    const seenBlocks = Math.max(...this.groups.map((group) => group.cachedPrefix(hashes)));
    const allocations = this.groups.map((group) => group.admit(sequence, prefix, seenBlocks));
    const { tokens, sources } = this.#partialHit(sequence, prefix.length);
    for (const [index, { block, isTakenOver }] of sources.entries()) {
      const { shared, count } = allocations[index];
      allocations[index] = isTakenOver
        ? { shared: [...shared, block], count: count - 1 }
        : { shared, count, copyOf: block };
    }
    return this.#allocate(sequence, allocations, prefix.length * this.#blockTokens + tokens);
  }

  /** Whether one of `others` is about to fill the next block that `sequence` needs, or its first tokens. */
  awaitsPrefix(sequence: Sequence, others: Sequence[]): boolean {
    const hashes = this.#reusableHashes(sequence);
    const next = this.#cachedPrefix(hashes).length;
    const willFill = (other: Sequence) =>
      this.#hashes.get(other)?.[next] === hashes[next] && other.computed < (next + 1) * this.#blockTokens;
    return (next < hashes.length && others.some(willFill)) || this.#awaitsPartial(sequence, next, others);
  }

  /** Adds the blocks that a running sequence needs for its next step. False if there is no room. */
  grow(sequence: Sequence): boolean {
    return this.blockTables(sequence).every((table, index) => {
      const group = this.groups[index];
      const count = group.missingBlocks(sequence, table);
      if (count === 0) return true;
      if (!group.pool.canAllocate([], count)) return false;
      table.push(...group.pool.allocate([], count));
      return true;
    });
  }

  /** The most tokens of a running sequence that the next step may compute, draft tokens included. */
  stepLimit(sequence: Sequence): number {
    const limits = this.blockTables(sequence).map((table, index) => this.groups[index].stepLimit(sequence, table));
    return Math.min(...limits, this.#isLong(sequence) ? Infinity : this.#shortRopeTokens - sequence.computed);
  }

  /** The fewest tokens of a running sequence that a step may compute, whatever the step's budget. */
  stepMinimum(sequence: Sequence): number {
    return Math.max(...this.groups.map((group) => group.stepMinimum?.(sequence) ?? 1));
  }

  /** Whether a sequence that had `length` tokens when it was computed changes to LongRoPE's long frequencies at its next. */
  outgrowsRope(sequence: Sequence, length: number): boolean {
    return length <= this.#shortRopeTokens && sequence.computed === this.#shortRopeTokens;
  }

  /** Records that `count` more tokens are computed. A draft token is committed only once it is accepted. */
  commit(sequence: Sequence, count: number): void {
    const start = sequence.computed;
    sequence.computed += count;
    const keys: BlockKeys = { hashAt: (block) => this.hashAt(sequence, block) };
    if (this.#reusesPartial) keys.contentsAt = (block) => this.#contentsAt(sequence, block, sequence.computed);
    for (const [index, table] of this.blockTables(sequence).entries()) {
      this.groups[index].commit(sequence, table, start, keys);
    }
  }

  /** Hands a sequence's blocks to one that continues it. */
  transfer(parent: Sequence, child: Sequence): void {
    this.#tables.set(child, this.blockTables(parent));
    this.#tables.delete(parent);
    this.#hashes.set(child, this.#hashes.get(parent) ?? []);
    [child.computed, parent.computed] = [parent.computed, 0];
  }

  /** Shares `owner`'s blocks with `child`. If the session cannot copy blocks, `child` recomputes the partial one. */
  fork(owner: Sequence, child: Sequence): boolean {
    const allocations = this.blockTables(owner).map((table, index) => this.groups[index].fork(owner, table));
    this.#hashes.set(child, [...(this.#hashes.get(owner) ?? [])]);
    const lostTokens = this.#copyBlock ? 0 : owner.computed % this.#blockTokens;
    return this.#allocate(child, allocations, owner.computed - lostTokens);
  }

  /** For a sequence that has ended or is preempted. Its blocks stay in the prefix cache until they are evicted. */
  free(sequence: Sequence, { keepPartial = true } = {}): void {
    for (const [index, table] of this.blockTables(sequence).entries())
      this.groups[index].pool.release(table, { keepPartial });
    this.#tables.delete(sequence);
    this.#hashes.delete(sequence);
    sequence.computed = 0;
  }

  hashAt(sequence: Sequence, block: number): BlockHash {
    const hashes = this.#hashes.get(sequence) ?? [];
    while (hashes.length <= block) {
      const start = hashes.length * this.#blockTokens;
      const previous = hashes.at(-1) ?? this.#rootHash(sequence);
      this.#hashes.set(sequence, hashes);
      hashes.push(blockHash(previous, contentsOf(sequence, start, start + this.#blockTokens)));
    }
    return hashes[block];
  }

  /** What a sequence has in one of its blocks, before position `end`. */
  #contentsAt(sequence: Sequence, block: number, end: number): BlockContents {
    const start = block * this.#blockTokens;
    const parent = block === 0 ? this.#rootHash(sequence) : this.hashAt(sequence, block - 1);
    return { parent, contents: contentsOf(sequence, start, Math.min(end, start + this.#blockTokens)) };
  }

  /** What a sequence's blocks depend on besides their tokens, and its key: a hit would tell one key of another's prompt. */
  #rootHash(sequence: Sequence): BlockHash {
    const { keyId = "", source = [] } = sequence;
    return blockHash(keyId, [this.#isLong(sequence) ? "long RoPE" : "", ...source]);
  }

  #isLong({ tokens }: Sequence): boolean {
    return tokens.length > this.#shortRopeTokens;
  }

  /** Allocates in every group or in none, so that a sequence that must wait evicts nothing. */
  #allocate(sequence: Sequence, allocations: Allocation[], computed: number): boolean {
    const pools = this.groups.map(({ pool }) => pool);
    if (!allocations.every(({ shared, count }, index) => pools[index].canAllocate(shared, count))) return false;
    const tables = allocations.map(({ shared, count, copyOf }, index) => {
      const table = pools[index].allocate(shared, count);
      if (copyOf !== undefined) this.#copyBlock?.(copyOf, table[shared.length], index);
      return table;
    });
    this.#tables.set(sequence, tables);
    sequence.computed = computed;
    return true;
  }

  /** The longest prefix that every group can resume after. A hit need not imply a shorter one, hence the retry. */
  #cachedPrefix(hashes: BlockHash[]): BlockHash[] {
    const length = Math.min(...this.groups.map((group) => group.cachedPrefix(hashes)));
    return length === hashes.length ? hashes : this.#cachedPrefix(hashes.slice(0, length));
  }

  #reusableHashes(sequence: Sequence): BlockHash[] {
    const length = sequence.skipPrefixCache ? 0 : Math.floor(sequence.reusableTokens / this.#blockTokens);
    return Array.from({ length }, (_, block) => this.hashAt(sequence, block));
  }

  /** What a sequence could reuse of the block after its cached ones. A full block is found by its hash. */
  #reusablePart(sequence: Sequence, block: number): BlockContents | undefined {
    if (!this.#reusesPartial || sequence.skipPrefixCache) return undefined;
    return this.#contentsAt(sequence, block, Math.min(sequence.reusableTokens, (block + 1) * this.#blockTokens - 1));
  }

  /** A block that nobody holds, and all of whose tokens match, is taken over: appending to it loses nothing. */
  #partialHit(sequence: Sequence, block: number): PartialHit {
    const miss = { tokens: 0, sources: [] };
    const wanted = this.#reusablePart(sequence, block);
    const matches = wanted ? this.groups.flatMap(({ pool }) => pool.longestMatch(wanted) ?? []) : [];
    if (matches.length < this.groups.length) return miss;
    const tokens = Math.min(...matches.map((match) => match.tokens));
    const sources = matches.map(({ block, length }, index) => ({
      block,
      isTakenOver: length === tokens && this.groups[index].pool.isEvictable(block),
    }));
    return this.#repaysCopy(tokens) || sources.every(({ isTakenOver }) => isTakenOver) ? { tokens, sources } : miss;
  }

  /** Shorter prompts are prefilled first, so part of a block is not worth the wait for a much longer one. */
  #awaitsPartial(sequence: Sequence, block: number, others: Sequence[]): boolean {
    const start = block * this.#blockTokens;
    const maxPending = sequence.tokens.length - start + this.#blockTokens;
    const prefilling = others.filter(
      ({ tokens, computed }) => tokens.length > Math.max(start, computed + 1) && tokens.length - computed <= maxPending,
    );
    const wanted = prefilling.length > 0 && this.#reusablePart(sequence, block);
    if (!wanted) return false;
    const cached = this.#partialHit(sequence, block).tokens;
    return prefilling.some((other) => {
      const { parent, contents } = this.#contentsAt(other, block, other.tokens.length);
      const shared = parent === wanted.parent ? commonLength(wanted.contents, contents) : 0;
      return other.computed < start + shared && this.#repaysCopy(shared - cached);
    });
  }

  #repaysCopy(tokens: number): boolean {
    return tokens >= MIN_COPIED_SHARE * this.#blockTokens;
  }
}

/** Every image has the same placeholder tokens, so each of those also names the embeddings that replace it. */
function contentsOf({ tokens, placeholders }: Sequence, start: number, end: number): Content[] {
  const images = placeholdersWithin(placeholders, start, end);
  return tokens.slice(start, end).map((token, index) => {
    const [image] = placeholdersWithin(images, start + index, start + index + 1);
    return image ? `${token}:${image.embeddings.key}@${image.start}` : token;
  });
}
