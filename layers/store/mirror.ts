import { PilotlightError } from "../core/errors.ts";
import type { Status } from "../core/job.ts";
import { describeName, type HubName } from "../core/model-name.ts";
import { checkSize } from "./allowance.ts";
import { parseNameOrUrl, type Wanted } from "./model-list.ts";
import type { Puller } from "./pull.ts";
import { missingFiles, type PlanOptions, plan, totalBytes } from "./steps/plan.ts";

export const RESULTS = ["copied", "unchanged", "skipped", "failed"] as const;

export interface Outcome {
  model: string;
  result: (typeof RESULTS)[number];
  commit?: string;
  sizeBytes?: number;
  /** What the store lacked of it. */
  fetchedBytes?: number;
  reason?: string;
}

export interface MirrorOptions extends PlanOptions {
  limit?: number;
  maxModelBytes?: number;
  /** Models that are already stored count too, so that a rerun chooses the same ones. */
  maxTotalBytes?: number;
  onStatus(status: Status): void;
}

/** Brings one model to the newest commit of its branch. */
export async function mirrorModel(puller: Puller, name: HubName, options: MirrorOptions): Promise<Outcome> {
  const { context } = puller;
  const planned = await plan(context, name, await context.hub.snapshot(name), options);
  const { id, commit, files, complete } = planned;
  const sizeBytes = totalBytes(files);
  checkSize(id, sizeBytes, options.maxModelBytes, "--max-model-size");
  checkSize(id, sizeBytes, options.maxTotalBytes, "--max-total-size");
  if (!options.dryRun) await puller.pull(planned, { move: true, onStatus: options.onStatus });

  const model = describeName({ ...name, repository: id });
  const fetchedBytes = totalBytes(missingFiles(planned));
  return { model, result: complete ? "unchanged" : "copied", commit, sizeBytes, fetchedBytes };
}

/** One model after another, keeping none in memory. It goes on past any failure but the store's own. */
export async function* mirror(
  puller: Puller,
  models: AsyncIterable<Wanted> | Iterable<Wanted>,
  { limit = Infinity, maxTotalBytes = Infinity, ...options }: MirrorOptions,
): AsyncGenerator<Outcome> {
  let count = 0;
  let roomBytes = maxTotalBytes;
  for await (const { text, line } of models) {
    try {
      const name = parseNameOrUrl(text, puller.context.hub.url);
      const outcome = await mirrorModel(puller, name, { ...options, maxTotalBytes: roomBytes });
      roomBytes -= outcome.sizeBytes ?? 0;
      yield outcome;
    } catch (thrown) {
      const { code, detail } = PilotlightError.from(thrown);
      const result = code === "model_gated" || code === "model_too_large" ? "skipped" : "failed";
      yield { model: text, result, reason: line && code === "invalid_request" ? `Line ${line}: ${detail}` : detail };
      if (code === "store_full" || code === "store_unavailable") throw thrown;
    }
    if (++count >= limit) return;
  }
}
