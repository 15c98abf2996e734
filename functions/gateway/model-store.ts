import { LRUCache } from "lru-cache";
import { parseBucketUrl } from "../../layers/config/bucket-url.ts";
import type { Deployment } from "../../layers/config/deployment.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import type { JobKind, ModelListing, Status } from "../../layers/core/job.ts";
import type { ModelDescription, ModelKind } from "../../layers/core/model-description.ts";
import { describeName, type HubName, nameKey } from "../../layers/core/model-name.ts";
import type { FileLinker, GitRef, Repository, RepositoryFile } from "../../layers/core/repository.ts";
import type { Mirrors } from "../../layers/fleet/mirrors.ts";
import type { Route } from "../../layers/fleet/pool/route.ts";
import type { ModelStore } from "../../layers/fleet/worker-finder.ts";
import { withExplainedFaults } from "../../layers/store/blobs/faults.ts";
import { S3Blobs } from "../../layers/store/blobs/s3.ts";
import { baseOfStored } from "../../layers/store/catalog/stored-base.ts";
import { completeManifest } from "../../layers/store/catalog/stored-files.ts";
import { listStored } from "../../layers/store/catalog/stored-models.ts";
import { checkName, deployedFetchPolicy, type FetchPolicy } from "../../layers/store/pull/fetch-policy.ts";
import { blobKey, Store } from "../../layers/store/store.ts";
import { storedRefs } from "../../layers/store/stored-refs.ts";
import { storedRepository } from "../../layers/store/stored-repository.ts";

/** How long a model's description is used before the store is read again. */
const FRESH_MS = 60_000;

/** Imported on first use: many requests never need the architectures, and they would slow Lambda's cold start. */
const describing = () => import("../shared/vet.ts");

/** The gateway's view of the store: it reads the bucket, and has the sync state machine fill it. */
export class BucketModelStore implements ModelStore, FileLinker {
  readonly bucket: S3Blobs;
  readonly #store: Store;
  readonly #descriptions = new LRUCache<string, ModelDescription>({ max: 1000, ttl: FRESH_MS });
  readonly #fetchPolicy: FetchPolicy;
  readonly #mirrors: Mirrors;
  readonly #timeoutMs: number;

  constructor(location: string, settings: Deployment, mirrors: Mirrors, timeoutMs: number) {
    const url = parseBucketUrl(location);
    if (!url) throw new Error(`The store ${location} is not a bucket.`);
    this.bucket = new S3Blobs(url.bucket, url.prefix);
    this.#store = new Store(withExplainedFaults(this.bucket));
    this.#fetchPolicy = deployedFetchPolicy(settings);
    this.#mirrors = mirrors;
    this.#timeoutMs = timeoutMs;
  }

  async routeOf(name: HubName, job: JobKind, settings: Deployment): Promise<Route | undefined> {
    const { lacking, model } = await this.#describe(name);
    if (model) return (await describing()).routeModel(model, name, job, settings);
    checkName(this.#fetchPolicy, lacking.repository);
    return undefined;
  }

  forget(name: HubName): void {
    this.#descriptions.delete(nameKey(name));
  }

  async baseOf(name: HubName): Promise<HubName | undefined> {
    const manifest = await completeManifest(this.#store, name);
    return manifest && baseOfStored({ store: this.#store }, manifest);
  }

  async commitOf(name: HubName): Promise<string | undefined> {
    return (await this.#store.find(name))?.commit;
  }

  async kindOf(name: HubName): Promise<ModelKind> {
    return (await this.descriptionOf(name)).kind;
  }

  async descriptionOf(name: HubName): Promise<ModelDescription> {
    const { lacking, model } = await this.#describe(name);
    if (model) return model;
    throw new PilotlightError("model_not_found", `${describeName(lacking)} is not in the store.`);
  }

  async #describe(name: HubName) {
    const known = this.#descriptions.get(nameKey(name));
    if (known) return { model: known, lacking: undefined };
    const found = await (await describing()).describeStored(this.#store, name);
    this.#descriptions.set(nameKey(name), found.model);
    return found;
  }

  /** Has the model mirrored, and then its base if it is an adapter. It wakes no worker. */
  async pull(name: HubName, onStatus: (status: Status) => void, signal: AbortSignal): Promise<void> {
    const since = Date.now();
    const mirror = async (wanted: HubName | undefined, adapter?: HubName) => {
      if (!wanted || (await completeManifest(this.#store, wanted))) return;
      checkName(this.#fetchPolicy, wanted.repository);
      await this.#mirrors.waitForModel(wanted, {
        adapter,
        since,
        signal,
        onProgress: async (status) => onStatus(status),
      });
    };
    await mirror(name);
    await mirror(await this.baseOf(name), name);
  }

  list(): Promise<ModelListing[]> {
    return listStored(this.#store);
  }

  async repository(name: HubName): Promise<Repository> {
    const since = Date.now();
    const stored = await storedRepository(this.#store, name);
    if (stored) return stored;

    checkName(this.#fetchPolicy, name.repository);
    const signal = AbortSignal.timeout(this.#timeoutMs);
    await this.#mirrors.waitForModel(name, { since, signal, async onProgress() {} }).catch((error) => {
      if (!signal.aborted) throw error;
    });
    const mirrored = await storedRepository(this.#store, name);
    if (mirrored) return mirrored;
    throw new PilotlightError("model_loading", `${describeName(name)} is being mirrored. The work goes on: try again.`);
  }

  refs(repository: string): Promise<GitRef[]> {
    return storedRefs(this.#store, repository);
  }

  /** Files go by presigned link, since a Function URL carries 200 MB at most, and slowly. */
  link({ digest }: RepositoryFile): Promise<string> {
    return this.bucket.presignedUrl(blobKey(digest));
  }
}
