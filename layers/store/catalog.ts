import { basename, resolve } from "node:path";
import type { ModelListing, Status } from "../core/job.ts";
import { type HubName, parseHubName } from "../core/model-name.ts";
import type { LocalModel, ModelSource, OpenOptions } from "../core/model-source.ts";
import type { FolderStore } from "./folder-store.ts";
import type { Hub } from "./hub.ts";
import type { Manifest } from "./manifest.ts";
import { isFolderName, openFolder } from "./model-folder.ts";
import { pull } from "./pull.ts";

type Alias = { name: string } & ({ folder: string } | { hubName: HubName });

interface Pull {
  manifest: Promise<Manifest>;
  watchers: Set<(status: Status) => void>;
}

/** Finds a model by any of its names: among the operator's aliases, then in the store, then on the Hub. */
export class Catalog implements ModelSource {
  readonly #store: FolderStore;
  readonly #hub: Hub;
  readonly #aliases = new Map<string, Alias>();
  /** By id and commit, so that however many ask, and by whatever names, a model is fetched once. */
  readonly #pulls = new Map<string, Pull>();
  readonly #startedAt = new Date();

  constructor(store: FolderStore, hub: Hub) {
    this.#store = store;
    this.#hub = hub;
  }

  /** For the operator's names only, since `model` may be a folder. */
  alias(name: string, model: string): void {
    const target = isFolderName(model) ? { folder: resolve(model) } : { hubName: parseHubName(model) };
    this.#aliases.set(name.toLowerCase(), { name, ...target });
  }

  /** Lets clients ask for a folder that the operator named, as it was typed or by its last part. */
  admit(model: string): void {
    if (this.#aliases.has(model.toLowerCase()) || !isFolderName(model)) return;
    const alias = { name: basename(resolve(model)), folder: resolve(model) };
    const taken = this.#aliases.has(alias.name.toLowerCase());
    if (!taken) this.#aliases.set(alias.name.toLowerCase(), alias);
    this.#aliases.set(model.toLowerCase(), taken ? { ...alias, name: model } : alias);
  }

  async open(name: string, options: OpenOptions): Promise<LocalModel> {
    const alias = this.#aliases.get(name.toLowerCase());
    if (alias && "folder" in alias) {
      const model = await openFolder(alias.name, alias.folder);
      await options.vet(model.files, [...model.files.keys()]);
      return model;
    }
    const hubName = alias?.hubName ?? parseHubName(name);
    const { id, commit, files } = (await this.#stored(hubName)) ?? (await this.#fetch(hubName, options));
    return { id, revision: commit, files: this.#store.locate(files) };
  }

  async list(): Promise<ModelListing[]> {
    const aliases = [...new Set(this.#aliases.values())].map(({ name }) => ({ id: name, createdAt: this.#startedAt }));
    const stored = await this.#store.list();
    return [...aliases, ...stored.map(({ name, manifest }) => ({ id: name, createdAt: new Date(manifest.storedAt) }))];
  }

  async #stored(name: HubName): Promise<Manifest | undefined> {
    const manifest = await this.#store.find(name);
    const held = await Promise.all(manifest?.files.map((file) => this.#store.holds(file)) ?? []);
    return held.every(Boolean) ? manifest : undefined;
  }

  async #fetch(name: HubName, { vet, onStatus }: OpenOptions): Promise<Manifest> {
    // A name stays at the commit that it first meant, also when a lost file has to be fetched again.
    const snapshot = await this.#hub.snapshot({ ...name, revision: (await this.#store.pinOf(name)) ?? name.revision });
    const key = `${snapshot.id}@${snapshot.commit}`;
    let shared = this.#pulls.get(key);
    if (!shared) {
      const watchers: Pull["watchers"] = new Set();
      const tell = (status: Status) => {
        for (const watcher of watchers) watcher(status);
      };
      const manifest = pull(this.#hub, this.#store, snapshot, { vet, onStatus: tell });
      shared = { watchers, manifest: manifest.finally(() => this.#pulls.delete(key)) };
      this.#pulls.set(key, shared);
    }
    shared.watchers.add(onStatus);
    const manifest = await shared.manifest;
    await this.#store.putManifest(manifest, name);
    return manifest;
  }
}
