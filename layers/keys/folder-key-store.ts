import { existsSync, lstatSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { link, readdir, unlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { codeOf, PilotlightError, unlessAbsent } from "../core/errors.ts";
import { withScratchPath } from "../system/atomic.ts";
import { KeyRecord, type KeyStore } from "./key.ts";
import { makePrivateFolder } from "./private-folder.ts";

const SUFFIX = ".json";

/**
 * A file for each key, in a folder that only its user can open. Any number of processes may share it.
 * Nothing is cached, so a change holds from the next request on. A read is synchronous, so that it waits behind no download.
 */
export class FolderKeyStore implements KeyStore {
  readonly #root: string;
  readonly #marker: string | undefined;
  #wasEverUsed = false;

  /** `marker` is a file outside the store, which tells a folder that is missing from one that never was. */
  constructor(root: string, marker?: string) {
    this.#root = root;
    this.#marker = marker;
  }

  /** The folder outlasts its last key. A process that has once seen it, or failed to look, answers true from then on. */
  wasEverUsed(): boolean {
    if (this.#wasEverUsed) return true;
    try {
      this.#wasEverUsed = lstatSync(this.#root, { throwIfNoEntry: false }) !== undefined;
      if (this.#wasEverUsed) this.#mark();
    } catch (error) {
      this.#wasEverUsed = codeOf(error) !== "ENOTDIR";
    }
    return this.#wasEverUsed;
  }

  /** Throws if the folder has been seen before and is gone, as when its disk is not mounted. */
  checkNotMissing(): void {
    if (this.wasEverUsed() || !this.#marker || !existsSync(this.#marker)) return;
    const fix = `Mount its disk, or delete ${this.#marker} to let anyone in.`;
    throw new PilotlightError("store_unavailable", `This store had keys, but ${this.#root} is missing. ${fix}`);
  }

  async find(name: string): Promise<KeyRecord | undefined> {
    try {
      return KeyRecord.parse(JSON.parse(readFileSync(this.#pathOf(name), "utf8")));
    } catch (error) {
      if (codeOf(error) === "ENOENT") return undefined;
      const message = `The record of the key ${name} cannot be read. Repair its file, or revoke it and add it again.`;
      throw new PilotlightError("store_unavailable", message, { cause: error });
    }
  }

  async list(): Promise<KeyRecord[]> {
    const files = (await readdir(this.#root).catch(unlessAbsent)) ?? [];
    const names = files.filter((file) => /^\w/.test(file) && file.endsWith(SUFFIX));
    const records = await Promise.all(names.sort().map((file) => this.find(file.slice(0, -SUFFIX.length))));
    return records.filter((record) => record !== undefined);
  }

  async add(record: KeyRecord): Promise<boolean> {
    makePrivateFolder(this.#root);
    this.#mark();
    return withScratchPath(join(this.#root, ".writing"), async (scratchPath) => {
      await writeFile(scratchPath, `${JSON.stringify(record)}\n`, { mode: 0o600, flush: true });
      // Unlike a rename, a link fails if the name is taken.
      return link(scratchPath, this.#pathOf(record.name)).then(
        () => true,
        (error: unknown) => (codeOf(error) === "EEXIST" ? false : Promise.reject(error)),
      );
    });
  }

  async remove(name: string): Promise<boolean> {
    return (await unlink(this.#pathOf(name)).then(() => true, unlessAbsent)) ?? false;
  }

  #mark(): void {
    if (!this.#marker) return;
    try {
      mkdirSync(dirname(this.#marker), { recursive: true });
      writeFileSync(this.#marker, `${this.#root}\n`);
    } catch {
      // Keys must work for a user who has no home to write to.
    }
  }

  #pathOf(name: string): string {
    return join(this.#root, name.toLowerCase() + SUFFIX);
  }
}
