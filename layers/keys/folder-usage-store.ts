import { appendFileSync, closeSync, openSync, readSync } from "node:fs";
import { readdir, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { codeOf, unlessAbsent } from "../core/errors.ts";
import type { Caller } from "../core/job.ts";
import { withScratchPath } from "../system/atomic.ts";
import { makePrivateFolder } from "./private-folder.ts";
import {
  type Admission,
  DAY_MS,
  dayOf,
  type JobUsage,
  reachedLimit,
  type Traffic,
  Usage,
  type UsageStore,
  UsageTotals,
} from "./usage.ts";

const DAY_FILE = /^(\d{4}-\d\d-\d\d)\.jsonl$/;
const CHUNK_BYTES = 256 * 1024;

/**
 * A file for each day, to which each job appends a line before its reply ends. An append is one write, so any number
 * of processes may share the folder, and `kill -9` loses only the jobs that were running.
 */
export class FolderUsageStore implements UsageStore {
  readonly #root: string;
  readonly #onFault: (error: unknown) => void;
  /** The jobs of this process, by their key's name. */
  readonly #running: Record<Traffic, Map<string, number>> = { live: new Map(), batch: new Map() };
  /** What a full or read-only disk has refused. It counts against the limits, and is tried again with the next job. */
  #unwritten: Usage[] = [];
  #today: DayReader | undefined;

  /** `onFault` is called when writes begin to fail. */
  constructor(root: string, onFault: (error: unknown) => void = () => {}) {
    this.#root = root;
    this.#onFault = onFault;
  }

  async admit(caller: Caller, traffic: Traffic): Promise<Admission> {
    const { name, tokensPerDay } = caller;
    const tokensToday = tokensPerDay === undefined ? 0 : await this.#tokensToday(name);
    const running = this.#running[traffic];
    const standing = { tokensToday, runningJobs: running.get(name) ?? 0 };
    if (reachedLimit(caller, standing)) return standing;
    running.set(name, standing.runningJobs + 1);
    return { ...standing, end: async (usage) => this.#end(running, name, usage) };
  }

  async list(since: string, key?: string): Promise<Usage[]> {
    const days: Usage[][] = [];
    for (const day of await this.#days()) {
      if (day >= since) days.push((await this.#readerOf(day).catchUp()).totals.rows());
    }
    const rows = [...days.flat(), ...this.#unwritten.filter(({ day = "" }) => day >= since)];
    return rows.filter((row) => key === undefined || row.key === key);
  }

  /** Replaces the lines of each day before yesterday with their sums. Nothing appends to such a day any more. */
  async compact(): Promise<void> {
    const yesterday = dayOf(Date.now() - DAY_MS);
    for (const day of (await this.#days()).filter((other) => other < yesterday)) {
      const { totals, lineCount } = await this.#readerOf(day).catchUp();
      const rows = totals.rows();
      if (rows.length === lineCount) continue;
      await withScratchPath(join(this.#root, ".writing"), async (scratchPath) => {
        await writeFile(scratchPath, rows.map(lineOf).join(""), { mode: 0o600, flush: true });
        await rename(scratchPath, this.#pathOf(day));
      });
    }
  }

  #end(running: Map<string, number>, key: string, usage: JobUsage | undefined): void {
    const left = (running.get(key) ?? 1) - 1;
    if (left > 0) running.set(key, left);
    else running.delete(key);
    if (!usage) return;

    const { pool, durationMs, ...counts } = usage;
    const wasFailing = this.#unwritten.length > 0;
    const totals = new UsageTotals();
    for (const row of [...this.#unwritten, { day: dayOf(Date.now()), key, ...counts }]) totals.add(row);
    this.#unwritten = totals.rows();
    try {
      for (; this.#unwritten.length > 0; this.#unwritten.shift()) this.#append(this.#unwritten[0]);
    } catch (error) {
      if (!wasFailing) this.#onFault(error);
    }
  }

  #append(row: Usage): void {
    const append = () => appendFileSync(this.#pathOf(row.day ?? ""), lineOf(row), { mode: 0o600 });
    try {
      append();
    } catch (error) {
      if (codeOf(error) !== "ENOENT") throw error;
      makePrivateFolder(this.#root);
      append();
    }
  }

  /** Reads what has been appended since the last call, by this process or by another. */
  async #tokensToday(key: string): Promise<number> {
    const day = dayOf(Date.now());
    if (this.#today?.day !== day) this.#today = this.#readerOf(day);
    const { tokens } = await this.#today.catchUp();
    const unwritten = this.#unwritten.filter((row) => row.key === key && row.day === day);
    return unwritten.reduce((sum, row) => sum + row.inputTokens + row.outputTokens, tokens.get(key) ?? 0);
  }

  async #days(): Promise<string[]> {
    const files = (await readdir(this.#root).catch(unlessAbsent)) ?? [];
    return files.flatMap((file) => file.match(DAY_FILE)?.[1] ?? []);
  }

  #readerOf(day: string): DayReader {
    return new DayReader(day, this.#pathOf(day));
  }

  #pathOf(day: string): string {
    return join(this.#root, `${day}.jsonl`);
  }
}

/** A line also begins with a break, so that one which a full disk or a power cut has torn spoils no other. */
function lineOf({ day, ...row }: Usage): string {
  return `\n${JSON.stringify(row)}\n`;
}

/** Sums a day's file as it grows. */
class DayReader {
  readonly day: string;
  readonly totals = new UsageTotals();
  /** By key. */
  readonly tokens = new Map<string, number>();
  lineCount = 0;
  readonly #path: string;
  readonly #chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  #offset = 0;

  constructor(day: string, path: string) {
    this.day = day;
    this.#path = path;
  }

  /** Calls may overlap, since each chunk is read and summed synchronously. */
  async catchUp(): Promise<this> {
    let file: number | undefined;
    try {
      file = openSync(this.#path, "r");
      while (this.#readChunk(file)) await setImmediate();
    } catch (error) {
      unlessAbsent(error);
    } finally {
      if (file !== undefined) closeSync(file);
    }
    return this;
  }

  /** Returns whether the file may have more. A line that is still being written is left for the next read. */
  #readChunk(file: number): boolean {
    const bytes = this.#chunk.subarray(0, readSync(file, this.#chunk, 0, CHUNK_BYTES, this.#offset));
    const isFull = bytes.length === CHUNK_BYTES;
    const end = bytes.lastIndexOf("\n") + 1 || (isFull ? CHUNK_BYTES : 0);
    this.#offset += end;
    for (const line of bytes.toString("utf8", 0, end).split("\n")) if (line) this.#add(line);
    return isFull;
  }

  #add(line: string): void {
    let row: Usage;
    try {
      row = Usage.parse(JSON.parse(line));
    } catch {
      return;
    }
    this.lineCount++;
    this.totals.add({ day: this.day, ...row });
    this.tokens.set(row.key, (this.tokens.get(row.key) ?? 0) + row.inputTokens + row.outputTokens);
  }
}
