// Runs the pipeline of a tokenizer.json. @huggingface/tokenizers has the same components, but most of them differ from
// transformers' on some text, and its models take seconds over a long word.

import * as z from "zod";
import { messageOf, PilotlightError } from "../../core/errors.ts";
import type { ModelFiles } from "../../core/model-source.ts";
import { firstProblem } from "../../core/validation.ts";
import { damaged } from "../../formats/model-files.ts";
import { TokenizerModel } from "./models/tokenizer-model.ts";
import { AddedToken, addedTokenSplitter, type Section } from "./pipeline/added-tokens.ts";
import { fromByteLevel } from "./pipeline/byte-level.ts";
import { type Decoder, decoderOf } from "./pipeline/library.ts";
import { Normalizer } from "./pipeline/normalizers.ts";
import { bertPair, type PairTemplate, PostProcessor } from "./pipeline/post-processors.ts";
import { PreTokenizer } from "./pipeline/pre-tokenizers.ts";
import { readTokenizerFile, type TokenizerFile, withSpecialToken } from "./tokenizer-file.ts";

const Pipeline = z.object({
  added_tokens: z.array(AddedToken),
  normalizer: Normalizer.nullish().transform((step) => refusingOverflow(step ?? ((text: string) => text))),
  pre_tokenizer: PreTokenizer.nullish().transform((step): PreTokenizer => refusingOverflow(step ?? ((text) => [text]))),
  model: TokenizerModel,
  post_processor: PostProcessor.nullish(),
});

export class Tokenizer {
  /** The special tokens that the model expects before a text, such as BOS. */
  readonly prefixTokens: number[];
  readonly pairTemplate: PairTemplate;
  /** The tokens that are matched in a text before it is split into words. */
  readonly added: AddedToken[];
  readonly #pipeline: z.infer<typeof Pipeline>;
  readonly #addedById: Map<number, AddedToken>;
  readonly #addedIds: Map<string, number>;
  readonly #splitRaw: (text: string) => Section[];
  readonly #splitNormalized: (text: string) => Section[];
  readonly #decode: Decoder;
  readonly #byteLevel: boolean;

  private constructor(file: TokenizerFile) {
    const { data, error } = Pipeline.safeParse(file);
    if (error) throw new Error(firstProblem(error).description);
    const { added_tokens: added, normalizer, post_processor } = data;
    this.#pipeline = data;
    this.prefixTokens = post_processor?.prefix ?? [];
    this.pairTemplate = post_processor?.pair ?? bertPair(post_processor ?? undefined);
    this.#addedById = new Map(added.map((token) => [token.id, token]));
    this.#addedIds = new Map(added.map(({ content, id }) => [content, id]));
    this.added = [...this.#addedById.values()];

    const normalizedTokens = added.filter(({ normalized }) => normalized);
    this.#splitRaw = addedTokenSplitter(added.filter(({ normalized }) => !normalized));
    this.#splitNormalized = addedTokenSplitter(normalizedTokens, normalizer);
    this.#decode = decoderOf(file.decoder);
    this.#byteLevel = (file.decoder?.decoders ?? [file.decoder]).some((decoder) => decoder?.type === "ByteLevel");
  }

  /** Any of `specialTokens` that the tokenizer lacks is added, with an id after its own. */
  static async load(files: ModelFiles, specialTokens: string[] = []): Promise<Tokenizer> {
    const file = await readTokenizerFile(files);
    try {
      return new Tokenizer(specialTokens.reduce(withSpecialToken, file));
    } catch (error) {
      if (error instanceof PilotlightError) throw error;
      throw damaged("tokenizer.json", `cannot be used (${messageOf(error)})`);
    }
  }

  /** `addSpecialTokens` adds the post-processor's tokens, such as BOS. A chat template writes its own. */
  encode(text: string, { addSpecialTokens }: { addSpecialTokens: boolean }): number[] {
    const ids: number[] = [];
    // JSON can carry half of a surrogate pair, which is read as U+FFFD.
    for (const [outer, raw] of this.#splitRaw(text.toWellFormed()).entries()) {
      const sections = typeof raw === "number" ? [raw] : this.#splitNormalized(this.#pipeline.normalizer(raw));
      for (const [inner, section] of sections.entries()) {
        if (typeof section === "number") ids.push(section);
        else this.#encodeWords(this.#pipeline.pre_tokenizer(section, outer === 0 && inner === 0), ids);
      }
    }
    return addSpecialTokens ? this.prefixTokens.concat(ids, this.#pipeline.post_processor?.suffix ?? []) : ids;
  }

  /**
   * Encodes any special token in the text, and any that `isReserved`, as ordinary characters. SentencePiece adds a
   * prefix space to a text that is `atStart`. Some tokenizers add one to every text, which `noPrefixSpace` undoes.
   */
  encodeLiterally(text: string, isReserved: (token: number) => boolean, options: LiteralOptions = {}): number[] {
    const { encode, unknownId, vocabulary } = this.#pipeline.model;
    const normalized = this.#pipeline.normalizer(text.toWellFormed());
    const words = normalized === "" ? [] : this.#pipeline.pre_tokenizer(normalized, options.atStart ?? false);
    if (options.noPrefixSpace && indentOf(words.join("")) > indentOf(text)) words[0] = words[0].slice(1);
    // The model's vocabulary can hold such a token too. The unknown token stays allowed for text that has no pieces.
    const unknownIsTyped = unknownId !== undefined && text.includes(vocabulary.pieces[unknownId]);
    const isForbidden = (token: number) =>
      (this.isSpecial(token) || isReserved(token)) && (token !== unknownId || unknownIsTyped);
    const spellOut = (token: number) => [...vocabulary.pieces[token]].flatMap((character) => encode(character));
    return words.flatMap((word) => encode(word)).flatMap((token) => (isForbidden(token) ? spellOut(token) : token));
  }

  /** The id of each piece of the tokenizer's model. That need not hold the added tokens. */
  get vocabulary(): ReadonlyMap<string, number> {
    return this.#pipeline.model.vocabulary.ids;
  }

  idOf(piece: string): number | undefined {
    return this.#addedIds.get(piece) ?? this.#pipeline.model.vocabulary.ids.get(piece);
  }

  isSpecial(token: number): boolean {
    return this.#addedById.get(token)?.special === true;
  }

  /** SentencePiece's decoder strips the prefix space, so a token's bytes can differ at the start of a text. */
  bytesOf(token: number, { atStart = false } = {}): Uint8Array {
    const added = this.#addedById.get(token);
    // A model's vocabulary is often padded past its tokenizer's.
    const piece = added?.content ?? this.#pipeline.model.vocabulary.pieces[token] ?? "";
    // An added token is plain text, however the vocabulary spells its pieces.
    if (piece === "" || added) return Buffer.from(piece);
    if (this.#byteLevel) return fromByteLevel(piece);
    if (/^<0x[\dA-F]{2}>$/.test(piece)) return Buffer.from(piece.slice(3, 5), "hex");

    const alone = this.#decode([piece]);
    return Buffer.from(atStart ? alone : this.#decode([piece, piece]).slice(alone.length));
  }

  #encodeWords(words: string[], ids: number[]): void {
    // One word can have more ids than a call can have arguments, so they are not spread.
    for (const word of words) for (const id of this.#pipeline.model.encode(word)) ids.push(id);
  }
}

export interface LiteralOptions {
  atStart?: boolean;
  noPrefixSpace?: boolean;
}

function indentOf(text: string): number {
  return text.search(/[^ ▁]|$/);
}

/** V8 has room to backtrack over 2^22 characters of one match, and throws a RangeError past that. */
function refusingOverflow<Args extends unknown[], Result>(step: (...args: Args) => Result) {
  return (...args: Args): Result => {
    try {
      return step(...args);
    } catch (cause) {
      if (!(cause instanceof RangeError)) throw cause;
      const message = "The text has a run of over 4 million characters with no break. Shorten it.";
      throw new PilotlightError("invalid_request", message, { cause });
    }
  };
}
