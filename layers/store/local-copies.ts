import { createWriteStream, readSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import pMap, { pMapIterable } from "p-map";
import { publish } from "../core/atomic.ts";
import { PilotlightError, quote } from "../core/errors.ts";
import type { Status } from "../core/job.ts";
import type { ModelFiles } from "../core/model-file.ts";
import { progressReporter } from "../core/progress.ts";
import type { ByteRange } from "../core/repository.ts";
import { SharedWork } from "../core/shared-work.ts";
import { Gone } from "./blobs/blob-store.ts";
import { explainFault } from "./blobs/faults.ts";
import { WRITING_FOLDER } from "./blobs/folder.ts";
import { patiently, split } from "./blobs/read-ahead.ts";
import { Receiver } from "./blobs/receiver.ts";
import { type Digest, digesterOf } from "./digest.ts";
import type { StoredFile } from "./manifest.ts";
import { totalBytes } from "./steps/plan.ts";
import { blobKey, type Store } from "./store.ts";

/** One connection to a bucket is slow, and many are not. */
const READERS = 32;
const RANGE_BYTES = 16 * 1024 * 1024;
const FILES_AT_ONCE = 8;
/** A connection's chunks are small, and those that come during one write go together in the next. */
const WRITE_BUFFER_BYTES = 1024 * 1024;
/** Small enough to stay in the processor's cache, which halves the cost of reading it back. */
const HASH_BUFFER_BYTES = 256 * 1024;

/** Where the files are, or will be, in a store that is a folder. */
export function locate({ blobs }: Store, files: StoredFile[]): ModelFiles {
  return new Map(files.map(({ path, digest }) => [path, join(blobs.location, blobKey(digest))]));
}

/** Gives a model's files paths on this machine: where they lie in a folder store, or as copies from a bucket. */
export class LocalCopies {
  /** A folder, with the store's own layout. For a folder store it is that store. */
  readonly folder: Store;
  readonly #store: Store;
  readonly #reader = pLimit(READERS);
  readonly #copies = new SharedWork<void>();

  constructor(store: Store, cache: Store) {
    this.#store = store;
    this.folder = store.blobs.isLocal ? store : cache;
  }

  async fetch(model: string, files: StoredFile[], onStatus: (status: Status) => void): Promise<void> {
    const lacking = await this.folder.lacking(files);
    const report = progressReporter({ model, phase: "fetching" }, totalBytes(lacking), onStatus);
    let doneBytes = 0;
    const onBytes = (count: number) => {
      doneBytes += count;
      report(doneBytes);
    };
    const worthThread = this.#store.blobs.link && totalBytes(lacking) > RANGE_BYTES;
    const receiver = worthThread ? new Receiver() : undefined;
    const copy = (file: StoredFile) =>
      this.#copies.run(file.digest, onStatus, () => this.#copy(model, file, onBytes, receiver));
    await pMap(lacking, copy, { concurrency: FILES_AT_ONCE }).finally(() => receiver?.close());
    report(totalBytes(lacking));
  }

  /** The copy is not flushed to disk. One that a power cut leaves short is fetched again. */
  async #copy(model: string, file: StoredFile, onBytes: (count: number) => void, receiver?: Receiver): Promise<void> {
    const { blobs } = this.folder;
    const key = blobKey(file.digest);
    await publish(join(blobs.location, WRITING_FOLDER), async (draft) => {
      const target = await open(draft, "w+");
      const copied = this.#ranges(file, draft, receiver);
      const digest = await digestAsCopied(file, target, copied, onBytes).finally(() => target.close());
      if (digest !== file.digest) throw new Gone(key);
      return join(blobs.location, key);
    }).catch((cause: unknown) => {
      if (!(cause instanceof Gone)) explainFault(blobs, cause);
      const message = `The store's copy of ${quote(file.path)} is damaged. Run: pilotlight pull --force ${model}`;
      throw new PilotlightError("store_damaged", message);
    });
  }

  /** Writes a file's ranges to `path` as they come, and gives them in order. */
  #ranges({ digest, sizeBytes }: StoredFile, path: string, receiver?: Receiver): AsyncIterable<ByteRange> {
    const { blobs } = this.#store;
    const key = blobKey(digest);
    const copyRange = async (range: ByteRange) => {
      if (blobs.link && (await receiver?.receive({ link: await blobs.link(key), path, ...range }))) return range;
      const place = createWriteStream(path, { flags: "r+", start: range.start, highWaterMark: WRITE_BUFFER_BYTES });
      await pipeline(blobs.read(key, range), place);
      return range;
    };
    return pMapIterable(
      split({ start: 0, end: sizeBytes }, RANGE_BYTES),
      (range) => this.#reader(() => patiently(() => copyRange(range))),
      { concurrency: READERS, backpressure: Infinity },
    );
  }
}

/** Follows close behind the writing, while the system still has the bytes in memory. */
async function digestAsCopied(
  file: StoredFile,
  target: FileHandle,
  copied: AsyncIterable<ByteRange>,
  onBytes: (count: number) => void,
): Promise<Digest> {
  const digester = digesterOf(file);
  const buffer = Buffer.allocUnsafe(Math.min(file.sizeBytes, HASH_BUFFER_BYTES));
  for await (const range of copied) {
    for (const { start, end } of split(range, buffer.length)) {
      digester.update(buffer.subarray(0, readSync(target.fd, buffer, 0, end - start, start)));
      await setImmediate();
    }
    onBytes(range.end - range.start);
  }
  return digester.finish();
}
