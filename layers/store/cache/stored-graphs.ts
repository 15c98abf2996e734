import { subtle } from "node:crypto";
import { type FileHandle, mkdir, open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { crc32 } from "node:zlib";
import pMap from "p-map";
import * as z from "zod";
import { GRAPHS_PREFIX } from "../../config/resources.ts";
import type { Status } from "../../core/job.ts";
import type { GraphFolder, RemoteGraphCache } from "../../core/model-source.ts";
import { progressReporter } from "../../core/progress.ts";
import type { ByteRange } from "../../core/repository.ts";
import { type GraphFile, readGraphManifest } from "../../formats/cached-graph.ts";
import { publish } from "../../system/atomic.ts";
import { combineCrc32, withChecksum } from "../../system/checksum.ts";
import { writeAt } from "../../system/write-at.ts";
import { Gone } from "../blobs/blob-store.ts";
import { explainFault } from "../blobs/faults.ts";
import { readInto, splitRange } from "../blobs/read-ahead.ts";
import { byteCounter } from "../file-digest.ts";
import { FORMAT_VERSION } from "../manifest.ts";
import { totalBytes } from "../steps/plan.ts";
import { type Store, unlessDamaged } from "../store.ts";

const PART_BYTES = 8 * 1024 * 1024;
const PARTS_AT_ONCE = { concurrency: 16 };

const StoredGraphFile = z
  .object({
    path: z.string().regex(/^\w[\w.-]*(\/\w[\w.-]*)*$/),
    sizeBytes: z.int().nonnegative(),
    /** The SHA-256 of each part, which is also its name. */
    parts: z.array(z.string().regex(/^[\da-f]{64}$/)),
  })
  .refine(({ sizeBytes, parts }) => parts.length === Math.ceil(sizeBytes / PART_BYTES));
type StoredGraphFile = z.infer<typeof StoredGraphFile>;

const GraphRecord = z.object({ formatVersion: z.literal(FORMAT_VERSION), files: z.array(StoredGraphFile) });

const keyOf = ({ fingerprint }: GraphFolder, name: string) => `${GRAPHS_PREFIX}${fingerprint}/${name}`;
const RECORD = "files.json";

/**
 * Compiled graphs in a bucket, so that of all the machines that share it only the first compiles a model.
 * A file is stored as parts, which are transferred and hashed in parallel. The record that lists them is written last.
 */
export class StoredGraphs implements RemoteGraphCache {
  readonly #store: Store;
  /** The fingerprints of stored graphs that proved damaged, and that the next upload replaces. */
  readonly #damaged = new Set<string>();

  constructor(store: Store) {
    this.#store = store;
  }

  /** Downloads the graph's folder, if the store has all of it. */
  async fetch(model: string, graph: GraphFolder, onStatus: (status: Status) => void): Promise<void> {
    // If the bucket is unreachable, a cached checkpoint can still be compiled.
    const files = await this.#filesOf(graph).catch(() => undefined);
    if (!files) return;
    const onBytes = byteCounter(progressReporter({ model, phase: "fetching" }, totalBytes(files), onStatus));
    await publish(graph.scratchFolder, async (temp) => {
      for (const file of files) await this.#download(graph, file, join(temp, file.path), onBytes);
      return graph.folder;
    }).catch((error: unknown) => {
      if (!(error instanceof Gone)) explainFault({ location: graph.folder, isLocal: true }, error);
      this.reject(graph);
    });
  }

  /** Uploads the files in the graph's manifest, unless the store has the graph. Returns whether it did. */
  async upload(graph: GraphFolder, signal: AbortSignal): Promise<boolean> {
    if (await this.#filesOf(graph)) return false;
    const manifest = await readGraphManifest(graph.folder);
    if (!manifest) throw damagedGraph(graph);
    const files = await pMap(manifest.files, (file) => this.#upload(graph, file, signal), { concurrency: 1 });
    await this.#store.putRecord(keyOf(graph, RECORD), withChecksum({ formatVersion: FORMAT_VERSION, files }));
    this.#damaged.delete(graph.fingerprint);
    return true;
  }

  reject({ fingerprint }: GraphFolder): void {
    this.#damaged.add(fingerprint);
  }

  /** A graph can be compiled again, so a damaged record counts as absent. */
  async #filesOf(graph: GraphFolder): Promise<StoredGraphFile[] | undefined> {
    if (this.#damaged.has(graph.fingerprint)) return undefined;
    return (await this.#store.record(keyOf(graph, RECORD), GraphRecord).catch(unlessDamaged))?.files;
  }

  async #download(graph: GraphFolder, file: StoredGraphFile, path: string, onBytes: (count: number) => void) {
    await mkdir(dirname(path), { recursive: true });
    await eachPart(await open(path, "w"), file.sizeBytes, async (target, bytes, { start }, index) => {
      const key = keyOf(graph, file.parts[index]);
      await readInto(bytes, this.#store.blobs, key, 0);
      if ((await sha256(bytes)) !== file.parts[index]) throw new Gone(key);
      await writeAt(target, bytes, start);
      onBytes(bytes.length);
    });
  }

  /** Checks the CRC-32 of the bytes that it uploads. After a mismatch no record is written, so no one reads them. */
  async #upload(graph: GraphFolder, file: GraphFile, signal: AbortSignal): Promise<StoredGraphFile> {
    const { path, sizeBytes } = file;
    const parts = await eachPart(await open(join(graph.folder, path)), sizeBytes, async (source, bytes, range) => {
      signal.throwIfAborted();
      await source.read(bytes, 0, bytes.length, range.start);
      const name = await sha256(bytes);
      await this.#store.blobs.write(keyOf(graph, name), bytes, bytes.length);
      return { name, ...range, crc32: crc32(bytes) };
    });
    if (combineCrc32(parts) !== file.crc32) throw damagedGraph(graph);
    return { path, sizeBytes, parts: parts.map(({ name }) => name) };
  }
}

function damagedGraph({ folder }: GraphFolder): Error {
  return new Error(`${folder} has been damaged or removed since it was opened.`);
}

/** Calls `use` for each part of a file, with a pooled buffer of the part's size, and then closes the file. */
function eachPart<T>(
  file: FileHandle,
  sizeBytes: number,
  use: (file: FileHandle, bytes: Buffer<ArrayBuffer>, range: ByteRange, index: number) => Promise<T>,
): Promise<T[]> {
  const spare: Buffer<ArrayBuffer>[] = [];
  const visit = async (range: ByteRange, index: number) => {
    const buffer = spare.pop() ?? Buffer.allocUnsafeSlow(Math.min(sizeBytes, PART_BYTES));
    const result = await use(file, buffer.subarray(0, range.end - range.start), range, index);
    spare.push(buffer);
    return result;
  };
  return pMap(splitRange({ start: 0, end: sizeBytes }, PART_BYTES), visit, PARTS_AT_ONCE).finally(() => file.close());
}

/** WebCrypto hashes on the thread pool, unlike `createHash`. */
async function sha256(bytes: Buffer<ArrayBuffer>): Promise<string> {
  return Buffer.from(await subtle.digest("SHA-256", bytes)).toString("hex");
}

/** The fingerprints of a revision's graphs that a bucket has whole. */
export async function storedFingerprints({ blobs }: Store, revision: string): Promise<string[]> {
  const fingerprints: string[] = [];
  for await (const { key } of blobs.list(`${GRAPHS_PREFIX}${revision}-`)) {
    const [fingerprint, name] = key.slice(GRAPHS_PREFIX.length).split("/");
    if (name === RECORD) fingerprints.push(fingerprint);
  }
  return fingerprints;
}
