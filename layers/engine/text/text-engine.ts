import { PilotlightError } from "../../core/errors.ts";
import type { TextJob } from "../../core/job.ts";
import type { CacheUsage } from "../../core/usage.ts";
import { type DecoderSession, type Logits, Overflow, type Span } from "../../graph/decoder/decoder-session.ts";
import type { Engine, Fail, Submission } from "../base/engine.ts";
import { ropePositionAt } from "../base/placeholder-range.ts";
import type { StructuredOutputManager } from "../grammar/structured-output.ts";
import type { GrammarMatcher } from "../grammar/token-mask.ts";
import { CacheManager } from "../kv-cache/cache-manager.ts";
import { type Chunk, Scheduler } from "../scheduler/scheduler.ts";
import { constrainedBy } from "../tool-parser/reply-format.ts";
import { Beam, BeamSearch } from "./beam-search.ts";
import { Choice } from "./choice.ts";
import type { DraftModel } from "./draft-model.ts";
import type { GenerationRequest, InputProcessor } from "./input-processor.ts";
import { type Emit, OutputProcessor } from "./output-processor.ts";
import type { Recover } from "./overflow-recovery.ts";
import { Speculator } from "./speculator.ts";
import { TimeLimit } from "./time-limit.ts";

/** A session that may run asynchronously. */
export type EngineSession = Omit<DecoderSession, "run"> & { run(spans: Span[]): Logits[][] | Promise<Logits[][]> };

interface EngineOptions {
  speculates: boolean;
  draftModel?: DraftModel;
  recover?: Recover;
}

export interface PreparedJob {
  job: TextJob;
  requests: GenerationRequest[];
}

/** The text generation loop, as vLLM's `EngineCore`: each step schedules a batch, runs the model and samples. */
export class TextEngine implements Engine<TextJob, PreparedJob> {
  readonly processor: InputProcessor;
  readonly cacheManager: CacheManager;
  readonly scheduler: Scheduler<Choice | Beam>;
  fingerprint: string | undefined;
  #session: EngineSession;
  readonly #recover: Recover | undefined;
  /** By the job, which is its sequences' `group`. */
  readonly #failJob = new WeakMap<object, Fail>();
  readonly #draftModel: DraftModel | undefined;
  readonly #speculator: Speculator | undefined;
  readonly #draftCounts = { draftTokens: 0, acceptedDraftTokens: 0 };
  #structuredOutputLoad: Promise<StructuredOutputManager> | undefined;
  #structuredOutput: StructuredOutputManager | undefined;

  constructor(session: EngineSession, processor: InputProcessor, { speculates, draftModel, recover }: EngineOptions) {
    this.cacheManager = CacheManager.for(session);
    this.scheduler = new Scheduler(this.cacheManager, session.traits);
    this.#session = session;
    this.#recover = recover;
    this.processor = processor;
    this.#draftModel = draftModel;
    this.#speculator = speculates ? new Speculator(this.cacheManager, draftModel) : undefined;
  }

  get idle(): boolean {
    return this.scheduler.idle;
  }

  /** Counts the blocks of the first cache group, which sets the size of the others. */
  get cache(): CacheUsage {
    const { capacity, available } = this.cacheManager.groups[0].pool;
    const { running, waiting, preemptions } = this.scheduler;
    const sequences = { running: running.length, waiting: waiting.length, preemptions };
    return { blocks: capacity, usedBlocks: capacity - available, ...sequences, ...this.#draftCounts };
  }

  async prepare(job: TextJob, signal?: AbortSignal): Promise<PreparedJob> {
    const { processor } = this;
    const requests = await processor.prepare(job, signal);
    for (const format of new Set(requests.map((request) => request.replyFormat).filter(constrainedBy))) {
      const { StructuredOutputManager } = await import("../grammar/structured-output.ts");
      this.#structuredOutputLoad ??= StructuredOutputManager.load(processor.tokenizer, processor.vocabularySize);
      this.#structuredOutput = await this.#structuredOutputLoad;
      await this.#structuredOutput.prepare(format, signal);
    }
    return { job, requests };
  }

  submit({ job, requests }: PreparedJob, emit: Emit, fail: Fail): Submission {
    const outputs = requests.map((request) => new OutputProcessor(job, request, this.processor.tokenizer, emit));
    const firsts = requests.filter(({ isFirstChoice }) => isFirstChoice);
    const sequences = (job.beams ?? 1) > 1 ? this.#search(job, firsts, outputs) : this.#sample(job, requests, outputs);
    for (const sequence of sequences()) this.scheduler.add(sequence);
    const cancel = () => {
      for (const sequence of sequences()) this.scheduler.remove(sequence);
      this.#draftModel?.retain(this.scheduler.running);
    };
    this.#failJob.set(job, (error) => {
      cancel();
      fail(error);
    });
    return { promptTokens: firsts.reduce((sum, { prompt, source }) => sum + (source ?? prompt).length, 0), cancel };
  }

  step(): void | Promise<void> {
    // The vision encoder does one tile or block a step, so that the other sequences keep decoding.
    this.scheduler.nextToEncode()?.awaitedImage?.embeddings.advance();
    const chunks = this.scheduler.schedule();
    try {
      return this.#run(chunks);
    } catch (error) {
      if (!(error instanceof Overflow && this.#recover)) throw error;
      return this.#startOver(
        this.#recover,
        error.spans.map((index) => chunks[index].sequence.group),
      );
    }
  }

  /** After an overflow, every sequence is computed again in a new session. Only a job that would overflow again fails. */
  async #startOver(recover: Recover, overflowedJobs: object[]): Promise<void> {
    this.#session.close?.();
    const { session, fingerprint, isWider } = await recover();
    this.#session = session;
    this.fingerprint = fingerprint;
    for (const job of new Set(isWider ? [] : overflowedJobs)) {
      const message = "The model's values overflow on this GPU for this input. Use another model, or --device cpu.";
      this.#failJob.get(job)?.(new PilotlightError("unsupported_model", message));
    }
    for (const sequence of this.scheduler.running.toReversed()) this.scheduler.preempt(sequence);
    for (const { pool } of this.cacheManager.groups) pool.evictAll();
    // The draft model has run ahead, for a step that never ended.
    this.#draftModel?.retain([]);
  }

  #run(chunks: Chunk<Choice | Beam>[]): void | Promise<void> {
    const proposal = this.#speculator?.propose(chunks);
    const drafts = chunks.map((_, index) => proposal?.drafts[index] ?? []);
    const logits = this.#session.run(
      chunks.map(({ sequence, count }, chunk) => ({
        tokens: sequence.tokens.slice(sequence.computed, sequence.computed + count).concat(drafts[chunk]),
        start: sequence.computed,
        sequenceTokens: sequence.tokens.length,
        blockTables: this.cacheManager.blockTables(sequence),
        source: sequence.source,
        inputEmbeds: sequence.inputEmbeds(count),
        ropePositionAt: (index: number) => ropePositionAt(sequence.placeholders, index),
        scored: sequence.logitsWanted(count) + drafts[chunk].length,
        shortlist: sequence instanceof Choice ? sequence.shortlist(1 + drafts[chunk].length) : undefined,
        draws: sequence instanceof Choice ? sequence.draws : undefined,
      })),
    );
    const update = (rows: Logits[][]) => {
      const accepted = chunks.map((chunk, index) => this.#update(chunk, drafts[index], rows[index]));
      proposal?.record(accepted);
      this.#truncateOverdue();
      this.#draftModel?.retain(this.scheduler.running);
    };
    return logits instanceof Promise ? logits.then(update) : update(logits);
  }

  #sample(job: TextJob, requests: GenerationRequest[], outputs: OutputProcessor[]): () => Choice[] {
    const timeLimit = new TimeLimit(job.maxSeconds);
    const choices = requests.map(
      (each) => new Choice(job, each, outputs[each.choice], timeLimit, this.#matcher(job, each)),
    );
    return () => choices;
  }

  #matcher({ echo }: TextJob, { replyFormat, endTokens, continues }: GenerationRequest): GrammarMatcher | undefined {
    if (!constrainedBy(replyFormat)) return undefined;
    if (!this.#structuredOutput) throw new Error("A job with a grammar was submitted before it was prepared.");
    return this.#structuredOutput.matcher(replyFormat, endTokens, { atStart: !continues && !echo });
  }

  #search(job: TextJob, requests: GenerationRequest[], outputs: OutputProcessor[]): () => Beam[] {
    const timeLimit = new TimeLimit(job.maxSeconds);
    const searches = requests.map((request) => {
      const own = outputs.slice(request.choice, request.choice + job.choicesPerPrompt);
      return new BeamSearch(job, request, own, this.processor.tokenizer, timeLimit);
    });
    return () => searches.flatMap(({ beams }) => beams);
  }

  /** Gives how many of the draft tokens were accepted. */
  #update({ sequence, count }: Chunk<Choice | Beam>, drafts: number[], rows: Logits[]): number {
    const draftRows = rows.splice(rows.length - drafts.length);
    const { length } = sequence.tokens;
    this.cacheManager.commit(sequence, count);
    if (sequence instanceof Beam) {
      if (this.cacheManager.outgrowsRope(sequence, length)) this.scheduler.preempt(sequence);
      if (rows.length > 0) this.#updateBeam(sequence, rows[0]);
      return 0;
    }
    for (const row of rows) sequence.accept(row);
    const accepted = this.#verify(sequence, drafts, draftRows);
    if (sequence.finished) this.scheduler.remove(sequence);
    // As in transformers, the whole sequence is computed again with the long frequencies.
    else if (this.cacheManager.outgrowsRope(sequence, length)) this.scheduler.preempt(sequence);
    return accepted;
  }

  /** Ends the choices of a job that is out of time, even those that still wait for their turn. */
  #truncateOverdue(): void {
    for (const sequence of this.scheduler.running.concat(this.scheduler.waiting)) {
      if (sequence instanceof Beam || !sequence.isOutOfTime) continue;
      sequence.truncate();
      this.scheduler.remove(sequence);
    }
  }

  /** A beam waits, and keeps its blocks, until its siblings have their logits too. */
  #updateBeam(beam: Beam, logits: Logits): void {
    const { search } = beam;
    search.score(beam, logits);
    if (!search.ready) return;
    const { beams } = search;
    this.scheduler.fork(beams, search.advance());
  }

  /** A draft token is accepted only if the sampler chose that very token, so speculation changes no output. */
  #verify(sequence: Choice, drafts: number[], rows: Logits[]): number {
    let accepted = 0;
    while (accepted < drafts.length && !sequence.finished && sequence.tokens.at(-1) === drafts[accepted]) {
      this.cacheManager.commit(sequence, 1);
      sequence.accept(rows[accepted++]);
    }
    this.#draftCounts.draftTokens += drafts.length;
    this.#draftCounts.acceptedDraftTokens += accepted;
    return accepted;
  }
}
