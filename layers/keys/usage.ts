// What each key has used, by model and day. A day is UTC's, and is written as 2026-01-31.

import * as z from "zod";
import { PilotlightError, quote } from "../core/errors.ts";
import type { Caller } from "../core/job.ts";

export const DAY_MS = 24 * 60 * 60 * 1000;

export const Usage = z.object({
  day: z.string().optional().describe("In UTC. Only in a daily report."),
  key: z.string(),
  model: z.string(),
  requests: z.int(),
  inputTokens: z.int(),
  outputTokens: z.int(),
  gpuHours: z.number().optional().describe("On AWS: the key's share of the hours for which GPU workers were up."),
});
export type Usage = z.infer<typeof Usage>;

/** What one job has used. `durationMs` is from its arrival to its end. */
export interface JobUsage extends Pick<Usage, "model" | "requests" | "inputTokens" | "outputTokens"> {
  pool?: string;
  durationMs: number;
}

/** Where a key stood against its limits as a job arrived. A figure for which the key has no limit may be 0. */
export interface Standing {
  tokensToday: number;
  runningJobs: number;
}

export interface Admission extends Standing {
  /** Absent if the job is refused. It frees the job's place, and records what it used. It never throws. */
  end?(usage: JobUsage | undefined): Promise<void>;
}

/** A key has its concurrency once for each, so that its batches never shut out its live requests. */
export type Traffic = "live" | "batch";

export interface UsageStore {
  /** Counts a job as running, unless its key has reached a limit. */
  admit(caller: Caller, traffic: Traffic): Promise<Admission>;
  /** Each row has its day. With `key`, only that key's rows. */
  list(since: string, key?: string): Promise<Usage[]>;
}

export function reachedLimit(caller: Caller, standing: Standing): "tokensPerDay" | "concurrency" | undefined {
  if (standing.tokensToday >= (caller.tokensPerDay ?? Infinity)) return "tokensPerDay";
  return standing.runningJobs >= (caller.concurrency ?? Infinity) ? "concurrency" : undefined;
}

export function dayOf(time: number): string {
  return new Date(time).toISOString().slice(0, 10);
}

export const IsoTime = z.union([z.iso.date(), z.iso.datetime({ offset: true })]);

export interface UsageQuery {
  since?: string;
  daily?: boolean;
  /** By default, every key. */
  key?: string;
}

export async function usageReport(store: UsageStore, query: UsageQuery): Promise<Usage[]> {
  const { since = "1970-01-01", daily, key } = query;
  if (!IsoTime.safeParse(since).success) {
    const message = `${quote(since)} is not a date. Write it as in ${dayOf(Date.now())}.`;
    throw new PilotlightError("invalid_request", message, { param: "since" });
  }
  const totals = new UsageTotals();
  const rows = await store.list(dayOf(Date.parse(since)), key);
  for (const { day, ...row } of rows) totals.add(daily ? { day, ...row } : row);
  return totals.rows();
}

/** Sums the rows of one day, key and model. */
export class UsageTotals {
  readonly #rows = new Map<string, Usage>();

  add(row: Usage): void {
    const id = [row.day, row.key, row.model].join("\n");
    const total = this.#rows.get(id);
    if (!total) return void this.#rows.set(id, { ...row });
    total.requests += row.requests;
    total.inputTokens += row.inputTokens;
    total.outputTokens += row.outputTokens;
    if (row.gpuHours !== undefined) total.gpuHours = (total.gpuHours ?? 0) + row.gpuHours;
  }

  /** By day, then key, then model. */
  rows(): Usage[] {
    return [...this.#rows].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => row);
  }
}
