import type { ModelListing, Status } from "./job.ts";
import type { ModelFiles } from "./model-file.ts";

export interface LocalModel {
  /** The Hub's own spelling of the name, or the name of a folder. */
  id: string;
  /** Changes whenever the files do: a commit, or a hash of a folder's listing. */
  revision: string;
  files: ModelFiles;
}

export interface OpenOptions {
  /** Sees the config and the names of all the files before any weight is fetched, and throws to refuse. */
  vet(config: ModelFiles, fileNames: string[]): Promise<void>;
  onStatus(status: Status): void;
}

/** Where the engine gets its models. */
export interface ModelSource {
  open(name: string, options: OpenOptions): Promise<LocalModel>;
  list(): Promise<ModelListing[]>;
}
