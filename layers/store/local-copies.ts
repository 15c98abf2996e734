import { join } from "node:path";
import pLimit from "p-limit";
import { PilotlightError, quote } from "../core/errors.ts";
import type { Status } from "../core/job.ts";
import type { ModelFiles } from "../core/model-file.ts";
import { progressReporter } from "../core/progress.ts";
import { Gone } from "./blobs/blob-store.ts";
import { readAhead } from "./blobs/read-ahead.ts";
import { digesterOf } from "./digest.ts";
import type { StoredFile } from "./manifest.ts";
import { totalBytes } from "./steps/plan.ts";
import { blobKey, type Store } from "./store.ts";

/** For a store that is a folder. */
export function locate({ blobs }: Store, files: StoredFile[]): ModelFiles {
  return new Map(files.map(({ path, digest }) => [path, join(blobs.location, blobKey(digest))]));
}

/** Gives a model's files paths on this machine: where they lie in a folder store, or as copies from a bucket. */
export class LocalCopies {
  /** A folder, with the store's own layout. For a folder store it is that store. */
  readonly folder: Store;
  readonly #store: Store;
  /** One file fills the network and the read-ahead's memory, and a second asker finds it there. */
  readonly #inTurn = pLimit(1);

  constructor(store: Store, cache: Store) {
    this.#store = store;
    this.folder = store.blobs.isLocal ? store : cache;
  }

  async fetch(model: string, files: StoredFile[], onStatus: (status: Status) => void): Promise<ModelFiles> {
    const lacking = await this.folder.lacking(files);
    const report = progressReporter({ model, phase: "fetching" }, totalBytes(lacking), onStatus);
    let doneBytes = 0;
    const onBytes = (count: number) => {
      doneBytes += count;
      report(doneBytes);
    };
    await Promise.all(lacking.map((file) => this.#inTurn(() => this.#copy(model, file, onBytes))));
    return locate(this.folder, files);
  }

  async #copy(model: string, file: StoredFile, onBytes: (count: number) => void): Promise<void> {
    if (await this.folder.holds(file)) return onBytes(file.sizeBytes);
    const key = blobKey(file.digest);
    const chunks = readAhead(this.#store.blobs, [{ key, start: 0, end: file.sizeBytes }]);
    const message = `The store's copy of ${quote(file.path)} is damaged. Run: pilotlight pull --force ${model}`;
    async function* checked() {
      const digester = digesterOf(file);
      for await (const chunk of chunks) {
        digester.update(chunk);
        onBytes(chunk.length);
        yield chunk;
      }
      if (digester.finish() !== file.digest) throw new Gone(key);
    }
    await this.folder.blobs.write(key, checked(), file.sizeBytes).catch((cause: unknown) => {
      throw cause instanceof Gone ? new PilotlightError("store_damaged", message, { cause }) : cause;
    });
  }
}
