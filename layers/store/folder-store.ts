import { createWriteStream, existsSync } from "node:fs";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { z } from "zod";
import { publish } from "../core/atomic.ts";
import { PilotlightError, quote } from "../core/errors.ts";
import type { ModelFiles } from "../core/model-file.ts";
import type { HubName } from "../core/model-name.ts";
import { type Digest, Digester } from "./digest.ts";
import type { HubFile } from "./hub.ts";
import { FORMAT_VERSION, Manifest, Ref, type StoredFile } from "./manifest.ts";

/** Models in a folder. docs/store.md gives the layout. Every write is atomic, so processes can share one. */
export class FolderStore {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  async find(name: HubName): Promise<Manifest | undefined> {
    const ref = await this.#read(this.#refPath(name), Ref);
    return this.#read(this.#manifestPath(ref?.id ?? name.repository, ref?.commit ?? name.revision), Manifest);
  }

  /** A manifest is under its default branch's name if that points at it. */
  async list(): Promise<{ name: string; manifest: Manifest }[]> {
    const folder = join(this.#root, "manifests");
    const paths = existsSync(folder) ? await readdir(folder, { recursive: true }) : [];
    const models = [];
    // Other programs leave files of their own in folders.
    for (const path of paths.filter((path) => /[\\/][\da-f]{40}\.json$/.test(path)).sort()) {
      const manifest = await this.#read(join(folder, path), Manifest);
      if (!manifest) continue;
      const main = await this.#read(this.#refPath({ repository: manifest.id, revision: "main" }), Ref);
      models.push({
        name: main?.commit === manifest.commit ? manifest.id : `${manifest.id}@${manifest.commit}`,
        manifest,
      });
    }
    return models;
  }

  /** A blob of the wrong size has been damaged since it was stored, and counts as absent. */
  async holds({ digest, sizeBytes }: StoredFile): Promise<boolean> {
    const stats = await stat(this.#blobPath(digest)).catch(() => undefined);
    return stats?.size === sizeBytes;
  }

  locate(files: StoredFile[]): ModelFiles {
    return new Map(files.map(({ path, digest }) => [path, this.#blobPath(digest)]));
  }

  /** Keeps the bytes only if they are the file that the Hub listed. */
  async putBlob(file: HubFile, bytes: AsyncIterable<Uint8Array>): Promise<StoredFile> {
    const digester = new Digester(file.digest, file.sizeBytes);
    async function* hashed() {
      for await (const chunk of bytes) {
        digester.update(chunk);
        yield chunk;
      }
    }

    let digest = "";
    await publish(join(this.#root, "drafts"), async (draft) => {
      await pipeline(hashed, createWriteStream(draft, { flush: true }));
      digest = digester.finish();
      if (digest === (file.digest ?? digest)) return this.#blobPath(digest);
      const message = `The download of ${quote(file.path)} has the hash ${digest}, not ${file.digest}. Try again.`;
      throw new PilotlightError("bad_download", message);
    });
    return { ...file, digest };
  }

  async putManifest(manifest: Manifest, askedAs: HubName): Promise<void> {
    const { id, commit } = manifest;
    await this.#write(this.#manifestPath(id, commit), manifest);

    const ref: Ref = { formatVersion: FORMAT_VERSION, id, commit };
    // An old name for a repository also pins the present one, but never moves it.
    for (const path of [askedAs, { ...askedAs, repository: id }].map((name) => this.#refPath(name))) {
      if (!existsSync(path)) await this.#write(path, ref);
    }
  }

  /** The commit that a name is pinned to, even if its manifest is gone. */
  async pinOf(name: HubName): Promise<string | undefined> {
    return (await this.#read(this.#refPath(name), Ref))?.commit;
  }

  #blobPath(digest: Digest): string {
    return join(this.#root, "blobs", ...digest.split(":"));
  }

  #manifestPath(id: string, commit: string): string {
    return join(this.#root, "manifests", id.toLowerCase(), `${commit}.json`);
  }

  #refPath({ repository, revision }: HubName): string {
    return join(this.#root, "refs", repository.toLowerCase(), `@${encodeURIComponent(revision)}.json`);
  }

  async #read<T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> {
    if (!existsSync(path)) return undefined;
    try {
      return schema.parse(JSON.parse(await readFile(path, "utf8")));
    } catch (cause) {
      const message = `${path} is damaged, or from a later release. Delete it, or upgrade Pilotlight.`;
      throw new PilotlightError("internal_error", message, { cause });
    }
  }

  #write(path: string, record: Manifest | Ref): Promise<void> {
    return publish(join(this.#root, "drafts"), async (draft) => {
      await writeFile(draft, `${JSON.stringify(record, null, 2)}\n`, { flush: true });
      return path;
    });
  }
}
