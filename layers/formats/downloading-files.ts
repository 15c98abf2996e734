// Reads a checkpoint out of the parts that its download has staged so far. Nothing has hashed those, and another
// process may replace them, so each read is remembered, to be compared with the file once that has passed its hash.

import { existsSync } from "node:fs";
import { open } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { PilotlightError, quote, unlessAbsent } from "../core/errors.ts";
import type { FileDownload, ModelFiles } from "../core/model-source.ts";
import type { ByteRange } from "../core/repository.ts";
import { readAt } from "../system/file-chunks.ts";

const POLL_MS = 100;

/** Tensors that are read together lie together, so work that was put off also waits for some parts after its own. */
const LOOKAHEAD_PARTS = 8;

/** Thrown by a read that came too early. Its work may be started over after `arrival`. */
export class NotDownloaded extends Error {
  readonly arrival: (signal: AbortSignal) => Promise<void>;

  constructor(fileName: string, arrival: NotDownloaded["arrival"]) {
    super(`${fileName} is still being downloaded.`);
    this.arrival = arrival;
  }
}

/** A model's files, some of which do not exist yet. */
export class DownloadingFiles extends Map<string, string> {
  readonly downloads = new Map<string, DownloadingFile>();

  constructor(files: ModelFiles, downloads: FileDownload[]) {
    super(files);
    for (const download of downloads) this.downloads.set(download.name, new DownloadingFile(download));
  }

  /** Gives `read`'s result once the files are `verified`, but only if all that it read is what they hold. */
  async readVerified<T>(verified: Promise<void>, read: () => Promise<T>): Promise<T> {
    const files = [...this.downloads.values()];
    const ended = verified.finally(() => {
      for (const file of files) file.end();
    });
    const [result] = await Promise.all([read(), ended]);
    for (const file of files) await file.confirm();
    return result;
  }
}

export class DownloadingFile {
  readonly name: string;
  readonly sizeBytes: number;
  readonly #path: string;
  readonly #parts: FileDownload["parts"];
  readonly #reads = new Map<string, ByteRange & { checksum: number }>();
  #hasEnded = false;

  constructor({ name, path, sizeBytes, parts }: FileDownload) {
    this.name = name;
    this.sizeBytes = sizeBytes;
    this.#path = path;
    this.#parts = parts;
  }

  /** Throws `NotDownloaded` unless the whole range is there. */
  require({ start, end }: ByteRange): void {
    if (this.#has({ start, end })) return;
    const ahead = LOOKAHEAD_PARTS * this.#parts[0].end;
    throw new NotDownloaded(this.name, (signal) => this.arrivalOf({ start, end: end + ahead }, signal));
  }

  /** Resolves early if `signal` fires. */
  async arrivalOf(range: ByteRange, signal?: AbortSignal): Promise<void> {
    while (!this.#has(range) && !signal?.aborted) await setTimeout(POLL_MS);
  }

  /** The range must have arrived. Its parts are removed only after they have been joined into the file. */
  async read(into: Uint8Array, start: number): Promise<number> {
    const end = start + into.length;
    let bytesRead = 0;
    for (const part of this.#partsOf({ start, end })) {
      const piece = into.subarray(bytesRead, part.end - start);
      const position = start + bytesRead;
      const count = await readAt(part.path, piece, position - part.start).catch(unlessAbsent);
      bytesRead += count ?? (await readAt(this.#path, piece, position));
    }
    const checksum = crc32(into);
    this.#reads.set(`${start} ${end} ${checksum}`, { start, end, checksum });
    return bytesRead;
  }

  /** Nothing more will arrive, so nothing is waited for. */
  end(): void {
    this.#hasEnded = true;
  }

  async confirm(): Promise<void> {
    const reads = [...this.#reads.values()];
    const buffer = Buffer.allocUnsafe(reads.reduce((most, { start, end }) => Math.max(most, end - start), 0));
    const file = await open(this.#path);
    try {
      for (const { start, end, checksum } of reads) {
        const { bytesRead } = await file.read(buffer, 0, end - start, start);
        if (crc32(buffer.subarray(0, bytesRead)) === checksum) continue;
        throw new PilotlightError("bad_download", `A part of ${quote(this.name)} was replaced after it was read.`);
      }
    } finally {
      await file.close();
    }
  }

  #has(range: ByteRange): boolean {
    const isStaged = () => this.#partsOf(range).every(({ path }) => existsSync(path));
    return this.#hasEnded || isStaged() || existsSync(this.#path);
  }

  #partsOf({ start, end }: ByteRange): FileDownload["parts"] {
    const partBytes = this.#parts[0].end;
    return this.#parts.slice(Math.floor(start / partBytes), Math.ceil(end / partBytes));
  }
}
