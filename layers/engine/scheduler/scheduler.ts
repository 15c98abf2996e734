import type { DeviceTraits } from "../../graph/target.ts";
import type { Sequence } from "../base/sequence.ts";
import { type KeyId, Turns } from "../base/turns.ts";
import type { CacheManager } from "../kv-cache/cache-manager.ts";

/** The next `count` tokens of a sequence, from its first uncomputed one. */
export interface Chunk<S extends Sequence = Sequence> {
  sequence: S;
  count: number;
}

type SchedulerLimits = Pick<DeviceTraits, "maxRunning" | "maxStepTokens" | "maxPrefillTokens">;

/** After this many steps in a row that prefilled shorter prompts, the oldest prompt gets one. */
const MAX_OVERTAKING_STEPS = 3;

/** A full batch's decodes make a step several times as long, so a key's lone prompt has this many in a row without them. */
const MAX_EXCLUSIVE_STEPS = 3;

/**
 * Continuous batching with chunked prefill. API keys share the batch evenly, and so do the jobs of each key.
 * Keys take turns to prefill, each its shortest prompt first. When the KV cache is full, the key with the most
 * sequences has its newest preempted, and recomputed later.
 * The context limit keeps every sequence small enough to run alone, so one always advances.
 */
export class Scheduler<S extends Sequence> {
  /** In order of arrival, behind those that were preempted. */
  readonly waiting: S[] = [];
  /** In order of admission. */
  readonly running: S[] = [];
  preemptions = 0;
  readonly #cache: CacheManager;
  readonly #limits: SchedulerLimits;
  readonly #admissions = new Turns();
  readonly #prefillTurns = new Turns();
  readonly #encoderTurns = new Turns();
  /** For each key, the turns in a row in which its oldest prompt was passed over. */
  readonly #overtakingSteps = new Map<KeyId, number>();
  /** For each beam, how many its search has. */
  readonly #beamWidths = new WeakMap<S, number>();
  #exclusiveSteps = 0;

  constructor(cache: CacheManager, limits: SchedulerLimits) {
    this.#cache = cache;
    this.#limits = limits;
  }

  get idle(): boolean {
    return this.waiting.length === 0 && this.running.length === 0;
  }

  add(sequence: S): void {
    this.waiting.push(sequence);
  }

  /** Removes a sequence that has finished or was cancelled, whether it is running or waiting. */
  remove(sequence: S): void {
    for (const queue of [this.waiting, this.running]) {
      if (queue.includes(sequence)) queue.splice(queue.indexOf(sequence), 1);
    }
    this.#cache.free(sequence);
  }

  schedule(): Chunk<S>[] {
    // A sequence may preempt itself, which also ends its loop: with no block tables, `grow` succeeds.
    for (const sequence of [...this.running]) while (!this.#cache.grow(sequence)) this.preempt();
    while (this.#admitNext());

    const { maxStepTokens, maxPrefillTokens } = this.#limits;
    const prompts = this.running.filter(({ pending }) => pending > 1);
    const crowdedOut = this.#exclusiveSteps < MAX_EXCLUSIVE_STEPS ? this.#crowdedOut(prompts) : [];
    this.#exclusiveSteps = crowdedOut.length > 0 ? this.#exclusiveSteps + 1 : 0;
    if (crowdedOut.length > 0) return this.#prefills(crowdedOut, Math.min(maxPrefillTokens, maxStepTokens));

    const decodes = this.running.filter(({ pending }) => pending === 1).map((sequence) => ({ sequence, count: 1 }));
    const chunks = [...decodes, ...this.#prefills(prompts, Math.min(maxPrefillTokens, maxStepTokens - decodes.length))];
    if (chunks.length > 0 || this.running.length === 0 || this.running.some(({ awaitedImage }) => awaitedImage))
      return chunks;
    // Every running sequence is a beam that waits for a sibling, for which there is no room.
    this.preempt();
    return this.schedule();
  }

  /** The sequence whose image the vision encoder works on next: the oldest that waits, of each key in turn. */
  nextToEncode(): S | undefined {
    return this.#encoderTurns.next(this.running.filter(({ awaitedImage }) => awaitedImage));
  }

  /**
   * Replaces fully computed sequences with children, each one token longer than its parent.
   * A parent's first child takes over its blocks. The others fork from that child, or wait if there is no room.
   */
  fork(parents: S[], parentOf: Map<S, S>): void {
    const index = this.running.findIndex((sequence) => parents.includes(sequence));
    const firstChildren = new Map<S, S>();
    for (const [child, parent] of parentOf) {
      this.#beamWidths.set(child, parentOf.size);
      // This parent was preempted, or has already given its blocks away.
      if (parent.computed === 0) continue;
      firstChildren.set(parent, child);
      this.#cache.transfer(parent, child);
    }
    for (const parent of parents) {
      // A search drops beams at every token, and their last blocks would flood the prefix cache.
      this.#cache.free(parent, { keepPartial: parentOf.size === 0 });
      this.remove(parent);
    }

    const admitted = [...firstChildren.values()];
    for (const [child, parent] of parentOf) {
      const first = firstChildren.get(parent);
      if (first === child) continue;
      const fitsBatch = this.running.length + admitted.length < this.#limits.maxRunning;
      if (first && fitsBatch && this.#cache.fork(first, child)) admitted.push(child);
      else this.waiting.unshift(child);
    }
    this.running.splice(index, 0, ...admitted);
  }

  /** A chunk of one prompt, and then any other prompts that fit whole: a part of one would only delay the first. */
  #prefills(prompts: S[], budget: number): Chunk<S>[] {
    const oldest = this.#prefillTurns.next(prompts);
    if (!oldest) return [];
    const overtakingSteps = this.#overtakingSteps.get(oldest.keyId) ?? 0;
    if (overtakingSteps < MAX_OVERTAKING_STEPS) prompts.sort((a, b) => a.pending - b.pending);
    prompts.sort((a, b) => Number(b.keyId === oldest.keyId) - Number(a.keyId === oldest.keyId));

    const chunks: Chunk<S>[] = [];
    let left = budget;
    for (const sequence of prompts) {
      if (chunks.length > 0 && sequence.pending > left) continue;
      const fitting = Math.min(left, sequence.pending, this.#cache.stepLimit(sequence));
      const count = Math.max(fitting, this.#cache.stepMinimum(sequence));
      chunks.push({ sequence, count });
      left -= count;
    }
    const isOvertaken = chunks.every(({ sequence }) => sequence !== oldest);
    this.#overtakingSteps.set(oldest.keyId, isOvertaken ? overtakingSteps + 1 : 0);
    return chunks;
  }

  /** The prompts that are their keys' only sequences, beside a key that has over half the batch. */
  #crowdedOut(prompts: S[]): S[] {
    if (prompts.length === 0) return [];
    const shares = countBy(this.running, "keyId");
    const isCrowded = Math.max(...shares.values()) > Math.max(1, this.#limits.maxRunning / 2);
    return isCrowded ? prompts.filter(({ keyId }) => shares.get(keyId) === 1) : [];
  }

  /** Admits from the key, and then the job, with the fewest running sequences, or preempts for it. False if neither. */
  #admitNext(): boolean {
    if (this.waiting.length === 0) return false;
    // A beam that has its logits waits for its siblings. If it counted, new jobs would go before them for ever.
    const advancing = this.running.filter(({ computed, tokens }) => computed < tokens.length);
    const [keyShares, jobShares] = [countBy(advancing, "keyId"), countBy(advancing, "group")];
    const keyShareOf = ({ keyId }: S) => keyShares.get(keyId) ?? 0;
    const jobShareOf = ({ group }: S) => jobShares.get(group) ?? 0;

    const seen = new Set<object>();
    const firstOfEachJob = this.waiting.filter(({ group }) => !seen.has(group) && seen.add(group));
    firstOfEachJob.sort(
      (a, b) =>
        keyShareOf(a) - keyShareOf(b) || this.#admissions.compare(a.keyId, b.keyId) || jobShareOf(a) - jobShareOf(b),
    );
    // Waiting for a prefix that a running sequence is about to compute saves computing it twice.
    const next = firstOfEachJob.find((sequence) => !this.#cache.awaitsPrefix(sequence, this.running));
    if (!next) return false;
    if (this.#admit(next)) return true;

    // With a lead of only one, the two keys would preempt each other for ever.
    // A search needs all its beams for each token, and would take the place back. So it counts as a whole.
    const leadToPreempt = (sequence: S) => Math.max(2, this.#beamWidths.get(sequence) ?? 0);
    const ahead = this.running.filter((sequence) => keyShareOf(sequence) >= keyShareOf(next) + leadToPreempt(sequence));
    const ofOtherKey = lastWithMost(ahead, keyShareOf, 0);
    // A preempted sequence is recomputed. Within a key, that is worth it only if a job is starved by a far larger one.
    const siblings = jobShareOf(next) === 0 ? this.running.filter(({ keyId }) => keyId === next.keyId) : [];
    const victim = ofOtherKey ?? lastWithMost(siblings, jobShareOf, Math.max(1, this.#limits.maxRunning / 8));
    if (victim) this.preempt(victim);
    return victim !== undefined;
  }

  #admit(sequence: S): boolean {
    if (this.running.length >= this.#limits.maxRunning || !this.#cache.admit(sequence)) return false;
    sequence.cachedTokens ??= sequence.computed;
    this.waiting.splice(this.waiting.indexOf(sequence), 1);
    this.running.push(sequence);
    this.#admissions.take(sequence.keyId);
    return true;
  }

  preempt(sequence: S = this.#newestOfLargestKey()): void {
    this.running.splice(this.running.indexOf(sequence), 1);
    // A beam that has its logits need not run again.
    if (sequence.computed < sequence.tokens.length) this.waiting.unshift(sequence);
    this.#cache.free(sequence);
    this.preemptions++;
  }

  #newestOfLargestKey(): S {
    const shares = countBy(this.running, "keyId");
    return lastWithMost(this.running, ({ keyId }) => shares.get(keyId) ?? 0, 0) ?? this.running[0];
  }
}

function countBy<S extends Sequence, Field extends "keyId" | "group">(sequences: S[], field: Field) {
  const counts = new Map<S[Field], number>();
  for (const sequence of sequences) counts.set(sequence[field], (counts.get(sequence[field]) ?? 0) + 1);
  return counts;
}

/** The last of the sequences with the largest share, if that is over `floor`. */
function lastWithMost<S>(sequences: S[], shareOf: (sequence: S) => number, floor: number): S | undefined {
  const most = Math.max(...sequences.map(shareOf));
  return most > floor ? sequences.findLast((sequence) => shareOf(sequence) === most) : undefined;
}
