// A worker thread that posts the CRC-32 of each range, and exits. It runs beside a model's load, so it imports only
// Node's modules: with thread.ts and zod, it would take longer to start than to read a small model's weights.

import { closeSync, openSync, readSync } from "node:fs";
import { parentPort, workerData } from "node:worker_threads";
import { crc32 } from "node:zlib";

/** Small enough to stay in the processor's cache. */
const buffer = Buffer.allocUnsafe(256 * 1024);

export type FileRange = { path: string; start: number; end: number };

function checksumOf({ path, start, end }: FileRange): number {
  const file = openSync(path, "r");
  let checksum = 0;
  for (let position = start, count = 1; position < end && count > 0; position += count) {
    count = readSync(file, buffer, 0, Math.min(buffer.length, end - position), position);
    checksum = crc32(buffer.subarray(0, count), checksum);
  }
  closeSync(file);
  return checksum;
}

parentPort?.postMessage((workerData as FileRange[]).map(checksumOf));
