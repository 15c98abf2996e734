// Byte-pair encoding: a word starts as its characters, and the best-ranked pair is merged until no merge applies.

import * as z from "zod";
import { quote } from "../../../core/errors.ts";
import { damaged } from "../../../formats/model-files.ts";
import { MinHeap } from "./min-heap.ts";
import { PairMap } from "./pair-map.ts";
import { byteFallback, type Model, Vocabulary } from "./vocabulary.ts";

/** Two pieces, which older files write with a space between them. */
type Merge = string | [string, string];

const isMerge = (merge: unknown) => typeof merge === "string" || (Array.isArray(merge) && merge.length === 2);
const affix = z
  .string()
  .nullish()
  .transform((text) => text ?? "");

const Options = z.object({
  type: z.literal("BPE"),
  vocab: Vocabulary,
  merges: z.custom<Merge[]>((merges) => Array.isArray(merges) && merges.every(isMerge), "expected pairs of pieces"),
  unk_token: z.string().nullish(),
  continuing_subword_prefix: affix,
  end_of_word_suffix: affix,
  fuse_unk: z.boolean().nullish(),
  byte_fallback: z.boolean().nullish(),
  /** Whether a word that the vocabulary has is taken whole, without merging. */
  ignore_merges: z.boolean().nullish(),
});
type Options = z.infer<typeof Options>;

export const Bpe = Options.transform(({ merges, ...options }) => bpeModel(options, new Merges({ merges, ...options })));

/** The options are kept for as long as the model, so they lack the list of merges, which takes tens of megabytes. */
function bpeModel(options: Omit<Options, "merges">, merges: Merges): Model {
  const { vocab: vocabulary, unk_token, ignore_merges } = options;
  const unknownId = unk_token ? vocabulary.ids.get(unk_token) : undefined;
  const encode = (word: string) => {
    const whole = ignore_merges ? vocabulary.ids.get(word) : undefined;
    return whole === undefined ? merges.apply(symbolsOf(word, options, unknownId)) : [whole];
  };
  return { vocabulary, unknownId, encode };
}

/** The ids of a word's characters. */
function symbolsOf(word: string, options: Omit<Options, "merges">, unknownId: number | undefined): number[] {
  const { vocab, continuing_subword_prefix: prefix, end_of_word_suffix: suffix, byte_fallback, fuse_unk } = options;
  const symbols: number[] = [];
  let end = 0;
  let followsUnknown = false;
  for (const character of word) {
    const isFirst = end === 0;
    end += character.length;
    const piece = (isFirst ? "" : prefix) + character + (end === word.length ? suffix : "");
    const id = vocab.ids.get(piece);
    const bytes = id === undefined && byte_fallback ? byteFallback(vocab, piece) : undefined;
    if (id !== undefined) symbols.push(id);
    else if (bytes) symbols.push(...bytes);
    else if (unknownId !== undefined && !(fuse_unk && followsUnknown)) symbols.push(unknownId);
    followsUnknown = id === undefined && !bytes;
  }
  return symbols;
}

/** Replaces a symbol that was merged into the one before it. */
const MERGED = -1;

class Merges {
  readonly #vocabulary: Vocabulary;
  readonly #prefixLength: number;
  readonly #ranks: PairMap;
  /** The id that each merge makes, by its rank. Each is found when first needed, which shortens a load. */
  readonly #results: (number | undefined)[];

  constructor({ vocab, merges, continuing_subword_prefix }: Options) {
    this.#vocabulary = vocab;
    this.#prefixLength = continuing_subword_prefix.length;
    this.#ranks = new PairMap(merges.length);
    this.#results = new Array(merges.length);
    merges.forEach((merge, rank) => {
      const [left, right = ""] = typeof merge === "string" ? merge.split(" ") : merge;
      this.#ranks.set(this.#idOf(left), this.#idOf(right), rank);
    });
  }

  /** The symbols are a linked list and the pairs wait in a heap, so that n symbols take n log n steps. */
  apply(symbols: number[]): number[] {
    const count = symbols.length;
    const previous = symbols.map((_, position) => position - 1);
    const next = symbols.map((_, position) => position + 1);
    const rankAt = (position: number) =>
      position < 0 || next[position] === count
        ? undefined
        : this.#ranks.get(symbols[position], symbols[next[position]]);

    // A pair is packed into one number, which orders by rank and then by position.
    const pairs = new MinHeap();
    const enqueue = (position: number) => {
      const rank = rankAt(position);
      if (rank !== undefined) pairs.push(rank * count + position);
    };
    for (let position = 0; position < count; position++) enqueue(position);

    for (let pair = pairs.pop(); pair !== undefined; pair = pairs.pop()) {
      const rank = Math.floor(pair / count);
      const position = pair - rank * count;
      // An earlier merge may have taken either symbol.
      if (rankAt(position) !== rank) continue;
      this.#results[rank] ??= this.#join(symbols[position], symbols[next[position]]);
      symbols[position] = this.#results[rank];
      symbols[next[position]] = MERGED;
      next[position] = next[next[position]];
      if (next[position] < count) previous[next[position]] = position;
      enqueue(previous[position]);
      enqueue(position);
    }
    return symbols.filter((symbol) => symbol !== MERGED);
  }

  #join(left: number, right: number): number {
    const { pieces } = this.#vocabulary;
    return this.#idOf(pieces[left] + pieces[right].slice(this.#prefixLength));
  }

  #idOf(piece: string): number {
    const id = this.#vocabulary.ids.get(piece);
    if (id === undefined) throw damaged("tokenizer.json", `has a merge for ${quote(piece)}, which its vocab lacks`);
    return id;
  }
}
