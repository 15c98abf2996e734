import assert from "node:assert/strict";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Sequence } from "../../layers/engine/base/sequence.ts";
import { AttentionManager } from "../../layers/engine/kv-cache/attention-manager.ts";
import { CacheManager } from "../../layers/engine/kv-cache/cache-manager.ts";
import { RecurrentManager } from "../../layers/engine/kv-cache/recurrent-manager.ts";
import { Scheduler } from "../../layers/engine/scheduler/scheduler.ts";
import { FULL_ATTENTION, freedBlocks, windowOf } from "../../layers/graph/decoder/layer-state.ts";
import { range } from "../support/data/random.js";

const BLOCK = 4;
const JOBS = range(4).map(() => ({}));
const RECURRENT = { kind: "recurrent" };
const windowOfTokens = (tokens) => ({ kind: "window", tokens });
const imageAt = (start, key) => ({ start, embeddings: { key, tokens: 3, ready: true } });

/** Stands in for a model: each slot of its cache remembers the whole prefix that it was computed from. */
class Simulation {
  live = [];
  computedTokens = 0;
  yieldedSteps = 0;

  constructor(blockCount, limits, states = [FULL_ATTENTION]) {
    this.limits = { blockTokens: BLOCK, maxPrefillTokens: limits.maxStepTokens, ...limits };
    this.states = states;
    this.memory = states.map(() => range(blockCount).map(() => []));
    const copy = (from, to, group) => this.memory[group].splice(to, 1, [...this.memory[group][from]]);
    const managers = states.map((state, group) =>
      state === RECURRENT
        ? new RecurrentManager({ blockCount }, this.limits, (from, to) => copy(from, to, group))
        : new AttentionManager({ state, blockCount }, this.limits),
    );
    this.cache = new CacheManager(managers, BLOCK, copy);
    this.scheduler = new Scheduler(this.cache, this.limits);
  }

  /** The blocks of a cache group that sequences hold, once for each holder. */
  held(group) {
    return this.live.flatMap((sequence) => this.cache.blockTables(sequence)[group] ?? []);
  }

  add(prompt, newTokens, group, keyId, placeholders) {
    const sequence = new Sequence(prompt, { group, keyId, placeholders });
    sequence.finalLength = prompt.length + newTokens;
    this.live.push(sequence);
    this.scheduler.add(sequence);
    return sequence;
  }

  remove(sequence) {
    this.live = this.live.filter((other) => other !== sequence);
    this.scheduler.remove(sequence);
  }

  step() {
    const { scheduler, cache, limits, live } = this;
    const chunks = scheduler.schedule();
    assert.deepEqual(new Set([...scheduler.running, ...scheduler.waiting]), new Set(live), "no sequence is lost");
    assert.equal(chunks.length > 0, live.length > 0, "something advances");
    const decoding = scheduler.running.filter(({ pending }) => pending === 1);
    const stalled = decoding.filter((stream) => chunks.every(({ sequence }) => sequence !== stream));
    const yields = this.yieldedSteps < 3 && stalled.every(({ keyId }) => keyId !== chunks[0].sequence.keyId);
    assert(stalled.length === 0 || yields, "every stream advances, or yields a few steps to another key");
    this.yieldedSteps = stalled.length > 0 ? this.yieldedSteps + 1 : 0;
    assert(scheduler.running.length <= limits.maxRunning);
    assert(chunks.reduce((sum, { count }) => sum + count, 0) <= limits.maxStepTokens);
    assert(scheduler.waiting.every((sequence) => cache.blockTables(sequence).length === 0));
    for (const [group, { pool }] of cache.groups.entries()) {
      assert.equal(pool.available, pool.capacity - new Set(this.held(group)).size);
    }

    for (const chunk of chunks) this.#compute(chunk);
    for (const { sequence, count } of chunks) {
      cache.commit(sequence, count);
      if (sequence.computed === sequence.tokens.length) sequence.tokens.push(sequence.tokens.length % 2);
      if (sequence.tokens.length === sequence.finalLength) this.remove(sequence);
    }
    return chunks;
  }

  #compute({ sequence, count }) {
    assert(count > 0 && sequence.computed + count <= sequence.tokens.length);
    this.computedTokens += count;
    for (const [group, state] of this.states.entries()) {
      if (state === RECURRENT) this.#recur(sequence, count, group);
      else this.#attend(sequence, count, group);
    }
  }

  #attend(sequence, count, group) {
    const { tokens, computed, keyId, placeholders } = sequence;
    const letters = tokens.map((token) => String.fromCharCode(token));
    for (const { start, embeddings } of placeholders) letters.fill(embeddings.key, start, start + embeddings.tokens);
    const contents = letters.join("");
    const state = this.states[group];
    const table = this.cache.blockTables(sequence)[group];
    const window = windowOf(state);
    assert(table.length * BLOCK < window + this.limits.maxPrefillTokens + 2 * BLOCK, "it holds a window and a chunk");
    for (let position = Math.max(0, computed + 1 - window); position < computed + count; position++) {
      const block = table[Math.floor(position / BLOCK) - freedBlocks(state, computed, BLOCK)];
      const prefix = `${keyId}/${contents.slice(0, position + 1)}`;
      if (position < computed) {
        assert.equal(this.memory[group][block][position % BLOCK], prefix, "the past is this sequence's own");
      } else {
        assert.equal(this.held(group).filter((other) => other === block).length, 1, "no shared block is written");
        this.memory[group][block][position % BLOCK] = prefix;
        // A rejected draft token is written, and never committed.
        this.memory[group][block].fill("rejected", (position % BLOCK) + 1);
      }
    }
  }

  #recur(sequence, count, group) {
    const { tokens, computed } = sequence;
    const [slot] = this.cache.blockTables(sequence)[group];
    if (computed > 0) assert.deepEqual(this.memory[group][slot], tokens.slice(0, computed), "the state is its own");
    this.memory[group][slot] = tokens.slice(0, computed + count);
  }

  drain() {
    for (let steps = 0; !this.scheduler.idle; steps++) {
      assert(steps < 5000, "everything finishes");
      this.step();
    }
  }
}

test.each([
  ["full attention", [FULL_ATTENTION], [8, 14]],
  ["three keys", [FULL_ATTENTION], [8, 14], ["a", "a", "b", "c"]],
  ["a window, in a cache that is shorter than the sequences", [windowOfTokens(7)], [3, 7]],
  ["full attention and two windows", [FULL_ATTENTION, windowOfTokens(9), windowOfTokens(2)], [8, 14]],
  ["full attention and a recurrent state", [FULL_ATTENTION, RECURRENT], [8, 14]],
])(
  "with %s, every sequence reads its own past, finishes, and returns its blocks",
  (_, states, [min, max], keys = []) => {
    const prompt = fc.tuple(fc.nat(16), fc.array(fc.nat(1), { minLength: 1, maxLength: 6 }));
    const newTokens = fc.integer({ min: 1, max: 10 });
    const image = fc.option(fc.record({ start: fc.nat(6), key: fc.constantFrom("a", "b") }), { freq: 2 });
    const action = fc.oneof(
      { weight: 3, arbitrary: fc.record({ prompt, newTokens, job: fc.nat(3), image }) },
      { weight: 1, arbitrary: fc.record({ continues: fc.nat(), newTokens }) },
      { weight: 5, arbitrary: fc.constant({}) },
      { weight: 1, arbitrary: fc.record({ cancel: fc.nat() }) },
    );
    const sizes = [fc.integer({ min, max }), fc.integer({ min: 1, max: 6 }), fc.nat(20)];
    let preemptions = 0;
    let reused = 0;
    let partial = 0;

    fc.assert(
      fc.property(...sizes, fc.array(action, { maxLength: 60, size: "max" }), (blocks, maxRunning, spare, actions) => {
        const simulation = new Simulation(blocks, { maxRunning, maxStepTokens: maxRunning + spare }, states);
        const added = [];
        for (const { prompt, newTokens, job, image, continues, cancel } of actions) {
          const earlier = added[continues % added.length];
          if (prompt) {
            const images = image && image.start + 3 <= prompt[0] ? [imageAt(image.start, image.key)] : [];
            const tokens = [...range(prompt[0]).fill(0), ...prompt[1]];
            added.push(simulation.add(tokens, newTokens, JOBS[job], keys[job], images));
          } else if (earlier) {
            const { tokens, keyId, placeholders } = earlier;
            added.push(simulation.add([...tokens.slice(0, 21), 1], newTokens, {}, keyId, placeholders));
          } else if (cancel === undefined) simulation.step();
          else if (added.length > 0) simulation.remove(added[cancel % added.length]);
        }
        simulation.drain();
        for (const { pool } of simulation.cache.groups) assert.equal(pool.available, blocks);
        preemptions += simulation.scheduler.preemptions;
        reused += added.filter((sequence) => sequence.cachedTokens > 0).length;
        partial += added.filter((sequence) => sequence.cachedTokens % BLOCK > 0).length;
      }),
    );
    expect(Math.min(preemptions, reused), "the histories reach preemption and reuse").toBeGreaterThan(50);
    if (states.includes(RECURRENT)) expect(partial).toBe(0);
    else expect(partial, "and prefixes that end within a block").toBeGreaterThan(50);
  },
);

test("a long prompt is prefilled in chunks while an older stream goes on", () => {
  const simulation = new Simulation(30, { maxRunning: 4, maxStepTokens: 11 });
  simulation.add([1], 50);
  simulation.add(range(25), 5);
  const counts = range(4).map(() => simulation.step().map(({ count }) => count));
  expect(counts).toEqual([
    [1, 10],
    [1, 10],
    [1, 5],
    [1, 1],
  ]);
});

test.each([
  ["attention", "all but its last token", [FULL_ATTENTION], 1],
  ["a hybrid", "its full blocks", [FULL_ATTENTION, RECURRENT], 2],
])("with %s, choices of one prompt compute %s once", (_, __, states, repeated) => {
  const simulation = new Simulation(30, { maxRunning: 4, maxStepTokens: 100 }, states);
  for (const _ of range(4)) simulation.add(range(42), 1);
  simulation.drain();
  expect(simulation.computedTokens).toBe(42 + 3 * repeated);
});

/** Tokens that no other prompt has. */
const promptOf = (id, length) => range(length).fill(id);
const LIMITS = { maxRunning: 4, maxStepTokens: 12, maxPrefillTokens: 8 };

test("a short prompt behind long ones has the next step to itself", () => {
  const simulation = new Simulation(100, LIMITS);
  for (const id of [1, 1, 2]) simulation.add(promptOf(id, 100), 1);
  simulation.step();
  const sequence = simulation.add(promptOf(3, 5), 1);
  expect(simulation.step()).toEqual([{ sequence, count: 5 }]);
});

test("a long prompt has every fourth step, however many short ones keep coming", () => {
  const simulation = new Simulation(100, LIMITS);
  const long = simulation.add(promptOf(1, 100), 1);
  for (const index of range(16)) {
    simulation.add(promptOf(2 + index, 8), 1);
    simulation.step();
  }
  expect(long.computed).toBe(4 * 8);
});

test.each([
  ["the batch", 100],
  ["the cache", 6],
])("a job that has filled %s makes way for one that has nothing running", (_, blocks) => {
  const simulation = new Simulation(blocks, LIMITS);
  for (const index of range(20)) simulation.add(promptOf(index, 5), 3, JOBS[0]);
  simulation.step();
  const sequence = simulation.add(promptOf(99, 2), 1, JOBS[1]);
  expect(simulation.step()).toContainEqual({ sequence, count: 2 });
  simulation.drain();
});

test.each([
  [4, 0],
  [5, 1],
])("with the cache full, a job with %i of 32 places gives up %i for a new one", (choices, preemptions) => {
  const simulation = new Simulation(choices, { maxRunning: 32, maxStepTokens: 32 });
  for (const index of range(choices)) simulation.add(promptOf(index, 1), 3, JOBS[0]);
  simulation.step();
  simulation.add(promptOf(99, 2), 1, JOBS[1]);
  simulation.step();
  expect(simulation.scheduler.preemptions).toBe(preemptions);
});

test.each([
  ["the batch", 100],
  ["the cache", 6],
])("behind one key's thousand requests, which fill %s, another key's has the next step", (_, blocks) => {
  const simulation = new Simulation(blocks, LIMITS);
  for (const index of range(1000)) simulation.add(promptOf(index, 2), 6, {}, "flood");
  for (const _ of range(2)) simulation.step();
  const sequence = simulation.add(promptOf(-1, 7), 1, {}, "other");
  expect(simulation.step()).toContainEqual({ sequence, count: 7 });
});

test("two keys that flood get half of the batch each, whoever came first", () => {
  const simulation = new Simulation(100, LIMITS);
  for (const key of ["first", "second"]) {
    for (const index of range(20)) simulation.add(promptOf(index, 2), 30, {}, key);
    simulation.step();
  }
  expect(simulation.scheduler.running.map(({ keyId }) => keyId)).toEqual(["first", "first", "second", "second"]);
  simulation.drain();
  expect(simulation.scheduler.preemptions).toBe(2);
});

test("with more keys than places, they take turns", () => {
  const simulation = new Simulation(100, { ...LIMITS, maxRunning: 1 });
  for (const key of "aaabbc") simulation.add([1], 1, {}, key);
  expect(range(6).map(() => simulation.step()[0].sequence.keyId)).toEqual([..."abcaba"]);
});

test("beside a key that fills the batch, a lone prompt has three steps in four to itself", () => {
  const simulation = new Simulation(100, LIMITS);
  for (const index of range(3)) simulation.add([index], 30, {}, "flood");
  simulation.add(promptOf(9, 100), 1, {}, "other");
  expect(range(8).map(() => simulation.step().length)).toEqual([1, 1, 1, 4, 1, 1, 1, 4]);
});

test("a key's long prompt has every other step, however many short ones another key sends", () => {
  const simulation = new Simulation(100, { ...LIMITS, maxRunning: 32, maxStepTokens: 32 });
  const long = simulation.add(promptOf(1, 100), 1, {}, "other");
  for (const index of range(16)) {
    simulation.add(promptOf(2 + index, 8), 1, {}, "flood");
    simulation.step();
  }
  expect(long.computed).toBe(8 * 8);
});

test("the prefix cache serves a prompt only to the key that sent it", () => {
  const simulation = new Simulation(100, LIMITS);
  const reused = ["a", "b", undefined, "a"].map((key) => {
    const sequence = simulation.add(range(9), 1, {}, key);
    simulation.drain();
    return sequence.cachedTokens;
  });
  expect(reused).toEqual([0, 0, 0, 8]);
});

test("a beam that its siblings wait for is admitted before a new job", () => {
  const { scheduler, cache } = new Simulation(8, { maxRunning: 2, maxStepTokens: 8 });
  const [ahead, behind] = [[1], [2]].map((tokens) => new Sequence(tokens, { group: JOBS[0] }));
  scheduler.add(ahead);
  for (const { sequence, count } of scheduler.schedule()) cache.commit(sequence, count);
  for (const sequence of [behind, new Sequence([3])]) scheduler.add(sequence);
  expect(scheduler.schedule()).toEqual([{ sequence: behind, count: 1 }]);
});

test("a search of 16 beams and two keys that flood settle on their places, and a new key still gets one", () => {
  const { scheduler, cache } = new Simulation(2000, { maxRunning: 32, maxStepTokens: 512 });
  for (const index of range(100)) scheduler.add(new Sequence([index], { keyId: `flood ${index % 2}` }));
  let beams = [new Sequence([1], { keyId: "search" })];
  scheduler.add(beams[0]);
  function step() {
    for (const { sequence, count } of scheduler.schedule()) {
      cache.commit(sequence, count);
      if (sequence.pending === 0 && !beams.includes(sequence)) sequence.tokens.push(0);
    }
    if (!beams.every((beam) => beam.pending === 0 || !scheduler.running.concat(scheduler.waiting).includes(beam)))
      return;
    const parents = range(16).map((index) => beams[index % beams.length]);
    const parentOf = new Map(parents.map((parent, token) => [new Sequence([...parent.tokens, token], parent), parent]));
    scheduler.fork(beams, parentOf);
    beams = [...parentOf.keys()];
  }
  range(5).forEach(step);
  const [preemptions, length] = [scheduler.preemptions, beams[0].tokens.length];
  range(20).forEach(step);
  expect([scheduler.preemptions - preemptions, beams[0].tokens.length - length]).toEqual([0, 20]);

  const sequence = new Sequence([1, 2], { keyId: "new" });
  scheduler.add(sequence);
  expect(scheduler.schedule()).toContainEqual({ sequence, count: 2 });
});

test("a recurrent state has its prefill cut at each snapshot, resumes from one, and is copied for a beam", () => {
  const simulation = new Simulation(4, { maxRunning: 4, maxStepTokens: 100 }, [RECURRENT]);
  simulation.add(range(42), 1);
  expect(range(11).map(() => simulation.step()[0].count)).toEqual([...range(10).fill(BLOCK), 2]);

  const parent = simulation.add([...range(40), 7, 7, 7], 5);
  expect(simulation.step()).toEqual([{ sequence: parent, count: 3 }]);
  const children = [8, 9].map((token) =>
    Object.assign(new Sequence(parent.tokens.with(-1, token), parent), { finalLength: 50 }),
  );
  simulation.scheduler.fork([parent], new Map(children.map((child) => [child, parent])));
  simulation.live = children;
  expect(simulation.step()).toEqual(children.map((sequence) => ({ sequence, count: 1 })));
  simulation.drain();
});

/** Runs each prompt to its end on a hybrid, and gives how many of its tokens came from the prefix cache. */
function reuseOf(prompts, newTokens = 1) {
  const simulation = new Simulation(200, LIMITS, [FULL_ATTENTION, RECURRENT]);
  let previous;
  return prompts.map((prompt) => {
    previous = simulation.add(typeof prompt === "function" ? prompt(previous.tokens) : prompt, newTokens);
    simulation.drain();
    return previous.cachedTokens;
  });
}

test("a hybrid reuses over half of a system prompt that it has seen once, and then all its full blocks", () => {
  const prompts = [1, 2, 3, 4].map((user) => [...promptOf(9, 45), ...promptOf(user, 50)]);
  expect(reuseOf(prompts)).toEqual([0, 32, 44, 44]);
});

test("a hybrid's next turn resumes within the answer, or near the prompt's end if the answer is rendered otherwise", () => {
  expect(reuseOf([range(100), (chat) => [...chat, 7, 7]], 30)).toEqual([0, 128]);
  expect(reuseOf([range(98), [...range(94), ...promptOf(7, 40)]], 30)).toEqual([0, 80]);
});

test("a hybrid's long answer leaves one snapshot, and so evicts no other chat's", () => {
  const simulation = new Simulation(6, LIMITS, [RECURRENT]);
  for (const [prompt, newTokens] of [
    [promptOf(1, 6), 1],
    [promptOf(2, 6), 100],
  ]) {
    simulation.add(prompt, newTokens);
    simulation.drain();
  }
  const again = simulation.add(promptOf(1, 6), 1);
  simulation.step();
  expect(again.cachedTokens).toBe(BLOCK);
});
