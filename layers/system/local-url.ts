// A `data:` or a `file:` URL: the two ways in which a job holds a file that needs no fetching.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { audioUrlOf, base64Of } from "../core/media-job.ts";
import { removeAbandoned } from "./atomic.ts";

const PREFIX = "pilotlight-audio-";

/** The temporary folder is everyone's, and may be too long to list for each file. */
const SWEEP_INTERVAL_MS = 60 * 60 * 1000;
const sweptAt = new Map<string, number>();

async function sweep(folder: string): Promise<void> {
  if (Date.now() - (sweptAt.get(folder) ?? 0) < SWEEP_INTERVAL_MS) return;
  sweptAt.set(folder, Date.now());
  await removeAbandoned(folder, PREFIX).catch(() => {});
}

/** Writes a temporary file that only this user can read. The caller removes it, with `removeTemporary`. */
export async function saveTemporary(content: AsyncIterable<Uint8Array>): Promise<URL> {
  await sweep(tmpdir());
  const url = pathToFileURL(join(tmpdir(), `${PREFIX}${randomUUID()}`));
  try {
    await writeFile(url, content, { flag: "wx", mode: 0o600 });
    return url;
  } catch (error) {
    await removeTemporary(url);
    throw error;
  }
}

/** It never fails, since a file that stays is removed by a later `saveTemporary`. */
export function removeTemporary(url: URL): Promise<void> {
  return rm(url, { force: true }).catch(() => {});
}

export async function* contentOf(url: string): AsyncGenerator<Buffer> {
  if (url.startsWith("file:")) yield* createReadStream(new URL(url));
  else yield Buffer.from(base64Of(url), "base64");
}

/** For a job that goes to another machine. Any URL but a `file:` one is left as it is. */
export async function portableUrl(audioUrl: string): Promise<string> {
  return audioUrl.startsWith("file:") ? audioUrlOf(await readFile(new URL(audioUrl))) : audioUrl;
}
