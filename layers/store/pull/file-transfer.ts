import { crc32 } from "node:zlib";
import pLimit from "p-limit";
import { readInto } from "../blobs/read-ahead.ts";
import { digesterOf } from "../digest.ts";
import type { HubFile } from "../hub/contents.ts";
import type { Download } from "../hub/download.ts";
import type { StoreContext } from "../steps/context.ts";
import { listParts, type Part, type StagedFile } from "../steps/staging.ts";
import { checkStaged, hashVersions, type Verified } from "../steps/verify.ts";

/** Each connection holds a part in memory, from its download until its turn to be hashed. */
const CONNECTIONS = 16;

/** A shard's first part has its header, which a compiler needs before any tensor, so it does not wait for its turn. */
const FIRST_PART_CONNECTIONS = 2;

export interface Transfer {
  file: HubFile;
  staged: StagedFile;
  download: Pick<Download, "readInto">;
  signal: AbortSignal;
  onProgress(part: Part, doneBytes: number): void;
}

/**
 * The steps `copyRange` and `verify` in one pass, for a process that downloads a whole file itself. It hashes the parts
 * on their way to the store, which saves reading them back: out of a bucket, that costs time and money.
 */
export class FileTransfer {
  readonly #context: StoreContext;
  /** First in, first out, so the part that is next to be hashed always has a buffer. */
  readonly #queue = pLimit(CONNECTIONS);
  readonly #firstParts = pLimit(FIRST_PART_CONNECTIONS);
  readonly #spare: Buffer[] = [];

  constructor(context: StoreContext) {
    this.#context = context;
  }

  /** The parts of an enormous file are larger than `partBytes`, and would take too much memory. */
  fitsInMemory({ parts: [{ start, end }] }: StagedFile): boolean {
    return end - start <= this.#context.sizes.partBytes;
  }

  async run({ file, staged, download, signal, onProgress }: Transfer): Promise<Verified> {
    const { store } = this.#context;
    const versions = (await listParts(store, staged)).map((entry) => entry?.version);
    const digester = digesterOf(file);
    let checksum = 0;
    const failure = new AbortController();

    const copyPart = async (part: Part, index: number, buffer: Buffer, earlierParts: Promise<void>) => {
      for (const reason of [signal, failure.signal]) reason.throwIfAborted();
      const bytes = buffer.subarray(0, part.end - part.start);
      if (versions[index] === undefined) {
        await download.readInto(bytes, part.start, (doneBytes) => onProgress(part, doneBytes));
        versions[index] = await store.blobs.write(part.key, bytes, bytes.length);
      } else {
        await readInto(bytes, store.blobs, part.key, 0);
        onProgress(part, bytes.length);
      }
      await earlierParts;
      digester.update(bytes);
      checksum = crc32(bytes, checksum);
    };
    let hashed = Promise.resolve();
    const settled: Promise<void>[] = [];
    for (const [index, part] of staged.parts.entries()) {
      const earlierParts = hashed;
      hashed = this.#withBuffer(part, (buffer) => copyPart(part, index, buffer, earlierParts));
      settled.push(hashed.catch((error: unknown) => failure.abort(error)));
    }
    // No part is still being written when this fails, so the caller can remove them all.
    await Promise.all(settled);
    await hashed;
    return checkStaged(store, file, staged, { seal: hashVersions(versions), digest: digester.finish(), checksum });
  }

  #withBuffer({ start, end }: Part, use: (buffer: Buffer) => Promise<void>): Promise<void> {
    const skipsQueue = start === 0 && this.#queue.pendingCount > 0;
    return (skipsQueue ? this.#firstParts : this.#queue)(async () => {
      const sizeBytes = Math.max(end - start, this.#context.sizes.partBytes);
      const spare = this.#spare.pop();
      const buffer = spare?.length === sizeBytes ? spare : Buffer.allocUnsafeSlow(sizeBytes);
      try {
        await use(buffer);
      } finally {
        if (this.#queue.pendingCount > 0 && !skipsQueue) this.#spare.push(buffer);
      }
    });
  }
}
