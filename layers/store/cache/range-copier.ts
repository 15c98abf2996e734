import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { crc32 } from "node:zlib";
import type { LimitFunction } from "p-limit";
import { pMapIterable } from "p-map";
import type { ByteRange } from "../../core/repository.ts";
import type { SummedRange } from "../../system/checksum.ts";
import type { BlobStore } from "../blobs/blob-store.ts";
import { RangeDownloader } from "../blobs/range-downloader.ts";
import { type ObjectRange, retryRead, splitRange } from "../blobs/read-ahead.ts";
import { proxyFor } from "../proxy/proxy.ts";

const MIB = 1024 * 1024;
/** Each range costs a connection, and restarts from its beginning if that breaks. */
const RANGE_BYTES = { min: 8 * MIB, max: 64 * MIB };
/** A smaller download is done before a `RangeDownloader`'s thread could start. */
const MIN_THREADED_BYTES = 16 * MIB;
/** A socket's chunks are small, so those that arrive during one write are batched into the next. */
const WRITE_BUFFER_BYTES = MIB;

/** Copies objects of a bucket, `totalBytes` in all, into files, in byte ranges spread evenly over the connections. */
export class RangeCopier {
  readonly #blobs: BlobStore;
  readonly #connections: LimitFunction;
  readonly #rangeBytes: number;
  readonly #downloader: RangeDownloader | undefined;
  readonly #onProgress: (doneBytes: number) => void;
  #doneBytes = 0;

  constructor(
    blobs: BlobStore,
    connections: LimitFunction,
    totalBytes: number,
    onProgress: (doneBytes: number) => void,
  ) {
    const share = Math.ceil(totalBytes / connections.concurrency / MIB) * MIB;
    this.#blobs = blobs;
    this.#connections = connections;
    this.#rangeBytes = Math.min(Math.max(share, RANGE_BYTES.min), RANGE_BYTES.max);
    this.#downloader = blobs.presignedUrl && totalBytes > MIN_THREADED_BYTES ? new RangeDownloader() : undefined;
    this.#onProgress = onProgress;
  }

  /** Writes the ranges to the file at `path` as they arrive, and yields them in order. */
  copy({ key, ...whole }: ObjectRange, path: string): AsyncIterable<SummedRange> {
    const copyRange = async (range: ByteRange) => {
      // A retry starts its range over, so progress can go back.
      let counted = 0;
      const onProgress = (doneBytes: number) => {
        this.#doneBytes += doneBytes - counted;
        counted = doneBytes;
        this.#onProgress(this.#doneBytes);
      };
      const crc32 = await retryRead(() => this.#attempt({ key, ...range }, path, onProgress));
      onProgress(range.end - range.start);
      return { ...range, crc32 };
    };
    const options = { concurrency: this.#connections.concurrency, backpressure: Infinity };
    return pMapIterable(splitRange(whole, this.#rangeBytes), (range) => this.#connections(copyRange, range), options);
  }

  async close(): Promise<void> {
    await this.#downloader?.close();
  }

  /** Returns the range's CRC-32. */
  async #attempt({ key, ...range }: ObjectRange, path: string, onProgress: (bytes: number) => void): Promise<number> {
    const url = this.#downloader && (await this.#blobs.presignedUrl?.(key));
    // The downloader reads its own socket, so behind a proxy the range is left to the bucket's SDK.
    const isDirect = url && !proxyFor(new URL(url));
    const downloaded = isDirect ? await this.#downloader?.download({ url, path, ...range }, onProgress) : undefined;
    if (downloaded !== undefined) return downloaded;

    const file = createWriteStream(path, { flags: "r+", start: range.start, highWaterMark: WRITE_BUFFER_BYTES });
    let sum = 0;
    async function* summing(chunks: AsyncIterable<Uint8Array>) {
      for await (const chunk of chunks) {
        sum = crc32(chunk, sum);
        onProgress(file.bytesWritten);
        yield chunk;
      }
    }
    await pipeline(this.#blobs.read(key, range), summing, file);
    return sum;
  }
}
