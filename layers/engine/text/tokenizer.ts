import { Tokenizer as HubTokenizer } from "@huggingface/tokenizers";
import { LRUCache } from "lru-cache";
import { messageOf } from "../../core/errors.ts";
import type { Token } from "../../core/job.ts";
import { damaged, type ModelFiles } from "../../core/model-file.ts";
import { readTokenizerFile, type TokenizerFile, withSpecialToken } from "./tokenizer-file.ts";

export interface AddedToken {
  id: number;
  content: string;
  /** Whether it swallows the blanks on its left, and on its right. */
  lstrip: boolean;
  rstrip: boolean;
}

/** The part of the library that we use. Its own declarations do not resolve under Node's rules. */
interface Library {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  decode(ids: number[]): string;
  token_to_id(token: string): number | undefined;
  id_to_token(id: number): string | undefined;
  get_added_tokens_decoder(): Map<number, AddedToken>;
  normalizer: ((text: string) => string) | null;
  pre_tokenizer: ((text: string, options: { section_index: number }) => string[]) | null;
  model: ((words: string[]) => string[]) & { unk_token_id: number; cache?: WordCache };
}

/** The pieces of words that were seen before. */
interface WordCache {
  get(word: string): string[] | undefined;
  put(word: string, pieces: string[]): void;
}

const CACHED_WORDS = 10_000;

/** Byte-level vocabularies write a printable byte as itself, and the other 68 as the characters from U+0100 on. */
const isPrintable = (byte: number) => (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
const UNPRINTABLE_BYTES = Array.from({ length: 256 }, (_, byte) => byte).filter((byte) => !isPrintable(byte));

export class Tokenizer {
  /** What the model expects before a text, such as a first token. */
  readonly lead: number[];
  /** The tokens that are found in a text before it is split into words. */
  readonly added: AddedToken[];
  readonly #library: Library;
  readonly #byteLevel: boolean;
  /** Whether each added token is special. They are spelt as plain text, whatever the vocabulary does. */
  readonly #added: Map<number, boolean>;

  private constructor(file: TokenizerFile) {
    // Cleaning up would delete spaces that the model wrote.
    this.#library = new HubTokenizer(file, { clean_up_tokenization_spaces: false });
    this.#library.model.cache = wordCache();
    this.#byteLevel = (file.decoder?.decoders ?? [file.decoder]).some((decoder) => decoder?.type === "ByteLevel");
    this.#added = new Map(file.added_tokens.map(({ id, special = false }) => [id, special]));
    this.added = [...this.#library.get_added_tokens_decoder().values()];
    const framed = this.encode("a", { framed: true });
    this.lead = framed.slice(0, Math.max(0, framed.indexOf(this.encode("a", { framed: false })[0])));
  }

  /** `special` are tokens that it must have. Those that it lacks are numbered after its own. */
  static async load(files: ModelFiles, special: string[] = []): Promise<Tokenizer> {
    const file = await readTokenizerFile(files);
    try {
      return new Tokenizer(special.reduce(withSpecialToken, file));
    } catch (error) {
      throw damaged("tokenizer.json", `cannot be used (${messageOf(error)})`);
    }
  }

  /** `framed` adds what the model expects around a text, such as a first token. A chat template writes its own. */
  encode(text: string, { framed }: { framed: boolean }): number[] {
    return this.#library.encode(text, { add_special_tokens: framed }).ids;
  }

  /**
   * Text in which no special token, and none that is `reserved`, is read as one.
   * SentencePiece puts a space before a text that `opens`, and some tokenizers before any that is not `bare`.
   */
  encodeLiterally(text: string, reserved: (token: number) => boolean, { opens = false, bare = false } = {}): number[] {
    const forbidden = (token: number) => this.isSpecial(token) || reserved(token);
    const { normalizer, pre_tokenizer, model } = this.#library;
    if (text === "") return [];
    const normal = normalizer?.(text) ?? text;
    const words = pre_tokenizer?.(normal, { section_index: opens ? 0 : 1 }) ?? [normal];
    if (bare && indentOf(words.join("")) > indentOf(text)) words[0] = words[0].slice(1);
    const idOf = (piece: string) => this.idOf(piece) ?? model.unk_token_id;
    // A vocabulary can hold such a token as a word, too.
    return model(words).flatMap((piece) => (forbidden(idOf(piece)) ? model([...piece]) : [piece]).map(idOf));
  }

  idOf(piece: string): number | undefined {
    return this.#library.token_to_id(piece);
  }

  isSpecial(token: number): boolean {
    return this.#added.get(token) === true;
  }

  /** SentencePiece puts a space before a text and takes it off again, so a token that `opens` one can differ. */
  bytesOf(token: number, { opens = false } = {}): Uint8Array {
    // A model's vocabulary is often padded past its tokenizer's.
    const piece = this.#library.id_to_token(token) ?? "";
    if (piece === "" || this.#added.has(token)) return Buffer.from(piece);
    if (this.#byteLevel) return Uint8Array.from(piece, byteOfCharacter);
    if (/^<0x[\dA-F]{2}>$/.test(piece)) return Buffer.from(piece.slice(3, 5), "hex");

    const alone = this.#library.decode([token]);
    return Buffer.from(opens ? alone : this.#library.decode([token, token]).slice(alone.length));
  }

  describe(token: number, options?: { opens: boolean }): Token {
    const bytes = this.bytesOf(token, options);
    return { text: Buffer.from(bytes).toString(), bytes: [...bytes] };
  }
}

/** The library's own takes a word out of a Map and puts it back at each hit. Once that is full, V8 takes 70 times as long. */
function wordCache(): WordCache {
  const cache = new LRUCache<string, string[]>({ max: CACHED_WORDS });
  return { get: (word) => cache.get(word), put: (word, pieces) => cache.set(word, pieces) };
}

function indentOf(text: string): number {
  return text.search(/[^ ▁]|$/);
}

function byteOfCharacter(character: string): number {
  const code = character.charCodeAt(0);
  return code < 256 ? code : UNPRINTABLE_BYTES[code - 256];
}
