// Mirrors that requests wait for. Waiters share a record in the table, whose id names the execution. StartExecution
// is idempotent while the execution runs, so every waiter may call it, and there is no lock to go stale.
// A mirror is cancelled by giving its record another id: its execution then fails to write its progress, and ends.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { ExecutionAlreadyExists, SFNClient, StartExecutionCommand } from "@aws-sdk/client-sfn";
import * as z from "zod";
import { MIRRORS_PARTITION } from "../config/resources.ts";
import { Failure, isCancellation, PilotlightError } from "../core/errors.ts";
import { JOB_VERBS, type JobKind, type Status } from "../core/job.ts";
import { describeName, type HubName, isSameName, nameKey } from "../core/model-name.ts";
import { type Download, downloadCancelled, FAILED_DOWNLOAD_LISTED_MS } from "../core/progress.ts";
import { CLIENT_CONFIG } from "./pool/client-config.ts";
import { Route } from "./pool/route.ts";
import type { Timing } from "./pool/slot.ts";
import type { Table } from "./pool/table.ts";

/** The TTL of a mirror's record. An execution times out sooner. */
const RECORD_TTL_SECONDS = 7 * 86_400;

/** Identifies a mirror's record. An execution gets it as the `ticket` of its input. */
export const MirrorRef = z.object({
  pk: z.string(),
  sk: z.string(),
  id: z.string(),
  /** The kind of job for which the model is vetted first. The Hub routes give none. */
  job: z.enum(Object.keys(JOB_VERBS) as JobKind[]).optional(),
  /** Set if the model is wanted as this adapter's base. It was vetted with the adapter, and needs no pool of its own. */
  adapter: z.string().optional(),
});
export type MirrorRef = z.infer<typeof MirrorRef>;

const MirrorRecord = MirrorRef.extend({
  model: z.string(),
  expiresAt: z.number(),
  /** The bytes to copy. Set once the model has been found, allowed and vetted. */
  totalBytes: z.number().optional(),
  route: Route.optional(),
  doneBytes: z.number().default(0),
  compiling: z.boolean().optional(),
  /** The requests that wait for it. A killed gateway's stays counted, so the mirror then runs to its end. */
  waiting: z.number().default(0),
  /** A waiter has left without cancelling, and counts on finding the model when it comes back. */
  isLeftRunning: z.boolean().optional(),
  ended: z.object({ at: z.number(), failure: Failure.optional() }).optional(),
});
type MirrorRecord = z.infer<typeof MirrorRecord>;

const STOPPED: Failure = { code: "mirror_failed", message: "The mirror was stopped before it ended. Try again." };

export interface WaitOptions {
  job?: JobKind;
  adapter?: HubName;
  /** When the store was seen to lack the model. A mirror that ended earlier does not count. */
  since: number;
  /** Called only once the model has been vetted. */
  onProgress(status: Status, route?: Route): Promise<void>;
  signal: AbortSignal;
}

export class Mirrors {
  readonly #machine: string;
  readonly #table: Table;
  readonly #timing: Timing;
  readonly #client = new SFNClient(CLIENT_CONFIG);

  constructor(machine: string, table: Table, timing: Timing) {
    this.#machine = machine;
    this.#table = table;
    this.#timing = timing;
  }

  /** Resolves when the model is in the store. */
  async waitForModel(name: HubName, options: WaitOptions): Promise<void> {
    const { job, since, signal } = options;
    const adapter = options.adapter && describeName(options.adapter);
    // Each kind of job has its own record, so the refusal of a wrong kind does not reach a right one.
    const key = { pk: MIRRORS_PARTITION, sk: `${nameKey(name)} ${job ?? (adapter ? "base" : "download")}` };
    for (;;) {
      signal.throwIfAborted();
      const record = await this.#table.get(key, MirrorRecord);
      if (!record || (record.ended && record.ended.at < since)) {
        const expiresAt = Math.round(Date.now() / 1000) + RECORD_TTL_SECONDS;
        const fresh = { ...key, id: randomUUID(), job, adapter, model: describeName(name), expiresAt };
        await this.#table.claim(fresh, record);
      } else if (record.ended?.failure) {
        throw PilotlightError.fromFailure(record.ended.failure);
      } else if (record.ended) {
        return;
      } else if (await this.#table.add(record, "waiting", 1)) {
        await this.#follow(record, options).catch(async (error: unknown) => {
          await this.#leave(record, signal.reason);
          throw error;
        });
      }
    }
  }

  /** Keeps a record's execution running, and reports its progress, until the record has ended or been replaced. */
  async #follow(joined: MirrorRecord, { onProgress, signal }: WaitOptions): Promise<void> {
    let seenAt = 0;
    let record: MirrorRecord | undefined = joined;
    while (record?.id === joined.id && !record.ended) {
      signal.throwIfAborted();
      if (Date.now() - seenAt < this.#timing.inspectMs) {
        if (record.totalBytes !== undefined) await onProgress(statusOf(record, record.totalBytes), record.route);
        await sleep(this.#timing.pollMs, undefined, { signal });
      } else if (await this.#ensureRunning(record)) {
        seenAt = Date.now();
      } else {
        // An execution that was stopped before this wait began gets the time 0, so the next poll replaces it.
        await this.#table.setOnce(record, "ended", { at: seenAt && Date.now(), failure: STOPPED });
      }
      record = await this.#table.get(joined, MirrorRecord);
    }
  }

  /** Those that requests have started, once their models are vetted. A bulk mirror keeps no records. */
  async list(): Promise<Download[]> {
    return (await this.#listed()).map(({ model, doneBytes, totalBytes = 0, waiting, ended }) => ({
      model,
      // A task that is retried counts its bytes again.
      doneBytes: Math.min(doneBytes, totalBytes),
      totalBytes,
      waiting: ended ? 0 : waiting,
      error: ended?.failure && PilotlightError.fromFailure(ended.failure).toPublicFailure().message,
    }));
  }

  /** Stops a model's mirrors, but for those that a request waits for, and forgets its failure. */
  async cancel(model: string): Promise<void> {
    for (const record of await this.#listed()) {
      if (isSameName(record.model, model) && (record.ended || record.waiting <= 0)) await this.#stop(record);
    }
  }

  async #listed(): Promise<MirrorRecord[]> {
    const isListed = ({ totalBytes, ended }: MirrorRecord) =>
      totalBytes !== undefined &&
      (!ended || (ended.failure !== undefined && Date.now() - ended.at < FAILED_DOWNLOAD_LISTED_MS));
    return (await this.#table.list(MIRRORS_PARTITION, MirrorRecord)).filter(isListed);
  }

  async #leave(joined: MirrorRecord, reason: unknown): Promise<void> {
    if (!isCancellation(reason)) await this.#table.set(joined, "isLeftRunning", true);
    await this.#table.add(joined, "waiting", -1);
    const record = isCancellation(reason) ? await this.#table.get(joined, MirrorRecord) : undefined;
    if (record?.id === joined.id && !record.ended && record.waiting <= 0 && !record.isLeftRunning)
      await this.#stop(record);
  }

  /** The record ends at the time 0, so a waiter who has just joined replaces it, and the copy resumes. */
  async #stop(record: MirrorRecord): Promise<void> {
    const stopped = { ...record, id: randomUUID(), ended: { at: 0 } };
    await this.#table.claim(stopped, record);
  }

  /** Starts the record's execution unless it is running. Returns false if it has closed. */
  async #ensureRunning(record: MirrorRecord): Promise<boolean> {
    const input = JSON.stringify({ model: record.model, ticket: MirrorRef.parse(record) });
    try {
      await this.#client.send(new StartExecutionCommand({ stateMachineArn: this.#machine, name: record.id, input }));
      return true;
    } catch (error) {
      if (error instanceof ExecutionAlreadyExists) return false;
      throw error;
    }
  }
}

/** Lets an execution write its progress to the record that its waiters poll. `planned` and `copied` throw once it is cancelled. */
export function progressWriter(table: Table, ref: MirrorRef, model: string) {
  async function orCancelled(written: Promise<boolean>): Promise<void> {
    if (!(await written)) throw downloadCancelled(model);
  }
  return {
    async planned(totalBytes: number, route?: Route): Promise<void> {
      if (route) await table.set(ref, "route", route);
      await table.set(ref, "doneBytes", 0);
      await orCancelled(table.set(ref, "totalBytes", totalBytes));
    },
    copied: (bytes: number) => orCancelled(table.add(ref, "doneBytes", bytes)),
    compiling: () => table.set(ref, "compiling", true),
    ended: (failure?: Failure) => table.setOnce(ref, "ended", { at: Date.now(), failure }),
  };
}

function statusOf({ model, doneBytes, compiling }: MirrorRecord, totalBytes: number): Status {
  if (compiling) return { type: "status", model, phase: "compiling" };
  if (doneBytes >= totalBytes) return { type: "status", model, phase: "verifying" };
  return { type: "status", model, phase: "mirroring", progress: { doneBytes, totalBytes } };
}
