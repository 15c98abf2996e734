// What jobs and loaded models report, for logs and metrics.

import type { EventEmitter } from "node:events";
import * as z from "zod";
import type { ErrorCode } from "./errors.ts";
import type { Delta, Finish, Job, JobEvent } from "./job.ts";
import { ENGINE_NAMES, type EngineName, type Placement } from "./model-description.ts";

/** How a job went. It holds nothing that a client wrote, so it may be logged. */
export interface JobSummary {
  kind: Job["kind"];
  /** The name of its API key, if the server has keys. */
  key?: string;
  /** Absent if the job ended before its model was found. */
  model?: string;
  outcome: "done" | ErrorCode;
  promptTokens: number;
  /** Counts only the choices that finished. */
  cachedTokens: number;
  completionTokens: number;
  firstTokenMs?: number;
  durationMs: number;
}

/** Counts a job's tokens from its events: as its reply does, or as far as it ran if it has none. */
export class TokenTally {
  #acceptedTokens = 0;
  /** The last word on each choice. */
  readonly #choices = new Map<number, NonNullable<Delta["usage"]> & Partial<Pick<Finish, "cachedTokens">>>();

  add(event: JobEvent): void {
    if (event.type === "accepted") this.#acceptedTokens = event.promptTokens;
    if (event.type === "finish") this.#choices.set(event.choice, event);
    if (event.type !== "delta") return;
    const earlier = this.#choices.get(event.choice)?.completionTokens ?? 0;
    this.#choices.set(event.choice, event.usage ?? { completionTokens: earlier + 1 });
  }

  get counts(): Pick<JobSummary, "promptTokens" | "cachedTokens" | "completionTokens"> {
    const counts = { promptTokens: this.#acceptedTokens, cachedTokens: 0, completionTokens: 0 };
    for (const { promptTokens = 0, cachedTokens = 0, completionTokens } of this.#choices.values()) {
      counts.promptTokens += promptTokens;
      counts.cachedTokens += cachedTokens;
      counts.completionTokens += completionTokens;
    }
    return counts;
  }
}

/** A text engine's KV cache, and the sequences that compete for it. */
export interface CacheUsage {
  blocks: number;
  /** The blocks that a sequence holds. The rest are free, though the prefix cache may still know their contents. */
  usedBlocks: number;
  running: number;
  waiting: number;
  preemptions: number;
  /** All that were verified, from prompt lookup or a draft model. */
  draftTokens: number;
  acceptedDraftTokens: number;
}

export interface ProcessUsage {
  /** Unknown for an outside engine on Windows. */
  residentBytes?: number;
  cache?: CacheUsage;
}

export interface HostUsage {
  queued: number;
  maxQueue: number;
  /** An outside engine's `precision` is the model's published quantization, if it has one. */
  models: ({ id: string; engine: EngineName; precision: string } & ProcessUsage)[];
}

const HOLD_FIELDS = {
  model: z.string(),
  held: z.boolean(),
  heldUntil: z.string().optional().describe("In ISO 8601. Absent if it is held until it is stopped."),
  pool: z.string().optional().describe("On AWS."),
};

/** A model's process, as `ps` lists it. */
export const RunningModel = z.object({
  ...HOLD_FIELDS,
  worker: z.int().optional().describe("On AWS, its worker's number in the pool."),
  state: z.enum(["loading", "ready", "stopping"]),
  engine: z.enum(ENGINE_NAMES),
  device: z.string(),
  precision: z.string(),
  memoryBytes: z.number().describe("Reserved for it on its device, with its KV cache."),
  residentBytes: z.number().optional().describe("What its process takes of the machine's memory."),
  jobs: z.int(),
});
export type RunningModel = z.infer<typeof RunningModel>;

/** What `warm` did. */
export const Hold = z.object({
  ...HOLD_FIELDS,
  seconds: z.int().optional(),
  instanceType: z.string().optional().describe("On AWS, the pool's first."),
  gpuHours: z.number().optional().describe("On AWS, what the hold takes from the budget."),
});
export type Hold = z.infer<typeof Hold>;

/** A hold that begins now. With no `seconds` it has no end. */
export function holdOf(model: string, seconds?: number): Hold {
  const heldUntil = seconds === undefined ? undefined : new Date(Date.now() + 1000 * seconds).toISOString();
  return { model, held: true, heldUntil, seconds };
}

/** What `GET /workers` answers. A function, since only the OpenAPI document needs the schema itself. */
export function workerReportSchema() {
  const worker = z.object({
    worker: z.int().describe("Its number in the pool."),
    engine: z.enum(ENGINE_NAMES).optional(),
    state: z.enum(["starting", "ready", "yielding", "silent", "stopping", "failed"]),
    startedAt: z.string().describe("In ISO 8601."),
    jobs: z.int(),
    error: z.string().optional().describe("Why it failed to start."),
  });
  const pool = z.object({
    name: z.string(),
    instanceType: z.string().describe("The pool's first."),
    dollarsPerWorkerHour: z.number().optional().describe("On demand in us-east-1, if that type's price is known."),
    maxWorkers: z.int(),
    workerHoursThisMonth: z.number(),
    workers: z.array(worker),
  });
  const budget = z.object({ usedHours: z.number(), limitHours: z.number(), renewsOn: z.string() });
  return z.object({ pools: z.array(pool), budget: budget.describe("The month's, in GPU hours.") });
}
export type WorkerReport = z.infer<ReturnType<typeof workerReportSchema>>;

export type UnloadReason = "idle" | "memory" | "shutdown" | "ended";

export type ModelEvents = EventEmitter<{
  loaded: [model: string, seconds: number, placement: Placement];
  loadFailed: [];
  unloaded: [model: string, reason: UnloadReason];
}>;
