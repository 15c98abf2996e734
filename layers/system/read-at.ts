import { open } from "node:fs/promises";

/** Fills `into` from a position in a file, and gives the count of bytes read, which is short only at the file's end. */
export async function readAt(path: string, into: Uint8Array, position: number): Promise<number> {
  const file = await open(path);
  const { bytesRead } = await file.read(into, 0, into.length, position).finally(() => file.close());
  return bytesRead;
}
