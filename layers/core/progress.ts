import * as z from "zod";
import { PilotlightError } from "./errors.ts";
import type { Status } from "./job.ts";

/** A model on its way from the Hub to the store. */
export const Download = z.object({
  model: z.string(),
  doneBytes: z.number(),
  totalBytes: z.number().describe("Of the files that the store lacked."),
  waiting: z.int().describe("The requests that wait for it."),
  error: z.string().optional().describe("Why it failed. It is then listed for ten more minutes."),
});
export type Download = z.infer<typeof Download>;

export const FAILED_DOWNLOAD_LISTED_MS = 10 * 60 * 1000;

export function downloadCancelled(model: string): PilotlightError {
  return new PilotlightError("cancelled", `The download of ${model} was cancelled.`);
}

/** Throttles progress: reports the start, and then each whole percent, however often it is called. */
export function progressReporter(
  status: Omit<Status, "type" | "progress">,
  totalBytes: number,
  onStatus: (status: Status) => void,
): (doneBytes: number) => void {
  let reported = -1;
  const report = (doneBytes: number) => {
    const percent = Math.floor((100 * doneBytes) / totalBytes);
    if (!(percent > reported)) return;
    reported = percent;
    onStatus({ type: "status", ...status, progress: { doneBytes, totalBytes } });
  };
  report(0);
  return report;
}
