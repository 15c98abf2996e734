import type { Finish, TextJob } from "../../core/job.ts";
import type { Draws, Logits } from "../../graph/decoder/decoder-session.ts";
import { optionsOf, Sequence } from "../base/sequence.ts";
import type { GrammarMatcher } from "../grammar/token-mask.ts";
import { argmax } from "../sampling/logits.ts";
import { Sampler } from "../sampling/sampler.ts";
import { PromptLookup } from "./draft-tokens.ts";
import type { GenerationRequest } from "./input-processor.ts";
import type { OutputProcessor } from "./output-processor.ts";
import type { TimeLimit } from "./time-limit.ts";

/** One of a request's `n` choices: a sequence that samples its own next token. */
export class Choice extends Sequence {
  finished = false;
  readonly lookup = new PromptLookup(this.tokens);
  /** Whether the client gave a seed, and so expects the same answer each time. */
  readonly isSeeded: boolean;
  readonly #request: GenerationRequest;
  readonly #output: OutputProcessor;
  readonly #timeLimit: TimeLimit;
  readonly #grammar: GrammarMatcher | undefined;
  readonly #sampler: Sampler;
  readonly #wantsLogprobs: boolean;
  /** The position that the next row of logits predicts. It is within the prompt while that needs logprobs. */
  #nextPosition: number;

  constructor(
    job: TextJob,
    request: GenerationRequest,
    output: OutputProcessor,
    timeLimit: TimeLimit,
    grammar?: GrammarMatcher,
  ) {
    super(request.prompt, { ...request, ...optionsOf(job) });
    this.isSeeded = job.seed !== undefined;
    this.#request = request;
    this.#output = output;
    this.#timeLimit = timeLimit;
    this.#grammar = grammar;
    this.#sampler = new Sampler(request.sampling, request.prompt, request.seed, request);
    this.#wantsLogprobs = job.logprobs !== undefined;
    this.#nextPosition = job.echo && this.#wantsLogprobs ? 1 : request.prompt.length;
    if (job.echo && this.#wantsLogprobs) output.echo(request.prompt[0]);
  }

  /** The KV cache holds no logits, so prompt tokens that still need log probabilities cannot come from it. */
  override get reusableTokens(): number {
    return this.#nextPosition - 1;
  }

  get remainingTokens(): number {
    return this.#request.prompt.length + this.#request.maxTokens - this.tokens.length;
  }

  /** How many top logits the sampler needs for the next `tokenCount` tokens. Logprobs and grammars need all. */
  shortlist(tokenCount: number): number | undefined {
    return this.#wantsLogprobs || this.#grammar ? undefined : this.#sampler.shortlist(tokenCount);
  }

  get draws(): Draws | undefined {
    return this.#wantsLogprobs || this.#grammar ? undefined : this.#sampler.draws;
  }

  /** The likeliest token by a draft model's logits, under this choice's biases and penalties. It overwrites them. */
  likeliest(logits: Logits): number {
    this.#sampler.processLogits(logits);
    const index = argmax(logits.values);
    return logits.tokens?.[index] ?? index;
  }

  /** Consumes the next row of logits, to score a prompt token or to sample a new one. It overwrites the row. */
  accept(logits: Logits): void {
    const { prompt, maxTokens } = this.#request;
    if (this.#nextPosition < prompt.length) {
      this.#output.echo(prompt[this.#nextPosition++], logits.values);
      return;
    }
    if (this.#nextPosition === prompt.length) this.#output.begin();
    const reason = maxTokens === 0 ? "length" : this.#extend(logits);
    if (reason) this.#finish(reason);
  }

  /** A prompt that is being scored is never cut, since its log probabilities would pass for complete. */
  get isOutOfTime(): boolean {
    return this.#timeLimit.isUp && this.#nextPosition >= this.#request.prompt.length;
  }

  /** Ends the answer where it is, which may be before its first token. */
  truncate(): void {
    if (this.#nextPosition === this.#request.prompt.length) this.#output.begin();
    this.#finish("length");
  }

  #finish(reason: Finish["reason"]): void {
    this.finished = true;
    this.#output.finish(reason, this.cachedTokens ?? 0);
  }

  /** Samples and appends a token. Returns the finish reason if it is the last. */
  #extend(logits: Logits): Finish["reason"] | undefined {
    const scratch = this.#wantsLogprobs ? { values: logits.values.slice() } : logits;
    const grammar = this.#grammar;
    const token = grammar ? this.#sampler.nextAllowed(scratch.values, grammar) : this.#sampler.next(scratch);
    // The grammar allows no token: the vocabulary has no end token, or none for the next character.
    if (token === undefined) return grammar?.complete ? "stop" : "length";
    this.#timeLimit.start();
    this.#nextPosition = this.tokens.push(token);
    const reason = this.#output.write(token, logits.values);
    if (!reason) grammar?.advance(token);
    return reason;
  }
}
