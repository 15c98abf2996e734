import { Overflow } from "../../graph/decoder/decoder-session.ts";
import type { KeyId } from "../base/turns.ts";
import type { CacheManager } from "../kv-cache/cache-manager.ts";
import type { Chunk } from "../scheduler/scheduler.ts";
import { Choice } from "./choice.ts";
import { AcceptanceRate, StepCosts } from "./draft-length.ts";
import type { DraftModel } from "./draft-model.ts";

/** A larger batch shares its pass over the weights so well that draft tokens have nothing left to gain. */
const MAX_DRAFTED_SEQUENCES = 8;

/** Costs are measured afresh after this many steps, since the machine's load and clock change. */
const REMEASURE_STEPS = 512;

/** Contexts up to this long cost about the same. Past it, each doubling has costs of its own. */
const SHORT_CONTEXT_TOKENS = 512;

/** An answer is expected to go on for as long again as it has, and at least for this long. */
const MIN_EXPECTED_TOKENS = 128;

/** A shorter prefill is mostly the fixed cost of a pass, and says little about a long one. */
const MIN_TIMED_PREFILL_TOKENS = 32;

interface Proposal {
  /** The draft tokens that follow each chunk, or an empty list if the step has none. */
  drafts: number[][];
  /** Called when the step has ended, with how many of each chunk's draft tokens it accepted. */
  record(accepted: number[]): void;
}

const NO_PROPOSAL: Proposal = { drafts: [], record() {} };

/**
 * Chooses a step's draft tokens: those of prompt lookup, or those of a draft model if they pay and are more.
 * They follow a sequence's newest token, in room that it already has, so the scheduler is not involved.
 */
export class Speculator {
  readonly #cacheManager: CacheManager;
  #draftModel: DraftModel | undefined;
  readonly #costs = new Map<string, StepCosts>();
  /** Each API key has its own, or the pace of an answer would tell of another key's texts. */
  readonly #rates = new Map<KeyId, AcceptanceRate>();

  /** `cacheManager` is the target model's. */
  constructor(cacheManager: CacheManager, draftModel?: DraftModel) {
    this.#cacheManager = cacheManager;
    this.#draftModel = draftModel;
  }

  propose(chunks: Chunk[]): Proposal {
    const choices = chunks.flatMap(({ sequence }) =>
      sequence instanceof Choice && sequence.computed === sequence.tokens.length - 1 ? sequence : [],
    );
    if (choices.length === 0 || choices.length < chunks.length) return NO_PROPOSAL;
    const rooms = choices.map((choice) => Math.min(choice.remainingTokens, this.#cacheManager.stepLimit(choice)) - 1);
    const room = Math.min(...rooms);
    const lookup = choices.length === 1 ? lookUp(choices[0], room) : NO_PROPOSAL;

    const model = this.#draftModel;
    // The size of a pass changes how its logits are rounded. So an answer with a seed must not depend on a clock.
    const isEligible = (choice: Choice) => !choice.isSeeded && model?.canDraft(choice);
    if (!model || choices.length > MAX_DRAFTED_SEQUENCES || !choices.every(isEligible)) return lookup;
    try {
      return this.#proposeWith(model, choices, room, lookup);
    } catch (error) {
      if (!(error instanceof Overflow)) throw error;
      // Its KV cache is spoiled, but no answer depends on it.
      model.close();
      this.#draftModel = undefined;
      return lookup;
    }
  }

  #proposeWith(model: DraftModel, choices: Choice[], room: number, lookup: Proposal): Proposal {
    const costs = this.#costsOf(choices);
    const rates = choices.map(({ keyId }) => this.#rateOf(keyId));
    const { tokens, savedMs } = costs.bestLength(
      rates.map(({ value }) => value),
      room,
    );
    const lookedUp = lookup.drafts[0]?.length ?? 0;
    const drafts =
      tokens > lookedUp && catchUp(model, choices, costs, savedMs) ? draft(model, choices, costs, tokens) : [];
    const drafted = drafts[0]?.length ?? 0;

    const startedAt = performance.now();
    return {
      drafts: drafted > 0 ? drafts : lookup.drafts,
      record(accepted) {
        costs.verify[drafted || lookedUp].record(performance.now() - startedAt);
        if (drafted === 0) lookup.record(accepted);
        for (const [index, choice] of choices.entries()) {
          // The draft tokens past an answer's end were not rejected.
          if (!choice.finished) rates[index].record(drafted, drafted && accepted[index]);
        }
      },
    };
  }

  #costsOf(choices: Choice[]): StepCosts {
    const longest = Math.max(SHORT_CONTEXT_TOKENS, ...choices.map(({ tokens }) => tokens.length));
    const size = `${choices.length} of ${2 ** Math.ceil(Math.log2(longest))}`;
    const known = this.#costs.get(size);
    const costs = known && known.steps < REMEASURE_STEPS ? known : new StepCosts();
    this.#costs.set(size, costs);
    costs.steps++;
    return costs;
  }

  #rateOf(keyId: KeyId): AcceptanceRate {
    const rate = this.#rates.get(keyId) ?? new AcceptanceRate();
    this.#rates.set(keyId, rate);
    return rate;
  }
}

function lookUp({ lookup }: Choice, maxTokens: number): Proposal {
  const tokens = lookup.propose(maxTokens);
  if (tokens.length === 0) return NO_PROPOSAL;
  return { drafts: [tokens], record: ([accepted]) => lookup.recordAcceptance(tokens.length, accepted) };
}

/** Has the draft model prefill some of what it has not seen. False if the rest of the answers would not repay it all. */
function catchUp(model: DraftModel, choices: Choice[], costs: StepCosts, savedMsPerToken: number): boolean {
  const backlog = model.follow(choices);
  const savedMs = savedMsPerToken * choices.reduce((sum, choice) => sum + expectedTokens(choice), 0);
  if (backlog === undefined || backlog * (costs.draftPrefillToken.ms ?? 0) > savedMs) return false;
  const startedAt = performance.now();
  const tokens = model.catchUp(choices);
  if (tokens >= MIN_TIMED_PREFILL_TOKENS) costs.draftPrefillToken.record((performance.now() - startedAt) / tokens);
  return true;
}

function draft(model: DraftModel, choices: Choice[], costs: StepCosts, count: number): number[][] {
  const startedAt = performance.now();
  const drafts = model.propose(choices, count);
  const passes = drafts[0].length;
  if (passes > 0) costs.draftPass.record((performance.now() - startedAt) / passes);
  return drafts;
}

function expectedTokens({ tokens, promptLength, remainingTokens }: Choice): number {
  return Math.min(remainingTokens, Math.max(MIN_EXPECTED_TOKENS, tokens.length - promptLength));
}
