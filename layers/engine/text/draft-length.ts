// How many tokens a draft model should propose. That depends on how often they are accepted, and on what steps cost here.

import { MAX_DRAFT_TOKENS } from "./draft-tokens.ts";

/** The acceptance rate that is assumed of a draft model, and how many trials that assumption counts as. */
const PRIOR = { rate: 0.7, trials: 2 };

/** A trial's weight falls by this with each token that is generated. */
const DECAY = 1 - 1 / 128;

/** A pass of a new size is slow the first time, as the runtime allocates for it. */
const MIN_TIMINGS = 2;

/**
 * The chance that a draft token is accepted, given that those before it were. Without trials it returns to the prior,
 * so a draft model that was turned off is tried again now and then.
 */
export class AcceptanceRate {
  #accepted = 0;
  #trials = 0;

  get value(): number {
    return (this.#accepted + PRIOR.rate * PRIOR.trials) / (this.#trials + PRIOR.trials);
  }

  /** Records one step. The draft tokens after a rejected one were never tried. */
  record(proposed: number, accepted: number): void {
    const decay = DECAY ** (accepted + 1);
    this.#accepted = decay * this.#accepted + accepted;
    this.#trials = decay * this.#trials + Math.min(proposed, accepted + 1);
  }
}

/** The least time that something has taken, since whatever else the machine does can only add to it. */
class Timing {
  #count = 0;
  #leastMs = Infinity;

  get ms(): number | undefined {
    return this.#count >= MIN_TIMINGS ? this.#leastMs : undefined;
  }

  record(ms: number): void {
    this.#count++;
    this.#leastMs = Math.min(this.#leastMs, ms);
  }
}

interface DraftLength {
  tokens: number;
  /** What that saves of each generated token's time. */
  savedMs: number;
}

/** The measured costs of steps of one size. What has not been measured is taken to be cheap, and so gets tried. */
export class StepCosts {
  steps = 0;
  readonly draftPass = new Timing();
  readonly draftPrefillToken = new Timing();
  /** The target model's pass, by the number of draft tokens that it verifies for each sequence. */
  readonly verify = Array.from({ length: MAX_DRAFT_TOKENS + 1 }, () => new Timing());

  /** The number of draft tokens, up to `maxTokens`, with which sequences of these acceptance rates generate fastest. */
  bestLength(rates: number[], maxTokens: number): DraftLength {
    let best = { tokens: 0, savedMs: 0 };
    const plainMs = this.verify[0].ms;
    if (plainMs === undefined) return best;

    let verifyMs = plainMs;
    let expectedTokens = rates.length;
    for (let tokens = 1; tokens <= Math.min(maxTokens, MAX_DRAFT_TOKENS); tokens++) {
      verifyMs = this.verify[tokens].ms ?? verifyMs;
      expectedTokens += rates.reduce((sum, rate) => sum + rate ** tokens, 0);
      const savedMs = plainMs / rates.length - (verifyMs + tokens * (this.draftPass.ms ?? 0)) / expectedTokens;
      if (savedMs > best.savedMs) best = { tokens, savedMs };
    }
    // Shorter drafts are measured first. If they cost too much already, the longer ones are never tried.
    const unmeasured = this.verify.findIndex(({ ms }) => ms === undefined);
    return unmeasured < 0 ? best : { ...best, tokens: Math.min(best.tokens, unmeasured) };
  }
}
