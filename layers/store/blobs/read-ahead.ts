import { pMapIterable } from "p-map";
import pRetry from "p-retry";
import type { ByteRange } from "../../core/repository.ts";
import { type BlobStore, Gone } from "./blob-store.ts";

/** One connection to a bucket is slow, and many are not. Together they hold 96 MiB. */
const READERS = 24;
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
  async function fetchPiece(piece: Stretch) {
    const buffer = spare.pop() ?? Buffer.allocUnsafeSlow(PIECE_BYTES);
    const retries = {
      retries: 2,
      minTimeout: 200,
      shouldRetry: ({ error }: { error: Error }) => !(error instanceof Gone),
    };
    return { buffer, chunk: await pRetry(() => fill(buffer, blobs, piece), retries) };
  }

  const concurrency = blobs.isLocal ? 2 : READERS;
  for await (const { buffer, chunk } of pMapIterable(pieces(), fetchPiece, { concurrency })) {
    yield chunk;
    spare.push(buffer);
  }
}

async function fill(buffer: Buffer, blobs: BlobStore, { key, start, end }: Stretch): Promise<Uint8Array> {
  let filled = 0;
  for await (const chunk of blobs.read(key, { start, end })) {
    buffer.set(chunk, filled);
    filled += chunk.length;
  }
  if (filled !== end - start) throw new Gone(key);
  return buffer.subarray(0, filled);
}
