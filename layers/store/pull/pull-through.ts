import { PilotlightError, quote } from "../../core/errors.ts";
import type { Status } from "../../core/job.ts";
import { describeName, type HubName, nameKey } from "../../core/model-name.ts";
import type { ByteRange, FileReader, GitRef, Repository, RepositoryFile } from "../../core/repository.ts";
import { SingleFlight } from "../../system/single-flight.ts";
import { digesterOf } from "../digest.ts";
import type { Snapshot } from "../hub/contents.ts";
import type { Manifest, StoredFile } from "../manifest.ts";
import { damagedPush } from "../pushed-names.ts";
import type { StepContext } from "../steps/context.ts";
import type { Plan } from "../steps/plan.ts";
import { blobKey, damagedBlob } from "../store.ts";
import { storedRefs } from "../stored-refs.ts";
import { storedRepository } from "../stored-repository.ts";
import { checkName, type FetchPolicy } from "./fetch-policy.ts";
import type { Puller } from "./puller.ts";
import { planSnapshot, snapshotUnderPolicy, type Vet } from "./request-plan.ts";

/** The store as a pull-through cache of the Hub: a missing model is fetched on demand, if the policy allows. */
export class PullThrough implements FileReader {
  readonly policy: FetchPolicy;
  readonly #puller: Puller;
  /** Concurrent requests for one model ask the Hub once, though each vets the model for itself. */
  readonly #snapshots = new SingleFlight<Snapshot>();
  /** Blob versions that failed their digest, by key, so that a client cannot resume one with a range request. */
  readonly #damagedVersions = new Map<string, string>();

  constructor(puller: Puller, policy: FetchPolicy) {
    this.#puller = puller;
    this.policy = policy;
  }

  /** Checks no blob, since a client of the Hub routes calls this for each file. `read` checks the one it serves. */
  async repository(name: HubName): Promise<Repository> {
    return (await storedRepository(this.#puller.context.store, name)) ?? this.fill(name);
  }

  refs(repository: string): Promise<GitRef[]> {
    return storedRefs(this.#puller.context.store, repository);
  }

  /** A whole file is hashed on its way. A range cannot be, but is refused once its blob is known to be damaged. */
  async *read(file: RepositoryFile, range: ByteRange): AsyncGenerator<Uint8Array> {
    const { blobs } = this.#puller.context.store;
    const key = blobKey(file.digest);
    const message = `The store's copy of ${quote(file.path)} is lost or damaged. "pilotlight verify" names the repair.`;
    const entry = await blobs.stat(key);
    if (entry?.sizeBytes !== file.sizeBytes || this.#damagedVersions.get(key) === entry.version) {
      throw new PilotlightError("store_damaged", message);
    }
    if (range.end === range.start) return;
    if (range.end - range.start < file.sizeBytes) return yield* blobs.read(key, range);

    // The last chunk is held back until the digest is checked, so that a damaged download never looks complete.
    const digester = digesterOf(file);
    let last: Uint8Array | undefined;
    for await (const chunk of blobs.read(key, range)) {
      if (last) yield last;
      digester.update(chunk);
      last = chunk;
    }
    if (digester.finish() !== file.digest) {
      this.#damagedVersions.set(key, entry.version);
      throw new PilotlightError("store_damaged", message);
    }
    if (last) yield last;
  }

  /** Fetches a damaged file again from the same commit, or throws an error that says how to. */
  async repair(model: Manifest, file: StoredFile, onStatus: (status: Status) => void): Promise<void> {
    if (model.pushed) throw damagedPush(model, file);
    try {
      checkName(this.policy, model.id);
      await this.#puller.repair(model, file, onStatus);
    } catch (cause) {
      if (PilotlightError.from(cause).code === "store_full") throw cause;
      throw damagedBlob(
        describeName({ repository: model.id, tag: model.quantization, revision: model.commit }),
        file,
        cause,
      );
    }
  }

  /** Fetches whatever the store lacks of a model. */
  async fill(
    name: HubName,
    vet?: Vet,
    onStatus: (status: Status) => void = () => {},
    signal?: AbortSignal,
  ): Promise<Manifest> {
    const { context } = this.#puller;
    const { policy } = this;
    const snapshot = await this.#snapshots.run(nameKey(name), onStatus, () =>
      snapshotUnderPolicy(policy, context, name),
    );
    const planned = await planSnapshot({ policy, context, name, snapshot }, vet);
    return this.#puller.pull(planned, { move: false, onStatus, signal });
  }
}

/** The plan that `fill` would run, for a sync on AWS. */
export async function planUnderPolicy(
  policy: FetchPolicy,
  context: StepContext,
  name: HubName,
  vet?: Vet,
): Promise<Plan> {
  return planSnapshot({ policy, context, name, snapshot: await snapshotUnderPolicy(policy, context, name) }, vet);
}
