import { hash } from "node:crypto";
import type { Sampling } from "../../core/job.ts";
import type { Draws, Logits } from "../../graph/decoder/decoder-session.ts";
import { argmax, expNegative, kthLargest, sum } from "./logits.ts";
import { RejectionSampler, type TokenFilter } from "./rejection-sampler.ts";

/** No end token is sampled until the output has `minTokens`. */
export interface MinLength {
  minTokens: number;
  endTokens: number[];
}

/** A device divides by the temperature in fp32, and pads its logits with a finite value that must weigh nothing. */
const DEVICE_TEMPERATURES = { least: 1e-6, most: 100 };

const UNTRUNCATED = { topK: 0, topP: 1, minP: 0 };

/** Samples the tokens of one sequence. The logits processors, and their order, are those of transformers. */
export class Sampler {
  readonly #sampling: Sampling;
  /** For the repetition penalty, which also counts the prompt. */
  readonly #seen: Set<number>;
  readonly #outputCounts = new Map<number, number>();
  readonly #minLength: MinLength | undefined;
  readonly #draws: Draws;
  #length = 0;

  constructor(sampling: Sampling, prompt: number[], seed: string, minLength?: MinLength) {
    this.#minLength = minLength;
    this.#sampling = sampling;
    this.#seen = new Set(sampling.repetitionPenalty === 1 ? [] : prompt);
    const { temperature, topP, minP } = sampling;
    this.#draws = {
      temperature,
      truncates: topP < 1 || minP > 0,
      uniform: (offset, attempt) => uniform(seed, this.#length + offset, attempt),
      keeps: (weight, heavier) => heavier === 0 || (weight >= minP && heavier < topP),
    };
  }

  /** Lets a device sample the next tokens, if they come from all the raw logits. */
  get draws(): Draws | undefined {
    const { temperature, topK } = this.#sampling;
    const { least, most } = DEVICE_TEMPERATURES;
    return !this.#changesLogits && topK <= 0 && temperature >= least && temperature <= most ? this.#draws : undefined;
  }

  /**
   * How many of the top raw logits are enough to sample the next `tokenCount` tokens, or undefined if all are needed.
   * Each logit that a processor lowers may let one more into the top k. One that it raises could come from anywhere.
   */
  shortlist(tokenCount: number): number | undefined {
    const { temperature, topK, logitBias, repetitionPenalty, presencePenalty, frequencyPenalty } = this.#sampling;
    const candidates = temperature === 0 ? 1 : topK;
    const raisesLogits =
      repetitionPenalty < 1 || presencePenalty < 0 || frequencyPenalty < 0 || logitBias.some(([, bias]) => bias > 0);
    if (candidates <= 0 || raisesLogits) return undefined;
    const penalizes = repetitionPenalty > 1 || presencePenalty > 0 || frequencyPenalty > 0;
    const penalized = penalizes ? this.#seen.size + tokenCount - 1 : 0;
    return candidates + logitBias.length + this.#suppressedTokens.length + penalized;
  }

  /** Samples the next token, overwriting `logits`. */
  next(logits: Logits): number {
    const { values, tokens, sampled } = logits;
    if (sampled !== undefined) return this.recordToken(sampled);
    this.processLogits(logits);
    const index = this.#sampling.temperature === 0 ? argmax(values) : this.#sample(values);
    return this.recordToken(tokens?.[index] ?? index);
  }

  /**
   * Without top-k, top-p and min-p are applied by rejection, as graph/gpu/draws.ts applies them, so that a seed gives
   * the same token here and there. A token that they refuse rules out every token that is no heavier.
   */
  #sample(logits: Float32Array): number {
    const { truncates, uniform, keeps } = this.#draws;
    if (!truncates || this.#sampling.topK > 0) return draw(toWeights(logits, this.#sampling), uniform(0, 0));
    const weights = toWeights(logits, { ...this.#sampling, ...UNTRUNCATED });
    const mass = sum(weights);
    for (let attempt = 0, floor = 0; ; attempt++) {
      const token = draw(weights, uniform(0, attempt), floor);
      floor = weights[token];
      const heavierMass = sum(weights, floor);
      if (heavierMass === 0 || keeps(floor, heavierMass / mass)) return token;
    }
  }

  /** Samples among the tokens that `filter` allows, if there are any. It needs the logits of the whole vocabulary. */
  nextAllowed(values: Float32Array, filter: TokenFilter): number | undefined {
    this.processLogits({ values });
    const rejection = new RejectionSampler(filter);
    if (!rejection.maskAboveBest(values)) return undefined;
    if (this.#sampling.temperature === 0) return this.recordToken(argmax(values));
    const weights = toWeights(values, { ...this.#sampling, ...UNTRUNCATED });
    let attempt = 0;
    const drawAbove = (floor: number) => draw(weights, this.#draws.uniform(0, attempt++), floor);
    return this.recordToken(rejection.sample(weights, this.#sampling, drawAbove));
  }

  /** Counts an output token, for the penalties and the minimum length. */
  recordToken(token: number): number {
    this.#length++;
    this.#seen.add(token);
    this.#outputCounts.set(token, (this.#outputCounts.get(token) ?? 0) + 1);
    return token;
  }

  /** Applies the minimum length, the logit biases and the penalties, in place. */
  processLogits({ values, tokens }: Logits): void {
    if (!this.#changesLogits) return;
    const { logitBias, repetitionPenalty, presencePenalty, frequencyPenalty } = this.#sampling;
    const indices = tokens && new Map(tokens.map((token, index) => [token, index]));
    const change = (token: number, changed: (logit: number) => number) => {
      const index = indices ? indices.get(token) : token;
      if (index !== undefined) values[index] = changed(values[index]);
    };
    const repeated = (logit: number) => logit * (logit < 0 ? repetitionPenalty : 1 / repetitionPenalty);

    for (const token of this.#suppressedTokens) change(token, () => -Infinity);
    for (const [token, bias] of logitBias) change(token, (logit) => logit + bias);
    if (repetitionPenalty !== 1) for (const token of this.#seen) change(token, repeated);
    if (presencePenalty === 0 && frequencyPenalty === 0) return;
    for (const [token, count] of this.#outputCounts)
      change(token, (logit) => logit - (presencePenalty + frequencyPenalty * count));
  }

  get #changesLogits(): boolean {
    const { logitBias, repetitionPenalty, presencePenalty, frequencyPenalty } = this.#sampling;
    const penalizes = repetitionPenalty !== 1 || presencePenalty !== 0 || frequencyPenalty !== 0;
    return penalizes || logitBias.length > 0 || this.#suppressedTokens.length > 0;
  }

  get #suppressedTokens(): number[] {
    return this.#minLength && this.#length < this.#minLength.minTokens ? this.#minLength.endTokens : [];
  }
}

/** Uniform in [0, 1). It depends on the seed and the token's place in the output, and never on the batch. */
function uniform(seed: string, position: number, attempt: number): number {
  const place = attempt === 0 ? position : `${position}.${attempt}`;
  return Number.parseInt(hash("sha256", `${seed}/${place}`).slice(0, 12), 16) / 2 ** 48;
}

/** Turns logits, in place, into relative probabilities: 1 for the likeliest token, 0 for one that is filtered out. */
export function toWeights(logits: Float32Array, { temperature, topK, topP, minP }: Sampling): Float32Array {
  const largest = logits[argmax(logits)];
  const smallest = topK > 0 && topK < logits.length ? kthLargest(logits, topK) : -Infinity;
  const weights = logits;
  for (let token = 0; token < logits.length; token++) {
    weights[token] = logits[token] < smallest ? 0 : expNegative((largest - logits[token]) / temperature);
  }

  const floor = Math.max(minP, topP < 1 ? nucleusFloor(weights, topP) : 0);
  for (let token = 0; floor > 0 && token < weights.length; token++) {
    if (weights[token] < floor) weights[token] = 0;
  }
  return weights;
}

/** The smallest weight in the nucleus: the fewest tokens that hold `topP` of the probability. */
function nucleusFloor(weights: Float32Array, topP: number): number {
  const total = sum(weights);
  // Tokens lighter than this sum to less than `1 - topP`, so none is in the nucleus, and they need no sorting.
  const negligible = ((1 - topP) * total) / weights.length;
  const candidates: number[] = [];
  for (let token = 0; token < weights.length; token++) {
    if (weights[token] >= negligible) candidates.push(weights[token]);
  }
  const ascending = new Float32Array(candidates).sort();
  let mass = 0;
  for (let index = ascending.length - 1; index > 0; index--) {
    mass += ascending[index];
    if (mass >= topP * total) return ascending[index];
  }
  return ascending[0];
}

/** Draws a token in proportion to its weight, among those whose weight is above `floor`. */
function draw(weights: Float32Array, random: number, floor = 0): number {
  const target = random * sum(weights, floor);
  let mass = 0;
  for (let token = 0; token < weights.length; token++) {
    if (weights[token] > floor) mass += weights[token];
    if (mass > target) return token;
  }
  return argmax(weights);
}
