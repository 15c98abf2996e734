import { pMapIterable } from "p-map";
import pRetry from "p-retry";
import { PilotlightError } from "../../core/errors.ts";
import type { ByteRange } from "../../core/repository.ts";
import { type BlobStore, Gone } from "./blob-store.ts";

/** One connection to a bucket is slow, and many are not. Together they hold 64 MiB. */
const READERS = 16;
const PIECE_BYTES = 4 * 1024 * 1024;

export interface Stretch extends ByteRange {
  key: string;
}

export function* split({ start, end }: ByteRange, stepBytes: number): Generator<ByteRange> {
  for (let at = start; at < end; at += stepBytes) yield { start: at, end: Math.min(end, at + stepBytes) };
}

/** The stretches' bytes in order, fetched by many ranged reads at once. A chunk lasts only until the next is asked for. */
export async function* readAhead(blobs: BlobStore, stretches: Stretch[]): AsyncGenerator<Uint8Array> {
  const spare: Buffer[] = [];
  function* pieces() {
    for (const { key, ...range } of stretches) for (const piece of split(range, PIECE_BYTES)) yield { key, ...piece };
  }
  async function fetchPiece({ key, start, end }: Stretch) {
    const buffer = spare.pop() ?? Buffer.allocUnsafeSlow(PIECE_BYTES);
    const chunk = buffer.subarray(0, end - start);
    await readInto(chunk, blobs, key, start);
    return { buffer, chunk };
  }

  const concurrency = blobs.isLocal ? 2 : READERS;
  for await (const { buffer, chunk } of pMapIterable(pieces(), fetchPiece, { concurrency })) {
    yield chunk;
    spare.push(buffer);
  }
}

/** Fills `target` with an object's bytes from `start` on. */
export function readInto(target: Uint8Array, blobs: BlobStore, key: string, start: number): Promise<void> {
  return patiently(async () => {
    let filled = 0;
    for await (const chunk of blobs.read(key, { start, end: start + target.length })) {
      target.set(chunk, filled);
      filled += chunk.length;
    }
    if (filled !== target.length) throw new Gone(key);
  });
}

/** The clouds' clients retry a request, but not a body that breaks off. */
export function patiently<T>(read: () => Promise<T>): Promise<T> {
  const isPassing = (error: Error) => PilotlightError.from(error).code === "store_unavailable";
  return pRetry(read, { retries: 2, minTimeout: 200, shouldRetry: ({ error }) => isPassing(error) });
}
