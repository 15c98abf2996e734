import type { ByteRange } from "../../core/repository.ts";

export interface Entry {
  /** Relative to the store, with slashes. */
  key: string;
  sizeBytes: number;
  /** By the store's own clock. */
  modifiedAt: Date;
  /** Changes whenever the bytes do. */
  version: string;
}

/** The object is not there, or no longer in the version that was meant. */
export class Gone extends Error {
  constructor(key: string, options?: ErrorOptions) {
    super(`${key} is gone`, options);
  }
}

/** Named bytes, in a folder or a bucket. Whatever fails or is killed, an object appears whole or not at all. */
export interface BlobStore {
  /** The folder or the URL. */
  readonly location: string;
  /** Whether each object is a file, at its key under `location`. */
  readonly isLocal: boolean;
  stat(key: string): Promise<Entry | undefined>;
  /** Everything under a prefix that ends in a slash, in no promised order. */
  list(prefix: string): AsyncIterable<Entry>;
  /** Throws `Gone`. A range is not empty. */
  read(key: string, range?: ByteRange): AsyncIterable<Uint8Array>;
  /** A URL that lets anyone read the object for a time, where the store can sign one. */
  link?(key: string): Promise<string>;
  /** Gives the new version. A stream must yield exactly `sizeBytes`, or throw. */
  write(key: string, bytes: AsyncIterable<Uint8Array> | Uint8Array, sizeBytes: number): Promise<string>;
  /** Writes unless the key is taken, and tells whether it did. Of many at once, one wins. */
  create(key: string, bytes: Uint8Array): Promise<boolean>;
  /**
   * Makes `key` the concatenation of `parts`, or throws `Gone` if one has changed. All but the last have at least
   * 5 MiB, and every call for one key must mean the same bytes. A bucket moves them itself. Where that takes time,
   * it starts no new part after `deadline` and gives false: the next call goes on from there.
   */
  join(key: string, parts: Entry[], deadline: AbortSignal): Promise<boolean>;
  /** A key that is not there is no error. */
  remove(key: string): Promise<void>;
}
