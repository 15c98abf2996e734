// CRC-32 checksums, which detect corruption faster than a hash does, but do not detect tampering.

import { once } from "node:events";
import { stat } from "node:fs/promises";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { crc32 } from "node:zlib";
import type { ByteRange } from "../core/repository.ts";
import type { FileRange } from "./checksum-thread.ts";
import { chunksOf } from "./file-chunks.ts";

/** A CRC-32 is a polynomial remainder over GF(2). Its highest bit is the constant term. */
const POLYNOMIAL = 0xedb88320;
const X_TO_THE_EIGHTH = 1 << 23;

/** A thread is worth its start for this many bytes. More than a few threads would only wait for memory or the disk. */
const BYTES_PER_THREAD = 512 * 1024 * 1024;
const MAX_THREADS = Math.min(availableParallelism(), 4);

export interface SummedRange extends ByteRange {
  crc32: number;
}

export async function checksumOfFile(path: string): Promise<number> {
  let checksum = 0;
  for await (const chunk of chunksOf(path)) checksum = crc32(chunk, checksum);
  return checksum;
}

/** Checksums files on worker threads, which go on while the calling thread is blocked. Each has a share of every file. */
export async function checksumsOnThreads(paths: string[], bytesPerThread = BYTES_PER_THREAD): Promise<number[]> {
  const sizes = await Promise.all(paths.map(async (path) => (await stat(path)).size));
  const totalBytes = sizes.reduce((sum, size) => sum + size, 0);
  const count = Math.min(Math.floor(totalBytes / bytesPerThread) + 1, MAX_THREADS);
  const shareOf = (thread: number) =>
    paths.map((path, file) => {
      const [start, end] = [thread, thread + 1].map((edge) => Math.floor((sizes[file] * edge) / count));
      return { path, start, end };
    });
  const shares = await Promise.all(Array.from({ length: count }, (_, thread) => sumOnThread(shareOf(thread))));
  return paths.map((_, file) => combineCrc32(shares.map((share) => share[file])));
}

async function sumOnThread(ranges: FileRange[]): Promise<SummedRange[]> {
  // Resolved through package.json's imports, so that it is the built file even when this one runs from source.
  const thread = new Worker(createRequire(import.meta.url).resolve("#checksum-thread"), { workerData: ranges });
  const [checksums] = await once(thread, "message");
  return ranges.map((range, index) => ({ ...range, crc32: checksums[index] }));
}

/** The CRC-32 of consecutive ranges, as in zlib's crc32_combine. Each byte after a range multiplies its CRC by x⁸. */
export function combineCrc32(ranges: SummedRange[]): number {
  let joined = 0;
  for (const { start, end, crc32 } of ranges) {
    for (let bytes = end - start, power = X_TO_THE_EIGHTH; bytes > 0; bytes = Math.floor(bytes / 2)) {
      if (bytes % 2 === 1) joined = multiply(joined, power);
      power = multiply(power, power);
    }
    joined ^= crc32;
  }
  return joined >>> 0;
}

function multiply(a: number, b: number): number {
  let sum = 0;
  for (let terms = a, shifted = b; terms !== 0; terms <<= 1) {
    if (terms >>> 31) sum ^= shifted;
    shifted = (shifted >>> 1) ^ (shifted & 1 ? POLYNOMIAL : 0);
  }
  return sum;
}

/** Adds a checksum to a record that is stored as JSON, where one flipped bit could name another file or commit. */
export function withChecksum<Fields extends object>(record: Fields): Fields & { checksum: number } {
  return { ...record, checksum: crc32(JSON.stringify(record)) };
}

/** Parses a stored record, and throws if its checksum is wrong. Records of the first release have no checksum. */
export function parseRecord(text: string): unknown {
  const { checksum, ...record } = JSON.parse(text);
  if (checksum !== undefined && checksum !== withChecksum(record).checksum) throw new Error("Its checksum is wrong.");
  return record;
}
