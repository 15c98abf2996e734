// A compiled graph's folder in the cache. A manifest lists its files and checksums. Without one it counts as absent.

import { readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { crc32 } from "node:zlib";
import * as z from "zod";
import { unlessLost } from "../core/errors.ts";
import { explainCacheFault } from "../system/cache-faults.ts";
import { checksumOfFile, checksumsOnThreads, parseRecord, withChecksum } from "../system/checksum.ts";

const MANIFEST_FILE = "compiled.json";

/** A smaller file is checksummed in less time than a worker thread takes to start. */
const THREAD_FROM_BYTES = 16 * 1024 * 1024;

const GraphFile = z.object({ path: z.string(), sizeBytes: z.int(), crc32: z.uint32() });
export type GraphFile = z.infer<typeof GraphFile>;

/** `sizeBytes` is what the weights take in memory, so that a graph opens without its checkpoint. */
const GraphManifest = z.object({ sizeBytes: z.int(), files: z.array(GraphFile) });
export type GraphManifest = z.infer<typeof GraphManifest>;

export const graphsFolder = (cacheFolder: string): string => join(cacheFolder, "graphs");

/** The folder for work in progress, which is renamed into place once it is complete. */
export const scratchFolderOf = (cacheFolder: string): string => join(cacheFolder, "drafts");

/** The revision of an adapter together with its base. */
export const adaptedRevision = (adapter: string, base: string): string => `${adapter}_${base}`;

/** What a graph's fingerprint, which is also its folder's name, tells: its model's revision, any base's, and its builder. */
export function parseFingerprint(fingerprint: string): { revisions: string[]; builderVersion: number } | undefined {
  const [, revision, version] = fingerprint.match(/^([\da-f]{40}(?:_[\da-f]{40})?)-\w+-\w+-v(\d+)$/) ?? [];
  return revision ? { revisions: revision.split("_"), builderVersion: Number(version) } : undefined;
}

export async function writeGraphManifest(folder: string, sizeBytes: number): Promise<void> {
  const sizeOf = async (path: string) => ({ path, sizeBytes: (await stat(join(folder, path))).size });
  const sized = await Promise.all((await filesIn(folder)).map(sizeOf));
  const checksums = await checksumsOf(folder, sized);
  const files = sized.map((file, index): GraphFile => ({ ...file, crc32: checksums[index] }));
  await writeFile(join(folder, MANIFEST_FILE), JSON.stringify(withChecksum({ sizeBytes, files })));
}

/** Returns undefined if the manifest is lost or damaged. The files that it returns include the manifest itself. */
export async function readGraphManifest(folder: string): Promise<GraphManifest | undefined> {
  const bytes = await readFile(join(folder, MANIFEST_FILE)).catch(unlessLost).catch(explainCacheFault);
  if (!bytes) return undefined;
  try {
    const { sizeBytes, files } = GraphManifest.parse(parseRecord(bytes.toString()));
    return { sizeBytes, files: [...files, { path: MANIFEST_FILE, sizeBytes: bytes.length, crc32: crc32(bytes) }] };
  } catch {
    return undefined;
  }
}

/** Checked before a graph is mapped: reading a mapped file past its end would kill the process. */
export async function sizesMatch(folder: string, files: GraphFile[]): Promise<boolean> {
  const found = await Promise.all(files.map(({ path }) => stat(join(folder, path)).catch(unlessLost)));
  return files.every(({ sizeBytes }, index) => found[index]?.size === sizeBytes);
}

export async function checksumsMatch(folder: string, files: GraphFile[]): Promise<boolean> {
  const found = await checksumsOf(folder, files).catch(unlessLost);
  return files.every((file, index) => found?.[index] === file.crc32);
}

function checksumsOf(folder: string, files: Omit<GraphFile, "crc32">[]): Promise<number[]> {
  const paths = files.map(({ path }) => join(folder, path));
  const isLarge = files.some(({ sizeBytes }) => sizeBytes >= THREAD_FROM_BYTES);
  return isLarge ? checksumsOnThreads(paths) : Promise.all(paths.map(checksumOfFile));
}

export async function isIntact(folder: string): Promise<boolean> {
  const manifest = await readGraphManifest(folder);
  return manifest !== undefined && checksumsMatch(folder, manifest.files);
}

/** Opening a graph may add files to its folder. They have no checksum, so each opening makes them afresh. */
export async function removeUnlisted(folder: string, { files }: GraphManifest): Promise<void> {
  const listed = new Set(files.map(({ path }) => path));
  const unlisted = (await filesIn(folder)).filter((path) => !listed.has(path));
  for (const path of unlisted) await rm(join(folder, path), { force: true });
}

/** A process that has the graph open keeps its files, and one that is opening it finds it damaged and starts over. */
export function removeGraph(folder: string): Promise<void> {
  return rm(folder, { recursive: true, force: true, maxRetries: 3 }).catch(explainCacheFault);
}

export async function filesIn(folder: string): Promise<string[]> {
  const entries = (await readdir(folder, { recursive: true, withFileTypes: true }).catch(unlessLost)) ?? [];
  return entries.filter((entry) => entry.isFile()).map((file) => relative(folder, join(file.parentPath, file.name)));
}
