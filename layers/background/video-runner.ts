import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { PilotlightError } from "../core/errors.ts";
import { type Backend, describeStatus } from "../core/job.ts";
import { joinParts } from "../core/media-file.ts";
import type { FilePart, VideoJob } from "../core/media-job.ts";
import type { Video, VideoStore } from "./video-store.ts";

const HEARTBEAT_MS = 1000;

export type StoredVideoJob = VideoJob & { id: string };

export interface VideoRunnerOptions {
  backend: Pick<Backend, "run">;
  videoStore: VideoStore;
  log: Logger;
}

/** Runs a job and keeps its video's record up to date, until it ends or the video is removed. It never throws. */
export async function runVideoJob(job: StoredVideoJob, options: VideoRunnerOptions): Promise<void> {
  const { backend, videoStore, log } = options;
  const ended = new AbortController();
  let report: Omit<Video["report"], "at"> = { waitingFor: "starting" };

  /** A failed heartbeat is only logged, so an outage of the video store loses no work. */
  async function sendHeartbeat(): Promise<void> {
    try {
      const isKept = await videoStore.set(job.id, "report", { ...report, at: Date.now() });
      if (!isKept) ended.abort(new PilotlightError("cancelled", "The video was deleted."));
    } catch (err) {
      log.warn({ video: job.id, err }, "could not update video record");
    }
  }

  async function sendHeartbeats(): Promise<void> {
    while (await sleep(HEARTBEAT_MS, true, { signal: ended.signal }).catch(() => false)) await sendHeartbeat();
  }

  /** A job that ends with no `finish` event has been handed to a worker, which runs this same function. */
  async function run(): Promise<void> {
    const parts: FilePart[] = [];
    for await (const event of backend.run(job, ended.signal)) {
      if (event.type === "status") report = { waitingFor: describeStatus(event) };
      if (event.type === "progress") report = { percent: Math.floor((100 * event.done) / event.total) };
      if (event.type === "file") parts.push(event);
      if (event.type === "accepted") {
        report = {};
        await sendHeartbeat();
      }
      if (event.type === "finish") {
        const { bytes } = joinParts(parts);
        await videoStore.writeFile(job.id, bytes);
        await videoStore.set(job.id, "outcome", { at: Date.now(), sizeBytes: bytes.length });
      }
    }
  }

  async function fail(thrown: unknown): Promise<void> {
    if (ended.signal.aborted) return;
    const error = PilotlightError.from(thrown);
    if (error.status >= 500) log.error({ video: job.id, code: error.code }, error.detail);
    await videoStore.set(job.id, "outcome", { at: Date.now(), failure: error.toPublicFailure() });
  }

  const heartbeats = sendHeartbeats();
  await run()
    .catch(fail)
    .catch((err) => log.warn({ video: job.id, err }, "could not update video record"));
  ended.abort();
  await heartbeats;
}
