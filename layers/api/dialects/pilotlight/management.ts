// What the routes that manage models share.

import { addAbortListener } from "node:events";
import * as z from "zod";
import { cancelledError } from "../../../background/cancellations.ts";
import { PilotlightError } from "../../../core/errors.ts";
import type { ModelManagement, RouteContext } from "../common/route.ts";

export const modelField = z.string().trim().min(1).describe("A model's name, or an alias.");

export function managementOf({ management }: Pick<RouteContext, "management">): ModelManagement {
  if (management) return management;
  throw new PilotlightError(
    "invalid_request",
    "This server hands every job to an upstream server, and loads no model.",
  );
}

/** Answers before a client would give up, whether or not `work` heeds its signal. */
export async function inTime<Result>(
  { request, coldStartMs, cancellations }: Pick<RouteContext, "request" | "coldStartMs" | "cancellations">,
  problem: string,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const waiting = new AbortController();
  const signal = AbortSignal.any([request.signal, waiting.signal]);
  const unfinished = new PilotlightError("model_loading", `${problem} The work goes on: try again.`);
  const timer = setTimeout(() => waiting.abort(unfinished), coldStartMs);
  const id = request.headers.get("x-client-request-id");
  const unwatch = id ? cancellations.watch([id])(() => waiting.abort(cancelledError())) : undefined;
  const aborted = new Promise<never>((_, reject) => addAbortListener(signal, () => reject(signal.reason)));
  try {
    return await Promise.race([aborted, Promise.resolve(signal).then(work)]);
  } finally {
    clearTimeout(timer);
    unwatch?.();
    waiting.abort();
  }
}
