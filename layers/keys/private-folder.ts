import { mkdirSync } from "node:fs";
import { dirname } from "node:path";

/** The folders above may be the model store's, which other users may share. */
export function makePrivateFolder(path: string): void {
  mkdirSync(dirname(path), { recursive: true });
  mkdirSync(path, { recursive: true, mode: 0o700 });
}
