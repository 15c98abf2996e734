import { readSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import pMap from "p-map";
import { unlessLost } from "../../core/errors.ts";
import type { Status } from "../../core/job.ts";
import type { ModelFiles } from "../../core/model-source.ts";
import { progressReporter } from "../../core/progress.ts";
import type { ByteRange } from "../../core/repository.ts";
import { isGguf } from "../../formats/gguf.ts";
import { publish } from "../../system/atomic.ts";
import { combineCrc32, type SummedRange } from "../../system/checksum.ts";
import { SingleFlight } from "../../system/single-flight.ts";
import { Gone } from "../blobs/blob-store.ts";
import { explainFault } from "../blobs/faults.ts";
import { TEMP_FOLDER } from "../blobs/folder.ts";
import { splitRange } from "../blobs/read-ahead.ts";
import { checksumOf } from "../checksums.ts";
import { digesterOf } from "../digest.ts";
import { digestOfFile, verifyingReporter } from "../file-digest.ts";
import type { StoredFile } from "../manifest.ts";
import { TRANSFER_SIZES } from "../steps/context.ts";
import { totalBytes } from "../steps/plan.ts";
import { blobKey, damagedBlob, type Store } from "../store.ts";
import { RangeCopier } from "./range-copier.ts";
import { VerifiedFiles } from "./verified-files.ts";

/** One connection to a bucket is slow, so many are used. */
const CONNECTIONS = 32;
const FILES_AT_ONCE = 8;
/** Small enough to stay in the CPU's cache, which halves the cost of reading a file back. */
const HASH_BUFFER_BYTES = 256 * 1024;

/** Fetches a file's damaged blob into the store again, or throws. */
export type Repair = (file: StoredFile, onStatus: (status: Status) => void) => Promise<void>;

/** The paths that the files have, or will have, in a folder store. */
export function locate({ blobs }: Store, files: StoredFile[]): ModelFiles {
  return new Map(files.map(({ path, digest }) => [path, join(blobs.location, blobKey(digest))]));
}

/** Puts a model's files on this machine: a folder store's are used in place, and a bucket's are copied to the cache. */
export class LocalCopies {
  /** The folder store that has the local files: the store itself if it is a folder, and else the cache. */
  readonly folder: Store;
  readonly #store: Store;
  readonly #connections = pLimit(CONNECTIONS);
  readonly #verified: VerifiedFiles;
  readonly #copies = new SingleFlight<void>();

  constructor(store: Store, cache: Store) {
    this.#store = store;
    this.#verified = new VerifiedFiles(cache);
    this.folder = store.blobs.isLocal ? store : cache;
  }

  /** Fetches the files that are not on this machine yet. */
  async fetch(model: string, files: StoredFile[], onStatus: (status: Status) => void, repair?: Repair): Promise<void> {
    await this.#replace(model, await this.folder.lacking(files), onStatus, repair);
  }

  /** Like `fetch`, but also hashes the files that are present, and replaces those that are damaged. */
  async verify(model: string, files: StoredFile[], onStatus: (status: Status) => void, repair: Repair): Promise<void> {
    const toReplace = await this.folder.lacking(files);
    const present = files.filter((file) => !toReplace.includes(file));
    const onBytes = verifyingReporter(model, totalBytes(present), onStatus);
    const { blobs } = this.folder;
    for (const file of present) {
      const path = join(blobs.location, blobKey(file.digest));
      const matches = async () => (await digestOfFile(path, file, onBytes).catch(unlessLost)) === file.digest;
      const checking = isGguf(file.path) ? this.#verified.isIntact(path, matches) : matches();
      if (!(await checking.catch((error: unknown) => explainFault(blobs, error)))) toReplace.push(file);
    }
    await this.#replace(model, toReplace, onStatus, repair);
  }

  async #replace(model: string, files: StoredFile[], onStatus: (status: Status) => void, repair?: Repair) {
    if (this.folder === this.#store) {
      for (const file of files) await repair?.(file, onStatus);
      return;
    }
    const report = progressReporter({ model, phase: "fetching" }, totalBytes(files), onStatus);
    const copier = new RangeCopier(this.#store.blobs, this.#connections, totalBytes(files), report);
    const copyOrRepair = async (file: StoredFile) => {
      if (await this.#copy(file, copier)) return;
      await repair?.(file, onStatus);
      if (!(repair && (await this.#copy(file, copier)))) throw damagedBlob(model, file);
    };
    const copy = (file: StoredFile) => this.#copies.run(file.digest, onStatus, () => copyOrRepair(file));
    await pMap(files, copy, { concurrency: FILES_AT_ONCE }).finally(() => copier.close());
    report(totalBytes(files));
  }

  /** Returns false if the bucket's blob is lost or damaged. The copy is not flushed: each process verifies it. */
  async #copy(file: StoredFile, copier: RangeCopier): Promise<boolean> {
    const { blobs } = this.folder;
    const key = blobKey(file.digest);
    try {
      await publish(join(blobs.location, TEMP_FOLDER), async (temp) => {
        const target = await open(temp, "w+");
        const copied = copier.copy({ key, start: 0, end: file.sizeBytes }, temp);
        if (!(await this.#isIntact(file, target, copied).finally(() => target.close()))) throw new Gone(key);
        return join(blobs.location, key);
      });
      if (isGguf(file.path)) await this.#verified.trust(join(blobs.location, key));
      return true;
    } catch (error) {
      return error instanceof Gone ? false : explainFault(blobs, error);
    }
  }

  /** A matching CRC-32 is enough to accept a copy. If it is absent or differs, the digest decides. */
  async #isIntact(file: StoredFile, target: FileHandle, copied: AsyncIterable<SummedRange>): Promise<boolean> {
    const checksum =
      file.sizeBytes > TRANSFER_SIZES.smallBytes ? await checksumOf(this.#store, file.digest) : undefined;
    if (checksum === undefined) return matchesDigest(file, target, copied);
    const ranges = await pMap(copied, (range) => range, { concurrency: 1 });
    return combineCrc32(ranges) === checksum || matchesDigest(file, target, ranges);
  }
}

/** Hashes each range just after it is written, while it is still in the page cache. */
async function matchesDigest(
  file: StoredFile,
  target: FileHandle,
  copied: AsyncIterable<ByteRange> | ByteRange[],
): Promise<boolean> {
  const digester = digesterOf(file);
  const buffer = Buffer.allocUnsafe(Math.min(file.sizeBytes, HASH_BUFFER_BYTES));
  for await (const range of copied) {
    for (const { start, end } of splitRange(range, buffer.length)) {
      digester.update(buffer.subarray(0, readSync(target.fd, buffer, 0, end - start, start)));
      await setImmediate();
    }
  }
  return digester.finish() === file.digest;
}
