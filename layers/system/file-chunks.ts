import { open } from "node:fs/promises";

/** Small enough to stay in the processor's cache, and to be hashed without holding up its thread. */
const CHUNK_BYTES = 512 * 1024;

/** Reads a file through one reused buffer, so a chunk is valid only until the next is requested. */
export async function* chunksOf(path: string): AsyncGenerator<Uint8Array> {
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  const file = await open(path);
  try {
    for (;;) {
      const { bytesRead } = await file.read(buffer);
      if (bytesRead === 0) return;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await file.close();
  }
}

/** Fills `into` from a position in a file, and gives the count of bytes read, which is short only at the file's end. */
export async function readAt(path: string, into: Uint8Array, position: number): Promise<number> {
  const file = await open(path);
  const { bytesRead } = await file.read(into, 0, into.length, position).finally(() => file.close());
  return bytesRead;
}
