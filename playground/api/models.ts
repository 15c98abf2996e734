// What the server tells of its models, and how the page words it.

import type { ApiCall } from "./call.ts";
import type { ApiClient } from "./client.ts";

/** An alias, a folder or an upstream server's model has no commit and no size. */
export interface ModelEntry {
  id: string;
  created: number;
  /** Such as `text` or `image`, where the server knows it. */
  kind?: string;
  commit?: string;
  size_bytes?: number;
}

/** The answer of `GET /check`. */
export interface ModelReport {
  id: string;
  kind: string;
  otherTask?: string;
  here: { engine?: string; memoryBytes?: number; contextTokens?: number; reason?: string };
  architecture?: string;
  quantization?: string;
  quantizations?: string[];
  contextTokens?: number;
  downloadBytes: number;
  stored: boolean;
  gated?: string;
  note?: string;
}

export interface Download {
  model: string;
  doneBytes: number;
  totalBytes: number;
  /** The requests that wait for it. */
  waiting: number;
  error?: string;
}

export function checkPath(model: string): string {
  return `/check?${new URLSearchParams({ model })}`;
}

export const downloadCall = (model: string): ApiCall => ({ path: "/downloads", body: { model } });
export const cancelDownloadCall = (model: string): ApiCall => ({ path: "/downloads/cancel", body: { model } });

/** Throws if the download goes on. The server may still count the `leaving` requests, which have just been stopped. */
export async function cancelDownload(client: ApiClient, { model }: Download, leaving = 0): Promise<void> {
  const { waiting } = await (await client.post(cancelDownloadCall(model))).json();
  if (waiting > leaving)
    throw new Error(`The download goes on, for ${countOf(waiting, "request")} that cannot do without it.`);
}

export function progressOf({ doneBytes, totalBytes }: Pick<Download, "doneBytes" | "totalBytes">): string {
  if (doneBytes >= totalBytes) return "Finishing";
  return `${Math.floor((100 * doneBytes) / totalBytes)}% of ${sizeOf(totalBytes)}`;
}

/** For a list. A name that is pinned to a commit would fill three lines. */
export function shortName(model: string): string {
  return model.replace(/(@[\da-f]{7})[\da-f]{33}$/, "$1…");
}

export function engineName(engine: string): string {
  return { builtin: "Built-in engine", vllm: "vLLM" }[engine] ?? engine;
}

export function containing(filter: string): (name: string) => boolean {
  const wanted = filter.trim().toLowerCase();
  return (name) => name.toLowerCase().includes(wanted);
}

export function countOf(count: number, noun: string): string {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

const UNITS = Object.entries({ kilobyte: 1e3, megabyte: 1e6, gigabyte: 1e9, terabyte: 1e12 }).map(([unit, bytes]) => ({
  bytes,
  format: new Intl.NumberFormat(undefined, { style: "unit", unit, maximumSignificantDigits: 3 }).format,
}));

export function sizeOf(bytes: number): string {
  const unit = UNITS.findLast((candidate) => bytes >= candidate.bytes) ?? UNITS[0];
  return unit.format(bytes / unit.bytes);
}
