import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import pMap from "p-map";
import type { Batch, EarlyEnd, Outcome } from "../../background/batches/batch.ts";
import { type Journal, type LineResult, Superseded } from "../../background/batches/journal.ts";
import type { Line } from "../../background/batches/lines.ts";
import { PREEMPTED } from "../../background/batches/live-priority.ts";
import type { StoredBatches } from "../../background/batches/stored-batches.ts";
import { newFileId } from "../../background/batches/stored-files.ts";
import { PilotlightError } from "../../core/errors.ts";
import { LIMITS } from "../../core/limits.ts";
import type { SendLine } from "./line-sender.ts";
import { answered, type RequestLine, RequestLineParser, unanswered } from "./request-line.ts";

/** No line may be longer than the body of any request. A batch of long lines holds no more than this at a time. */
const MAX_LINE_BYTES = LIMITS.chatBodyBytes;

const WRITE_CHARACTERS = 256 * 1024;

export interface RunOptions {
  batches: StoredBatches;
  send: SendLine;
  maxLines: number;
  /** How often the results are stored, and the lease is renewed. */
  checkpointMs: number;
  /** Whether this process has answered no line of any batch, and not for a cause that lines wait out. */
  isStalled(): boolean;
}

/** One process's work on a batch: from where its journal stands, to its output files. */
export class BatchRun {
  readonly #batch: Batch;
  readonly #options: RunOptions;
  readonly #journal: Journal;
  readonly #stopped = new AbortController();
  #earlyEnd: EarlyEnd | undefined;

  constructor(batch: Batch, options: RunOptions) {
    this.#batch = batch;
    this.#options = options;
    this.#journal = options.batches.journal(batch.id);
    setMaxListeners(0, this.#stopped.signal);
  }

  /** Ends the batch. The lines that have no answer yet go to the error file. */
  endEarly(status: EarlyEnd): void {
    this.#earlyEnd ??= status;
    this.#stopped.abort(status === "cancelled" ? new PilotlightError(status, "The batch was cancelled.") : undefined);
  }

  /** Leaves the batch to a later run. */
  suspend(): void {
    this.#stopped.abort(PREEMPTED);
  }

  /** Gives no outcome if the run was suspended. Throws if the storage fails, or another runner takes over. */
  async run(): Promise<Outcome | undefined> {
    const { batches } = this.#options;
    const { id } = this.#batch;
    await this.#journal.load();
    await this.#checkpoint();

    const ended = new AbortController();
    const checkpoints = this.#checkpointUntil(ended.signal);
    // After a failed checkpoint, further answers could not be stored.
    checkpoints.catch(() => this.suspend());
    const outcome = await this.#finish().finally(() => {
      this.suspend();
      ended.abort();
      return checkpoints;
    });
    if (outcome) await batches.dequeue(id);
    // A lease that is out of date lets another machine take over at once.
    else await this.#checkpoint(0);
    return outcome;
  }

  async #finish(): Promise<Outcome | undefined> {
    const { batches } = this.#options;
    const journal = this.#journal;
    if (!journal.outcome) {
      await this.#runLines();
      await journal.flush();
      if (journal.lines.size < this.#batch.lineCount) {
        if (this.#stopped.signal.aborted) return undefined;
        throw new Error("The batch's copy of its input has lost lines.");
      }
    }
    await this.#stopIfEndedElsewhere();
    const outcome = journal.outcome ?? this.#outcome();
    if (!journal.outcome) await journal.end(outcome);
    await this.#writeFile(outcome.outputFileId, "output", outcome.at);
    await this.#writeFile(outcome.errorFileId, "error", outcome.at);
    await batches.writeOutcome(this.#batch.id, outcome);
    return outcome;
  }

  async #runLines(): Promise<void> {
    const { batches, maxLines } = this.#options;
    const { id, endpoint, longestLineBytes } = this.#batch;
    const parser = new RequestLineParser(endpoint, MAX_LINE_BYTES);
    const runLine = async (line: Line) => {
      // Lines that need no model would otherwise hold up live requests.
      await setImmediate();
      if (this.#stopped.signal.aborted && !this.#earlyEnd) return;
      const parsed = parser.parse(line);
      if (this.#journal.lines.has(line.number)) return;
      const result = "text" in parsed ? parsed : await this.#answer(parsed);
      // A failed write ends the run at its next checkpoint. Thrown here, it would leave the input open.
      if (result) await this.#journal.add(result).catch(() => this.suspend());
    };
    const concurrency = Math.max(1, Math.min(maxLines, Math.floor(MAX_LINE_BYTES / longestLineBytes)));
    await pMap(batches.input(id, MAX_LINE_BYTES), runLine, { concurrency });
  }

  async #answer(request: RequestLine): Promise<LineResult | undefined> {
    const { signal } = this.#stopped;
    try {
      return answered(request, await this.#options.send(request, signal));
    } catch (error) {
      if (!signal.aborted) throw error;
      return this.#earlyEnd && unanswered(request, this.#earlyEnd);
    }
  }

  #outcome(): Outcome {
    const { progress, lastFailure } = this.#journal;
    const status = this.#earlyEnd ?? (progress.completed === 0 ? "failed" : "completed");
    const causes = status === "failed" && lastFailure ? [lastFailure] : [];
    return {
      status,
      at: Date.now(),
      progress: { ...progress, lineErrors: [...progress.lineErrors, ...causes] },
      outputFileId: progress.completed > 0 ? newFileId() : undefined,
      errorFileId: progress.failed > 0 ? newFileId() : undefined,
    };
  }

  async #writeFile(id: string | undefined, kind: "output" | "error", createdAt: number): Promise<void> {
    if (!id) return;
    const { files } = this.#options.batches;
    const { id: batchId, outputSeconds } = this.#batch;
    const sizeBytes = await files.writeContent(id, contentOf(this.#journal, kind));
    const expiresAt = outputSeconds && createdAt + 1000 * outputSeconds;
    await files.add({ id, createdAt, expiresAt, name: `${batchId}_${kind}.jsonl`, purpose: "batch_output", sizeBytes });
  }

  async #checkpointUntil(signal: AbortSignal): Promise<void> {
    while (await sleep(this.#options.checkpointMs, true, { signal }).catch(() => false)) await this.#checkpoint();
  }

  async #checkpoint(at = Date.now()): Promise<void> {
    await this.#journal.flush();
    if (!this.#journal.outcome) await this.#stopIfEndedElsewhere();
    const isStalled = this.#earlyEnd === "failed" || this.#options.isStalled();
    const stalls = isStalled ? (this.#batch.lease?.stalls ?? 0) + 1 : 0;
    const lease = { host: hostname(), pid: process.pid, at, progress: this.#journal.progress, stalls };
    await this.#options.batches.writeLease(this.#batch.id, lease);
  }

  /** A runner that ends a batch removes its journal, which then keeps no other runner out. */
  async #stopIfEndedElsewhere(): Promise<void> {
    const { batches } = this.#options;
    if (!(await batches.has("outcomes", this.#batch.id))) return;
    await batches.dequeue(this.#batch.id);
    throw new Superseded();
  }
}

async function* contentOf(journal: Journal, kind: "output" | "error"): AsyncGenerator<Uint8Array> {
  let lines = "";
  for await (const { text, hasFailed } of journal.results()) {
    if (hasFailed === (kind === "error")) lines += `${text}\n`;
    if (lines.length < WRITE_CHARACTERS) continue;
    yield Buffer.from(lines);
    lines = "";
  }
  yield Buffer.from(lines);
}
