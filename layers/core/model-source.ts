import type { ModelListing, Status } from "./job.ts";

/** A model's files on this machine: their names in the repository, and where each one lies. */
export type ModelFiles = ReadonlyMap<string, string>;

export interface LocalModel {
  /** The Hub's own spelling of the name, with its quantization if it is a GGUF, or the name of a folder. */
  id: string;
  /** Changes whenever the files of one id do: a commit, or a hash of a folder's path and content. An adapter's has its base's too. */
  revision: string;
  files: ModelFiles;
  /** Set for a model that is served from the operator's folder. `stamps` tell whether its `files` have changed since. */
  folder?: { path: string; files: string[]; stamps: string[] };
  /** The draft model that the operator has named for it, which its process loads too. */
  draft?: LocalModel;
  /** Set for a model that is only to be compiled, in `scratchFolder`, while these files of its checkpoint arrive. */
  download?: { files: FileDownload[]; scratchFolder: string };
}

/** A file that will be at `path` once it has passed its hash. Until then its parts appear, each whole, in any order. */
export interface FileDownload {
  name: string;
  path: string;
  sizeBytes: number;
  /** All but the last have the same size. */
  parts: { path: string; start: number; end: number }[];
}

/** Where a compiled graph belongs on this machine. */
export interface GraphFolder {
  /** The graph's cache key, which begins with the model's revision. */
  fingerprint: string;
  folder: string;
  /** For unfinished work. It is on the same disk as `folder`, so that a rename is atomic. */
  scratchFolder: string;
}

/** The compiled graphs that a bucket keeps. A machine that finds its graph there has no need of the checkpoint. */
export interface RemoteGraphCache {
  /** Downloads the graph into its folder, if some machine has uploaded it. */
  fetch(model: string, graph: GraphFolder, onStatus: (status: Status) => void): Promise<void>;
  /** Uploads the graph for other machines. False if one of them already has. */
  upload(graph: GraphFolder, signal: AbortSignal): Promise<boolean>;
  /** Marks the bucket's graph as damaged: it is not fetched again, and the next upload replaces it. */
  reject(graph: GraphFolder): void;
}

/** What the store does for a loading model. Verifying hashes a file, and fetches it again if it is lost or damaged. */
export interface StoredModel {
  /** Verifies those of `files` that are read at every load: all but the checkpoint or the ONNX export. */
  verifyFiles(files: ModelFiles, onStatus: (status: Status) => void): Promise<void>;
  /** Downloads the checkpoint from a bucket. Until then its files have their paths, but may not exist. */
  fetchCheckpoint(onStatus: (status: Status) => void): Promise<void>;
  /** Downloads what is missing too. A GGUF is a checkpoint, which is hashed again only if its file has changed. */
  verifyCheckpoint(onStatus: (status: Status) => void): Promise<void>;
  graphs?: RemoteGraphCache;
}

/** What is known of a model without reading a weight. */
export interface ModelMetadata {
  id: string;
  /** The bytes of each file that serving the model would fetch, by its name in the repository. */
  fileSizes: ReadonlyMap<string, number>;
  /** Holds at least the files of `isConfigFile`. */
  configs: ModelFiles;
  /** A GGUF's header, by its own keys. Those from the tokenizer's long lists on may be absent. */
  gguf?: Record<string, unknown>;
  /** Set if the files cannot be read. `configs` then has only what the Hub tells everyone, such as the architecture. */
  gated?: { parameters?: number };
  /** Set by `inspect` if there is nothing left to download from the Hub. */
  stored?: boolean;
  /** Set by `inspect` if it asked the Hub: every GGUF quantization of the repository. */
  quantizations?: string[];
}

export interface OpenedModel extends LocalModel {
  metadata(): Promise<ModelMetadata>;
  stored?: StoredModel;
  draft?: OpenedModel;
}

/** A model whose download has begun. Only its configs are sure to be there. */
export interface DownloadingModel extends Omit<LocalModel, "draft"> {
  downloads: FileDownload[];
  /** Resolves once every file has passed its hash. */
  downloaded: Promise<unknown>;
  stored: StoredModel;
}

export interface OpenOptions {
  /** The voice that the request asks for. Of a collection of voices, only this one is fetched. */
  voice?: string;
  /** Called before any weight is fetched. It throws to refuse the model. */
  vet(metadata: ModelMetadata): Promise<void>;
  /** Called after `vet`, if a checkpoint is to be downloaded that can be read as it arrives. */
  onDownload?(model: DownloadingModel): void;
  onStatus(status: Status): void;
  /** Fires when the caller waits no longer. Only a cancellation can stop a download from the Hub. */
  signal?: AbortSignal;
}

/** Where a backend gets its models. */
export interface ModelSource {
  open(name: string, options: OpenOptions): Promise<OpenedModel>;
  /**
   * Fetches no weight and stores nothing. The configs last until `read` has ended. Like `vet`, `read` may throw to
   * refuse a checkpoint, and is then called again if the repository has an ONNX export. No limit on size applies.
   */
  inspect<Result>(name: string, read: (metadata: ModelMetadata) => Promise<Result>): Promise<Result>;
  list(): Promise<ModelListing[]>;
}
