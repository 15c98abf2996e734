import pLimit from "p-limit";
import pMap from "p-map";
import pRetry from "p-retry";
import { PilotlightError, quote } from "../core/errors.ts";
import type { Status } from "../core/job.ts";
import { progressReporter } from "../core/progress.ts";
import { Gone } from "./blobs/blob-store.ts";
import { claim } from "./claims.ts";
import type { Digest } from "./digest.ts";
import type { HubFile } from "./hub/download.ts";
import type { Manifest } from "./manifest.ts";
import { copyRange, copyWhole } from "./steps/copy.ts";
import { type Draft, draftOf, type StepContext, survey } from "./steps/draft.ts";
import { claimedKeys, type Plan, totalBytes } from "./steps/plan.ts";
import { publishFile, publishModel } from "./steps/publish.ts";
import { type Verification, verify } from "./steps/verify.ts";

const CONNECTIONS = 16;
/** Enough to copy one file while another is hashed. Each takes twice its size in the store for a moment. */
const LARGE_FILES_AT_ONCE = 2;

export interface PullOptions {
  /** Whether the name leaves an older commit for this one. */
  move: boolean;
  onStatus(status: Status): void;
}

/** Runs the steps of a plan in this process. Its limits on connections and memory hold for all its pulls together. */
export class Puller {
  readonly context: StepContext;
  readonly #connection = pLimit(CONNECTIONS);
  readonly #hashing = pLimit(1);

  constructor(context: StepContext) {
    this.context = context;
  }

  async pull(plan: Plan, { move, onStatus }: PullOptions): Promise<Manifest> {
    const { store, sizes } = this.context;
    const stored = plan.complete ? await store.manifest(plan.id, plan.commit) : undefined;
    if (stored) return store.pin(plan.askedAs, plan, { move }).then(() => stored);

    await claim(store, claimedKeys(plan));
    const wanted = missingFiles(plan);
    const progress = tally(progressReporter({ model: plan.id, phase: "mirroring" }, totalBytes(wanted), onStatus));
    const failure = new AbortController();
    const job = { plan, progress, failure };
    const digests = new Map<string, Digest>();
    const copyAll = (files: HubFile[], concurrency: number) =>
      pMap(files, async (file) => digests.set(file.path, await this.#copy(file, job)), { concurrency });

    try {
      await Promise.all([
        copyAll(
          wanted.filter(({ sizeBytes }) => sizeBytes <= sizes.smallBytes),
          CONNECTIONS,
        ),
        copyAll(
          wanted.filter(({ sizeBytes }) => sizeBytes > sizes.smallBytes),
          LARGE_FILES_AT_ONCE,
        ),
      ]);
    } catch (error) {
      failure.abort(error);
      throw error;
    }

    const files = await pMap(
      plan.files,
      async ({ held, ...file }) => {
        // Before the claim, a prune was free to take what the plan had found.
        const known = digests.get(file.path) ?? ((await store.holds(file)) ? file.digest : undefined);
        return { ...file, digest: known ?? (await this.#copy(file, job)) };
      },
      { concurrency: CONNECTIONS },
    );
    return publishModel(this.context, plan, files, { move });
  }

  /** Every step can be repeated, so a file whose store failed, or whose draft another process took, starts over. */
  #copy(file: HubFile, job: Job): Promise<Digest> {
    const { context } = this;
    const attempt = async () => {
      job.failure.signal.throwIfAborted();
      if (file.digest && !job.plan.force && (await context.store.holds(file))) return file.digest;
      if (file.sizeBytes > context.sizes.smallBytes) return this.#copyInParts(file, job);
      return (await this.#connection(() => copyWhole(context, job.plan, file))).digest;
    };
    return pRetry(attempt, { retries: 4, minTimeout: 100, shouldRetry: ({ error }) => isPassing(error) }).then(
      (digest) => {
        job.progress(file, "all", file.sizeBytes);
        return digest;
      },
      (error: unknown) => {
        if (!(error instanceof Gone)) throw error;
        const message = `Another process keeps changing the parts of ${quote(file.path)}. Try again when it is done.`;
        throw new PilotlightError("store_unavailable", message, { cause: error });
      },
    );
  }

  async #copyInParts(file: HubFile, job: Job): Promise<Digest> {
    const { context } = this;
    const draft = draftOf(context, job.plan, file);
    await this.#fill(draft, file, job);

    let verification: Verification | undefined;
    while (!verification?.digest) verification = await this.#hashing(() => verify(context, file, draft, verification));
    const { seal, digest } = verification;
    while (!(await publishFile(context, draft, { seal, digest }))) job.failure.signal.throwIfAborted();
    return digest;
  }

  async #fill(draft: Draft, file: HubFile, { plan, progress, failure }: Job): Promise<void> {
    const { context } = this;
    const present = await survey(context.store, draft);
    const missing = draft.parts.filter((_, index) => !present[index]);
    for (const entry of present) if (entry) progress(file, entry.key, entry.sizeBytes);

    const download = context.hub.download(plan, file);
    const ranges = missing.length > 1 && (await download.servesRanges()) ? missing.map((part) => [part]) : [missing];
    const copy = (parts: Draft["parts"]) => async () => {
      failure.signal.throwIfAborted();
      // Another process may have finished the file, and removed its parts.
      if (!plan.force && (await context.store.holds(file))) throw new Gone(draft.prefix);
      await copyRange(context, download, parts, ({ key }, doneBytes) => progress(file, key, doneBytes));
    };
    const shouldRetry = ({ error }: { error: Error }) => isPassing(error) && !(error instanceof Gone);
    const copyPatiently = (parts: Draft["parts"]) =>
      this.#connection(() => pRetry(copy(parts), { retries: 2, minTimeout: 100, shouldRetry }));
    await pMap(ranges, copyPatiently, { concurrency: CONNECTIONS });
  }
}

interface Job {
  plan: Plan;
  progress(file: HubFile, piece: string, doneBytes: number): void;
  /** Once one file has failed, the others start nothing new. */
  failure: AbortController;
}

/** One of each content that the store lacks. */
export function missingFiles({ files }: Plan): HubFile[] {
  return [...new Map(files.filter(({ held }) => !held).map((file) => [file.digest ?? file.path, file])).values()];
}

function isPassing(error: Error): boolean {
  return error instanceof Gone || PilotlightError.from(error).code === "store_unavailable";
}

/** Adds up how far each piece of each file has come, though a piece may be done twice. */
function tally(report: (doneBytes: number) => void): Job["progress"] {
  const byPiece = new Map<string, number>();
  const byFile = new Map<string, number>();
  let total = 0;
  return ({ path, sizeBytes }, piece, doneBytes) => {
    const before = byFile.get(path) ?? 0;
    const key = `${path}\n${piece}`;
    const after = Math.min(sizeBytes, before + doneBytes - (byPiece.get(key) ?? 0));
    byPiece.set(key, doneBytes);
    byFile.set(path, after);
    total += after - before;
    report(total);
  };
}
