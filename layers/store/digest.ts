import { createHash, type Hash } from "node:crypto";
import { z } from "zod";

/**
 * A file's content hash as the Hub lists it: SHA-256 for a large file, and git's for any other.
 * Storing files under these names tells us what we already hold before anything is fetched.
 */
export const Digest = z.string().regex(/^(sha256:[\da-f]{64}|git-sha1:[\da-f]{40})$/);
export type Digest = z.infer<typeof Digest>;

/** Hashes a file in the same way as `expected` was, or else with SHA-256. */
export class Digester {
  readonly #kind: string;
  readonly #hash: Hash;

  constructor(expected: Digest | undefined, sizeBytes: number) {
    this.#kind = expected?.split(":")[0] ?? "sha256";
    this.#hash = this.#kind === "sha256" ? createHash("sha256") : createHash("sha1").update(`blob ${sizeBytes}\0`);
  }

  update(bytes: Uint8Array): void {
    this.#hash.update(bytes);
  }

  finish(): Digest {
    return `${this.#kind}:${this.#hash.digest("hex")}`;
  }
}
