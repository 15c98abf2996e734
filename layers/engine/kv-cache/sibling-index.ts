/** What is computed at a position: a token, or a placeholder with the image whose embedding replaces it. */
export type Content = number | string;

/** What a block holds so far, and the hash of all that comes before it. */
export interface BlockContents {
  parent: string;
  contents: Content[];
}

/** A block whose first `tokens` are wanted ones, of the `length` that it holds. */
export interface PartialMatch {
  block: number;
  tokens: number;
  length: number;
}

/** A lookup compares with no more blocks than this. It is twice a CPU's batch. */
export const MAX_SIBLINGS = 64;

export function commonLength(a: Content[], b: Content[]): number {
  const index = a.findIndex((content, at) => content !== b[at]);
  return index < 0 ? a.length : index;
}

/** Finds a block by its first tokens, among the most recently written of those that follow the same prefix. */
export class SiblingIndex {
  /** For each parent, the least recently written first. */
  readonly #siblings = new Map<string, Map<number, Content[]>>();
  readonly #entries = new Map<number, BlockContents>();

  /** Returns the sibling that was dropped to make room, if any. */
  set(block: number, entry: BlockContents): number | undefined {
    this.delete(block);
    const siblings = this.#siblings.get(entry.parent) ?? new Map<number, Content[]>();
    this.#siblings.set(entry.parent, siblings.set(block, entry.contents));
    this.#entries.set(block, entry);
    if (siblings.size <= MAX_SIBLINGS) return undefined;
    const [oldest] = siblings.keys();
    this.delete(oldest);
    return oldest;
  }

  delete(block: number): void {
    const entry = this.#entries.get(block);
    if (!entry) return;
    this.#entries.delete(block);
    const siblings = this.#siblings.get(entry.parent);
    siblings?.delete(block);
    if (siblings?.size === 0) this.#siblings.delete(entry.parent);
  }

  longestMatch({ parent, contents }: BlockContents, except?: number): PartialMatch | undefined {
    let longest: PartialMatch | undefined;
    for (const [block, held] of this.#siblings.get(parent) ?? []) {
      const tokens = block === except ? 0 : commonLength(contents, held);
      if (tokens > (longest?.tokens ?? 0)) longest = { block, tokens, length: held.length };
    }
    return longest;
  }

  /** Whether a block is indexed, and no sibling holds all that it does. */
  isUnique(block: number): boolean {
    const entry = this.#entries.get(block);
    return entry !== undefined && this.longestMatch(entry, block)?.tokens !== entry.contents.length;
  }
}
