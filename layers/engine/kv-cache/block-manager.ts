import { hash } from "node:crypto";
import { type BlockContents, type Content, type PartialMatch, SiblingIndex } from "./sibling-index.ts";

/** Identifies a full block by its tokens and by all the tokens before them. */
export type BlockHash = string;

export function blockHash(previous: BlockHash, contents: Content[]): BlockHash {
  return hash("sha256", `${previous}/${contents}`, "base64");
}

/** A pool of KV cache blocks. Each is in use by one or more sequences, or evictable in the prefix cache, or free. */
export class BlockManager {
  readonly capacity: number;
  readonly #refCounts: number[];
  /** A stack, so that memory that has been touched is used again before more is. */
  readonly #free: number[];
  /** Least recently released first. */
  readonly #evictable = new Set<number>();
  /** The evictable blocks that are evicted first, whenever they are the majority. */
  readonly #lowPriority = new Set<number>();
  readonly #blockByHash = new Map<BlockHash, number>();
  readonly #hashByBlock = new Map<number, BlockHash>();
  readonly #siblings = new SiblingIndex();

  constructor(capacity: number) {
    this.capacity = capacity;
    this.#refCounts = new Array(capacity).fill(0);
    this.#free = Array.from({ length: capacity }, (_, index) => capacity - 1 - index);
  }

  get available(): number {
    return this.#free.length + this.#evictable.size;
  }

  lookUp(hash: BlockHash): number | undefined {
    return this.#blockByHash.get(hash);
  }

  longestMatch(wanted: BlockContents): PartialMatch | undefined {
    return this.#siblings.longestMatch(wanted);
  }

  isEvictable(block: number): boolean {
    return this.#evictable.has(block);
  }

  canAllocate(shared: number[], count: number): boolean {
    return shared.filter((block) => this.#evictable.has(block)).length + count <= this.available;
  }

  /** Takes the `shared` blocks and `count` new ones. Ask `canAllocate` first. */
  allocate(shared: number[], count: number): number[] {
    for (const block of shared) this.#claim(block);
    const blocks = [...shared, ...Array.from({ length: count }, () => this.#free.pop() ?? this.#evict())];
    for (const block of blocks) this.#refCounts[block]++;
    return blocks;
  }

  /** Adds a block to the prefix cache. It must be full, and so never be written again. */
  cache(block: number, hash: BlockHash): void {
    if (this.#blockByHash.has(hash)) return;
    this.#blockByHash.set(hash, block);
    this.#hashByBlock.set(block, hash);
  }

  /** Lets `longestMatch` find what a block holds so far. Its holder may append to that, but never overwrite it. */
  index(block: number, contents: BlockContents): void {
    const dropped = this.#siblings.set(block, contents);
    if (dropped === undefined || !this.#evictable.has(dropped) || this.#hashByBlock.has(dropped)) return;
    this.#claim(dropped);
    this.#free.push(dropped);
  }

  /**
   * The end of a sequence is released first, so it is evicted before the start that it depends on.
   * Nearly every request leaves a partial block. Those have low priority, so that they leave long prompts cached.
   */
  release(blocks: number[], { keepCached = true, keepPartial = true, lowPriority = false } = {}): void {
    for (const block of blocks.toReversed()) {
      if (--this.#refCounts[block] > 0) continue;
      const isFull = this.#hashByBlock.has(block);
      if (keepCached && (isFull || (keepPartial && this.#siblings.isUnique(block)))) this.#evictable.add(block);
      else this.#free.push(this.#uncache(block));
      if ((lowPriority || !isFull) && this.#evictable.has(block)) this.#lowPriority.add(block);
    }
  }

  /** Empties the prefix cache. */
  evictAll(): void {
    while (this.#evictable.size > 0) this.#free.push(this.#evict());
  }

  #evict(): number {
    const [block] = 2 * this.#lowPriority.size > this.#evictable.size ? this.#lowPriority : this.#evictable;
    this.#claim(block);
    return this.#uncache(block);
  }

  #claim(block: number): void {
    this.#evictable.delete(block);
    this.#lowPriority.delete(block);
  }

  #uncache(block: number): number {
    this.#blockByHash.delete(this.#hashByBlock.get(block) ?? "");
    this.#hashByBlock.delete(block);
    this.#siblings.delete(block);
    return block;
  }
}
