import pLimit from "p-limit";
import pMap from "p-map";
import { isCancellation } from "../../core/errors.ts";
import type { Status } from "../../core/job.ts";
import { describeName } from "../../core/model-name.ts";
import { progressReporter } from "../../core/progress.ts";
import { SingleFlight } from "../../system/single-flight.ts";
import { claim } from "../claims.ts";
import type { Digest } from "../digest.ts";
import { Downloads, type Waiter } from "../downloads.ts";
import type { HubFile, Origin } from "../hub/contents.ts";
import type { Download } from "../hub/download.ts";
import type { Manifest, StoredFile } from "../manifest.ts";
import type { StepContext } from "../steps/context.ts";
import { copyRange, copyWhole } from "../steps/copy.ts";
import { claimedKeys, missingFiles, type Plan, totalBytes } from "../steps/plan.ts";
import { pinPlan, publishFile, publishModel } from "../steps/publish.ts";
import { withRetries } from "../steps/retry.ts";
import { type Part, stagedFileOf } from "../steps/staging.ts";
import { type Verified, verify } from "../steps/verify.ts";
import { adoptParts, adoptWhole } from "./adopt.ts";
import { type FileProgress, sumProgress } from "./file-progress.ts";
import { FileTransfer, type Transfer } from "./file-transfer.ts";
import { findCachedFiles } from "./hub-cache.ts";

const FILES_AT_ONCE = 8;
const RANGES_AT_ONCE = 16;

interface PullOptions extends Waiter {
  /** Whether a name that is pinned to an older commit moves to this one. */
  move: boolean;
}

interface Pull {
  plan: Origin & Pick<Plan, "force">;
  /** Fires when the pull is cancelled or one file has failed, so that the others start nothing new. */
  signal: AbortSignal;
  progress: FileProgress;
}

/** Runs the steps of a plan in this process. Its memory limits are shared by all its pulls. */
export class Puller {
  readonly context: StepContext;
  readonly downloads = new Downloads<Manifest>();
  readonly #hubCache: string | undefined;
  readonly #transfer: FileTransfer;
  readonly #repairs = new SingleFlight<Digest>();
  readonly #smallFile = pLimit(FILES_AT_ONCE);
  readonly #readBack = pLimit(1);

  /** `hubCache` is the folder of Hugging Face's own cache. A file that is found there is not downloaded. */
  constructor(context: StepContext, hubCache?: string) {
    this.context = context;
    this.#hubCache = hubCache;
    this.#transfer = new FileTransfer(context);
  }

  /** Concurrent pulls of the same files, under whatever names, fetch them once. */
  async pull(plan: Plan, { move, ...waiter }: PullOptions): Promise<Manifest> {
    const key = JSON.stringify([plan.id, plan.commit, plan.force, plan.files.map(({ path }) => path)]);
    const model = describeName({ repository: plan.id, tag: plan.quantization, revision: "main" });
    const manifest = await this.downloads.run(key, model, waiter, (onStatus, signal) =>
      this.#run(plan, { move, onStatus, signal }),
    );
    await pinPlan(this.context.store, plan, { move });
    return manifest;
  }

  /** Fetches a stored file again, over its damaged blob. The old blob stays until the new one has been verified. */
  repair({ id, commit }: Origin, file: StoredFile, onStatus: (status: Status) => void): Promise<Digest> {
    return this.#repairs.run(file.digest, onStatus, (notify) => {
      const report = progressReporter({ model: id, phase: "mirroring" }, file.sizeBytes, notify);
      const { signal } = new AbortController();
      return this.#copyWithRetry(file, { plan: { id, commit, force: true }, signal, progress: sumProgress(report) });
    });
  }

  async #run(plan: Plan, { move, onStatus, signal }: Required<PullOptions>): Promise<Manifest> {
    const { store } = this.context;
    const stored = plan.complete ? await store.manifest(plan.id, plan.commit, plan.quantization) : undefined;
    if (stored) return stored;

    await claim(store, claimedKeys(plan));
    const failure = new AbortController();
    const report = progressReporter({ model: plan.id, phase: "mirroring" }, totalBytes(missingFiles(plan)), onStatus);
    const pull = { plan, signal: AbortSignal.any([signal, failure.signal]), progress: sumProgress(report) };

    // Two paths can have the same content. Files that the plan found stored are checked again: a prune may have run.
    const copies = new Map<string, Promise<Digest>>();
    const copyOnce = async ({ path, sizeBytes, digest, held }: Plan["files"][number]) => {
      const progress = held ? () => {} : pull.progress;
      const copy =
        copies.get(digest ?? path) ?? this.#copyWithRetry({ path, sizeBytes, digest }, { ...pull, progress });
      copies.set(digest ?? path, copy);
      return { path, sizeBytes, digest: await copy };
    };
    const files = await pMap(plan.files, copyOnce, { concurrency: FILES_AT_ONCE }).catch((error: unknown) => {
      failure.abort(error);
      throw error;
    });
    return publishModel(this.context, plan, files, { move });
  }

  async #copyWithRetry(file: HubFile, pull: Pull): Promise<Digest> {
    const digest = await withRetries(file, () => this.#copy(file, pull));
    pull.progress(file, "all", file.sizeBytes);
    return digest;
  }

  async #copy(file: HubFile, { plan, signal, progress }: Pull): Promise<Digest> {
    const { context } = this;
    signal.throwIfAborted();
    if (file.digest && !plan.force && (await context.store.holds(file))) return file.digest;

    const isSmall = file.sizeBytes <= context.sizes.smallBytes;
    const staged = stagedFileOf(context, plan, file);
    const onProgress = ({ start }: Part, doneBytes: number) => {
      // A cancelled pull drops its connections at their next bytes. After a failure, parts under way are worth ending.
      if (isCancellation(signal.reason)) throw signal.reason;
      progress(file, String(start), doneBytes);
    };
    for (const cached of this.#hubCache ? await findCachedFiles(this.#hubCache, plan, file) : []) {
      const digest = await (isSmall
        ? this.#smallFile(() => adoptWhole(context, file, cached))
        : adoptParts(context, this.#transfer, { file, staged, download: cached, signal, onProgress }));
      if (digest) return digest;
    }
    if (isSmall) return this.#smallFile(() => copyWhole(context, plan, file));

    const download = context.hub.download(plan, file);
    const transfer = { file, staged, download, signal, onProgress };
    const ranged = staged.parts.length === 1 || (await download.servesRanges());
    const isOnePass = ranged && this.#transfer.fitsInMemory(staged);
    const verified = await (isOnePass ? this.#transfer.run(transfer) : this.#copyThenVerify(transfer, ranged));
    while (!(await publishFile(context, staged, verified))) signal.throwIfAborted();
    return verified.digest;
  }

  async #copyThenVerify(transfer: Transfer & { download: Download }, ranged: boolean): Promise<Verified> {
    const { file, staged, download, signal, onProgress } = transfer;
    const { context } = this;
    const ranges = ranged ? staged.parts.map((part) => [part]) : [staged.parts];
    const copy = (parts: Part[]) => copyRange(context, download, parts, onProgress);
    await pMap(ranges, copy, { concurrency: RANGES_AT_ONCE, signal });
    return this.#readBack(async () => {
      let result = await verify(context, file, staged);
      while (!("digest" in result)) result = await verify(context, file, staged, result);
      return result;
    });
  }
}
