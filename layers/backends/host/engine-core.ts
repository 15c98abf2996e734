import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import { PilotlightError } from "../../core/errors.ts";
import { attachmentsOf, choiceCount, JOB_VERBS, type Job } from "../../core/job.ts";
import type { Emit, Engine, Submission } from "../../engine/base/engine.ts";
import type { LoadedModel } from "../../engine/load/load-context.ts";
import type { Outbox } from "./outbox.ts";

const USAGE_INTERVAL_MS = 1000;

/** The loop in a model's process: it submits each job to the engine for its kind, and steps the engines until idle. */
export class EngineCore {
  readonly #name: string;
  readonly #model: LoadedModel;
  readonly #outbox: Outbox;
  readonly #submissions = new Map<number, Submission>();
  /** The jobs that are still being prepared, by id. */
  readonly #preparing = new Map<number, AbortController>();
  #stepping = false;
  /** A step may await, and a command that comes meanwhile must wait for its end. */
  readonly #lock = pLimit(1);

  constructor(name: string, model: LoadedModel, outbox: Outbox) {
    this.#name = name;
    this.#model = model;
    this.#outbox = outbox;
    this.#reportUsage();
  }

  async run(id: number, job: Job): Promise<void> {
    const preparation = new AbortController();
    this.#preparing.set(id, preparation);
    try {
      const processed = await this.#processAttachments(job, preparation.signal);
      const engine = this.#engineFor(processed);
      const prepared = engine.prepare ? await engine.prepare(processed, preparation.signal) : processed;
      await this.#lock(() => (preparation.signal.aborted ? undefined : this.#submit(id, job, engine, prepared)));
    } catch (error) {
      if (!preparation.signal.aborted) this.#fail(id, error);
      // One attachment's refusal cancels the decoding of the others.
      preparation.abort();
    }
    this.#preparing.delete(id);
    await this.#stepUntilIdle();
  }

  cancel(id: number): Promise<void> {
    this.#preparing.get(id)?.abort();
    return this.#lock(() => {
      this.#submissions.get(id)?.cancel();
      this.#submissions.delete(id);
    });
  }

  async #processAttachments(job: Job, signal: AbortSignal): Promise<Job> {
    if (this.#model.readAttachments) return this.#model.readAttachments(job, signal);
    const prompts = job.kind === "text" ? job.prompts : job.kind === "tokenizer" ? [job.prompt] : [];
    const messages = prompts.flatMap((prompt) => (prompt.kind === "chat" ? prompt.messages : []));
    const [attachment] = attachmentsOf({ messages });
    if (!attachment) return job;
    const fix = this.#model.textOnly
      ? "The built-in engine lacks its vision encoder. Leave it out, or serve the model with vLLM, or a GGUF copy of it."
      : "Leave it out, or use a vision model, such as HuggingFaceTB/SmolVLM2-500M-Video-Instruct.";
    const message = `${this.#name} cannot see the chat's ${attachment.kind}. ${fix}`;
    throw new PilotlightError("invalid_request", message, { param: "messages" });
  }

  #submit(id: number, job: Job, engine: Engine, prepared: unknown): void {
    let unfinished = choiceCount(job);
    const startedChoices = new Set<number>();
    const emit: Emit = (event) => {
      this.#outbox.post(
        { type: "event", id, event },
        { mayWait: event.type === "delta" && startedChoices.has(event.choice) },
      );
      startedChoices.add(event.choice);
      if (event.type !== "finish" || --unfinished > 0) return;
      this.#submissions.delete(id);
      this.#outbox.post({ type: "ended", id });
    };
    const submission = engine.submit(prepared, emit, (error) => this.#fail(id, error), job.caller?.id);
    this.#submissions.set(id, submission);
    const { fingerprint = this.#model.fingerprint } = engine;
    const { promptTokens, ignored } = submission;
    this.#outbox.post({
      type: "event",
      id,
      event: { type: "accepted", model: this.#name, fingerprint, promptTokens, ignored },
    });
  }

  #fail(id: number, error: unknown): void {
    this.#submissions.delete(id);
    this.#outbox.post({ type: "ended", id, failure: PilotlightError.from(error).toFailure() });
  }

  #engineFor({ kind, precision }: Job): Engine {
    const { engines, onlyPrecision } = this.#model;
    if (precision && onlyPrecision && precision !== onlyPrecision) {
      const message = `The precision is "${precision}", but ${this.#name} runs only as it was exported, at ${onlyPrecision}.`;
      throw new PilotlightError("invalid_request", message);
    }
    const engine = engines[kind];
    if (engine) return engine;
    throw new PilotlightError("invalid_request", `${this.#name} cannot ${JOB_VERBS[kind]}.`, { param: "model" });
  }

  /** A step that throws may leave the KV cache inconsistent, so its error is left to end the process. */
  async #stepUntilIdle(): Promise<void> {
    if (this.#stepping) return;
    this.#stepping = true;
    const engines: Engine[] = Object.values(this.#model.engines);
    let reportedAt = -Infinity;
    while (engines.some(({ idle }) => !idle)) {
      // Lets in the commands that came during the last step.
      await setImmediate();
      await this.#outbox.sent;
      await this.#lock(stepEach, engines);
      if (performance.now() - reportedAt < USAGE_INTERVAL_MS) continue;
      reportedAt = performance.now();
      this.#reportUsage();
    }
    this.#stepping = false;
    this.#reportUsage();
  }

  /** Usage is pushed, since a process that is deep in a step would keep a scrape of the metrics waiting. */
  #reportUsage(): void {
    const usage = { residentBytes: process.memoryUsage.rss(), cache: this.#model.engines.text?.cache };
    this.#outbox.post({ type: "usage", usage }, { mayWait: true });
  }
}

async function stepEach(engines: Engine[]): Promise<void> {
  for (const engine of engines) {
    if (!engine.idle) await engine.step();
  }
}
