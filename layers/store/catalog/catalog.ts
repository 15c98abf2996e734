import { existsSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import type { ModelListing } from "../../core/job.ts";
import { parseHubName } from "../../core/model-name.ts";
import type { ModelMetadata, ModelSource, OpenedModel, OpenOptions } from "../../core/model-source.ts";
import { adaptedMetadata, isAdapter, onHub, readBase } from "../../formats/adapter.ts";
import { ADAPTER_FILE } from "../../formats/components.ts";
import { withVoice } from "../../formats/voices.ts";
import type { Cache } from "../cache/cache.ts";
import { adaptedModel, explainBase } from "./adapted-model.ts";
import type { MetadataReader } from "./metadata.ts";
import { folderMetadata, openFolder } from "./model-folder.ts";
import { ModelFolders } from "./model-folders.ts";
import type { StoredModels } from "./stored-models.ts";

type Folder = { id: string; path: string };

/** Opens a model by its resolved name: the id of one of the operator's folders, or else a name on the Hub. */
export class Catalog implements ModelSource {
  readonly #stored: StoredModels;
  readonly #folders: ModelFolders;
  readonly #folderById = new Map<string, Folder>();

  constructor(stored: StoredModels, cache?: Cache) {
    this.#stored = stored;
    this.#folders = new ModelFolders(cache);
  }

  /** Only the operator adds folders, so a request can never name a path of its own. */
  addFolder(id: string, path: string): void {
    this.#folderById.set(id.toLowerCase(), { id, path: resolve(path) });
  }

  async open(name: string, options: OpenOptions): Promise<OpenedModel> {
    const folder = this.#folderById.get(name.toLowerCase());
    const vet = async (metadata: ModelMetadata) => {
      if (!isAdapter(metadata.fileSizes.keys())) return options.vet(metadata);
      // A folder has nothing to fetch, and is vetted as its base is opened.
      if (!folder) await this.#stored.inspectBase(metadata, options.vet);
    };
    const model = await (folder
      ? this.#folders.open(folder.id, folder.path, { ...options, vet })
      : this.#stored.open(withVoice(parseHubName(name), options.voice), { ...options, vet }));
    return isAdapter(model.files.keys()) ? adaptedModel(model, await this.#openBase(model, options)) : model;
  }

  async inspect<Result>(name: string, read: MetadataReader<Result>): Promise<Result> {
    const folder = this.#folderById.get(name.toLowerCase());
    if (!folder) return this.#stored.inspect(withVoice(parseHubName(name)), read);

    const metadata = await inspectFolder(folder);
    if (!isAdapter(metadata.fileSizes.keys())) return read(metadata);
    const base = baseFolderOf(folder.path, (await readBase(folder.id, metadata.configs)).repository);
    return base ? read(adaptedMetadata(metadata, await inspectFolder(base))) : this.#stored.inspectBase(metadata, read);
  }

  list(): Promise<ModelListing[]> {
    return this.#stored.list();
  }

  async #openBase(adapter: OpenedModel, { vet, onStatus, signal }: OpenOptions): Promise<OpenedModel> {
    const { id, files, folder, stored } = adapter;
    await stored?.verifyFiles(new Map([...files].filter(([name]) => name === ADAPTER_FILE)), onStatus);
    const base = await readBase(id, files);
    const options = {
      onStatus,
      signal,
      vet: async (own: ModelMetadata) => vet(adaptedMetadata(await adapter.metadata(), own)),
    };
    const baseFolder = folder && baseFolderOf(folder.path, base.repository);
    if (baseFolder) return this.#folders.open(baseFolder.id, baseFolder.path, options);
    return this.#stored.open(onHub(id, base), options).catch(explainBase(id, base));
  }
}

async function inspectFolder({ id, path }: Folder): Promise<ModelMetadata> {
  return { ...(await folderMetadata(await openFolder(id, path))), stored: true };
}

/** An adapter of the operator's may name a folder: from the working directory as in PEFT, or else from its own. */
export function baseFolderOf(adapterPath: string, base: string): Folder | undefined {
  const isModel = (path: string) => ["config.json", ADAPTER_FILE].some((name) => existsSync(join(path, name)));
  const path = [resolve(base), resolve(adapterPath, base)].find(isModel);
  return path === undefined ? undefined : { id: basename(path), path };
}
