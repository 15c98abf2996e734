import { setTimeout } from "node:timers/promises";
import { PilotlightError } from "../../core/errors.ts";
import type { ModelListing } from "../../core/job.ts";
import { type HubName, nameKey } from "../../core/model-name.ts";
import type {
  DownloadingModel,
  ModelMetadata,
  OpenedModel,
  OpenOptions,
  StoredModel,
} from "../../core/model-source.ts";
import { scratchFolderOf } from "../../formats/cached-graph.ts";
import type { GgufHeader } from "../../formats/gguf-header.ts";
import { SingleFlight } from "../../system/single-flight.ts";
import type { Cache } from "../cache/cache.ts";
import { LocalCopies, locate, type Repair } from "../cache/local-copies.ts";
import { StoredGraphs } from "../cache/stored-graphs.ts";
import type { Manifest, StoredFile } from "../manifest.ts";
import { narrowed } from "../narrowed.ts";
import type { PullThrough } from "../pull/pull-through.ts";
import type { StepContext } from "../steps/context.ts";
import { type Plan, totalBytes } from "../steps/plan.ts";
import { damagedBlob, type Store, unlessDamaged } from "../store.ts";
import { downloadsOf } from "./downloading-model.ts";
import { engineFiles, isCheckpointFile, isGraphSource } from "./engine-files.ts";
import { inspectBase, inspectModel } from "./inspect.ts";
import {
  type FetchedMetadata,
  fetchMetadata,
  ggufHeaderOf,
  type MetadataReader,
  outlineOf,
  withConfigFiles,
} from "./metadata.ts";
import { completeManifest, idOf } from "./stored-files.ts";

/** How long a name is served from the local cache before the bucket is asked whether it points at another commit. */
const FRESH_MS = 30_000;

/** How long a request for a pushed name waits for that answer, so that a rollback reaches an idle server too. */
const REVALIDATION_WAIT_MS = 2000;

/** Hub models for the engine: from the local cache, else from the store, else from the Hub. */
export class StoredModels {
  readonly #context: StepContext;
  readonly #source: PullThrough;
  readonly #copies: LocalCopies;
  readonly #graphs: StoredGraphs;
  readonly #scratchFolder: string;
  readonly #metadata = new SingleFlight<FetchedMetadata>();
  readonly #checkedAt = new Map<string, number>();
  readonly #revalidations = new Map<string, Promise<unknown>>();

  constructor(context: StepContext, source: PullThrough, cache: Cache) {
    this.#context = context;
    this.#source = source;
    this.#scratchFolder = scratchFolderOf(cache.folder);
    this.#copies = new LocalCopies(context.store, cache.copies);
    this.#graphs = new StoredGraphs(context.store);
  }

  async open(name: HubName, options: OpenOptions): Promise<OpenedModel> {
    const key = nameKey(name);
    const { folder } = this.#copies;
    const { isLocal } = this.#context.store.blobs;
    const cached = await (isLocal
      ? completeManifest(folder, name)
      : completeManifest(folder, name, withoutCheckpoint).catch(unlessDamaged));
    if (cached && isLocal) return this.#openLocally(name, cached, options);

    const checkedAt = this.#checkedAt.get(key);
    if (!cached || checkedAt === undefined) return this.#revalidate(name, cached, options);
    if (Date.now() - checkedAt > FRESH_MS) {
      // Revalidation runs in the background. If it fails, the next request revalidates itself and gets the error.
      this.#checkedAt.set(key, Date.now());
      const ended = this.#revalidate(name, cached, options).catch(() => this.#checkedAt.delete(key));
      if (cached.pushed) {
        const waited = Promise.race([ended, setTimeout(REVALIDATION_WAIT_MS, undefined, { ref: false })]);
        this.#revalidations.set(
          key,
          waited.finally(() => this.#revalidations.delete(key)),
        );
      }
    }
    const revalidation = this.#revalidations.get(key);
    return revalidation ? revalidation.then(() => this.open(name, options)) : this.#openLocally(name, cached, options);
  }

  inspect<Result>(name: HubName, read: MetadataReader<Result>): Promise<Result> {
    return inspectModel(this.#sources, name, read);
  }

  inspectBase<Result>(adapter: ModelMetadata, read: MetadataReader<Result>): Promise<Result> {
    return inspectBase(this.#sources, adapter, read);
  }

  get #sources() {
    return { context: this.#context, policy: this.#source.policy, scratchFolder: this.#scratchFolder };
  }

  list(): Promise<ModelListing[]> {
    return listStored(this.#context.store);
  }

  /** Revalidates a name against the store. If that is unreachable, or the cache is full, the cached copy is used. */
  async #revalidate(name: HubName, cached: Manifest | undefined, options: OpenOptions): Promise<OpenedModel> {
    const model = await this.#refresh(name, options).catch((error: unknown) => {
      if (!cached || !["store_unavailable", "store_full"].includes(PilotlightError.from(error).code)) throw error;
      return this.#openLocally(name, cached, options);
    });
    this.#checkedAt.set(nameKey(name), Date.now());
    return model;
  }

  async #refresh(name: HubName, options: OpenOptions): Promise<OpenedModel> {
    const { store } = this.#context;
    const manifest = (await completeManifest(store, name)) ?? narrowed(await this.#fill(name, options), name);
    const { folder } = this.#copies;
    if (folder === store) return this.#openLocally(name, manifest, options);

    await this.#vet(manifest, options);
    const model = await this.#openLocally(name, manifest, options);
    await folder.putManifest({ ...manifest, files: engineFiles(manifest.files) }, { force: true });
    await folder.pin(name, manifest, { move: true, force: true });
    return model;
  }

  #fill(name: HubName, options: OpenOptions): Promise<Manifest> {
    const vet = async (plan: Plan) => {
      await this.#vet(plan, options);
      const model = options.onDownload && this.#openDownloading(plan, downloaded);
      if (model) options.onDownload?.(model);
    };
    const downloaded: Promise<Manifest> = this.#source.fill(name, vet, options.onStatus, options.signal);
    return downloaded;
  }

  #openDownloading(plan: Plan, downloaded: Promise<Manifest>): DownloadingModel | undefined {
    const { files, downloads } = downloadsOf(this.#context, plan) ?? {};
    if (!files || !downloads) return undefined;
    const { id, commit } = plan;
    // The download hashes the files that it fetches. Repairing one of the others is left to the load that follows.
    const held = files.filter((file) => file.held);
    const refuse: Repair = (file) => Promise.reject(damagedBlob(id, file));
    const stored: StoredModel = {
      verifyFiles: () => this.#copies.verify(id, held, () => {}, refuse),
      fetchCheckpoint: async () => void (await downloaded),
      verifyCheckpoint: async () => void (await downloaded),
    };
    return { id, revision: commit, files: locate(this.#copies.folder, files), downloads, downloaded, stored };
  }

  async #openLocally(name: HubName, manifest: Manifest, options: OpenOptions): Promise<OpenedModel> {
    const { id, commit, files } = manifest;
    const local = engineFiles(files);
    const located = { id: idOf(manifest, name), revision: commit, files: locate(this.#copies.folder, local) };
    const metadata = async () => ({
      ...outlineOf({ id: located.id, files: local }),
      configs: located.files,
      gguf: await this.#ggufHeader(manifest),
    });
    const model = { ...located, metadata };
    const repair: Repair = (file, onStatus) => this.#source.repair(manifest, file, onStatus);
    const verify = (isWanted: (path: string) => boolean, onStatus: OpenOptions["onStatus"]) => {
      const wanted = local.filter(({ path }) => isWanted(path));
      return this.#copies.verify(id, wanted, onStatus, repair);
    };
    const stored: StoredModel = {
      verifyFiles: (used, onStatus) => verify((path) => used.has(path) && !isGraphSource(path), onStatus),
      fetchCheckpoint: (onStatus) => this.#copies.fetch(id, local, onStatus, repair),
      verifyCheckpoint: (onStatus) => verify(isGraphSource, onStatus),
    };
    if (this.#context.store.blobs.isLocal) return { ...model, stored };

    await this.#copies.fetch(id, withoutCheckpoint(files), options.onStatus, repair);
    return { ...model, stored: { ...stored, graphs: this.#graphs } };
  }

  /** Prefers this machine's copy, so that a model in the cache is served while its bucket is unreachable. */
  #ggufHeader(manifest: Manifest): Promise<GgufHeader | undefined> | undefined {
    if (!manifest.quantization) return undefined;
    return ggufHeaderOf({ store: this.#copies.folder }, manifest).catch(() => ggufHeaderOf(this.#context, manifest));
  }

  /** Concurrent requests share the reading of the metadata, and each has its own verdict. */
  async #vet(model: Plan | Manifest, { vet, onStatus }: OpenOptions): Promise<void> {
    const key = JSON.stringify([model.id, model.commit, "askedAs" in model, model.files.map(({ path }) => path)]);
    const metadata = await this.#metadata.run(key, onStatus, () => fetchMetadata(this.#context, model));
    await withConfigFiles(metadata, vet, this.#scratchFolder);
  }
}

export async function listStored(store: Store): Promise<ModelListing[]> {
  return (await store.list()).map(({ name, manifest }) => ({
    id: name,
    createdAt: new Date(manifest.storedAt),
    commit: manifest.commit,
    sizeBytes: totalBytes(manifest.files),
  }));
}

function withoutCheckpoint(files: StoredFile[]): StoredFile[] {
  return engineFiles(files).filter(({ path }) => !isCheckpointFile(path));
}
