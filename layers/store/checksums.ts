// A large blob's CRC-32, taken from the bytes that had its hash. It spares a copy that hash, which is several times
// slower and cannot be taken range by range. It finds damage but not forgery: whoever can write a bucket's blobs can
// write its manifests too.

import * as z from "zod";
import type { Digest } from "./digest.ts";
import { FORMAT_VERSION } from "./manifest.ts";
import { blobKey, type Store } from "./store.ts";

export const CHECKSUMS_PREFIX = "checksums/";

const ChecksumRecord = z.object({ formatVersion: z.literal(FORMAT_VERSION), crc32: z.uint32() });

const keyOf = (digest: Digest) => `${CHECKSUMS_PREFIX}${blobKey(digest)}.json`;

/** The key of the blob that a checksum's key is about. */
export function blobOfChecksum(key: string): string {
  return key.slice(CHECKSUMS_PREFIX.length).replace(/\.json$/, "");
}

/** A folder's blobs are read where they lie, and need none. */
export async function keepChecksum(store: Store, digest: Digest, crc32: number): Promise<void> {
  if (!store.blobs.isLocal) await store.putRecord(keyOf(digest), { formatVersion: FORMAT_VERSION, crc32 });
}

/** A copy can always be hashed, so a record that cannot be read is as good as none. */
export async function checksumOf(store: Store, digest: Digest): Promise<number | undefined> {
  return (await store.record(keyOf(digest), ChecksumRecord).catch(() => undefined))?.crc32;
}
