// Prefixes that end within a block. scheduler.test.js checks that each sequence then reads its own past.

import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { Sequence } from "../../layers/engine/base/sequence.ts";
import { CacheManager } from "../../layers/engine/kv-cache/cache-manager.ts";
import { MAX_SIBLINGS } from "../../layers/engine/kv-cache/sibling-index.ts";
import { Scheduler } from "../../layers/engine/scheduler/scheduler.ts";
import { TRAITS } from "../../layers/graph/target.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { randomTokens, range } from "../support/data/random.js";
import { largestDifference } from "../support/data/records.js";
import { compile, generate, tokenJob } from "../support/engine/engine.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const repeated = (token, count) => new Array(count).fill(token);

/** The CPU's cache manager and scheduler, with no model: every answer is zeros. */
function simulate(blockCount, { copies = true } = {}) {
  const counts = { computed: 0, copies: 0 };
  const copyBlock = copies ? () => counts.copies++ : undefined;
  const cache = CacheManager.for({ traits: TRAITS.cpu, blockCount, copyBlock });
  const scheduler = new Scheduler(cache, TRAITS.cpu);
  function run(prompts, newTokens = 1, options = {}) {
    const sequences = prompts.map((prompt) => new Sequence(prompt, options));
    for (const sequence of sequences) scheduler.add(sequence);
    while (!scheduler.idle) {
      for (const { sequence, count } of scheduler.schedule()) {
        cache.commit(sequence, count);
        counts.computed += count;
        if (sequence.pending === 0) sequence.tokens.push(0);
        if (sequence.tokens.length === sequence.promptLength + newTokens) scheduler.remove(sequence);
      }
    }
    return sequences;
  }
  const cachedOf = (prompt, options) => run([prompt], 1, options)[0].cachedTokens;
  return { cache, scheduler, counts, run, cachedOf };
}

test("eight chats that begin together compute their system prompt once, and no token twice in five turns", () => {
  const { run, counts } = simulate(64);
  let chats = range(8).map(() => repeated(9, 2000));
  for (const _ of range(5)) {
    const prompts = chats.map((chat, user) => [...chat, ...repeated(10 + user, 12)]);
    chats = run(prompts, 12).map(({ tokens }) => tokens);
  }
  // An answer's last token is computed in the next turn, which takes over the block that the last one left.
  expect(counts).toEqual({ computed: 2000 + 8 * (5 * 24 - 1), copies: 7 });
});

test.each([
  [7, 0],
  [8, 8],
  [63, 63],
  [64 + 7, 64],
  [64 + 30, 64 + 30],
])("a prompt that parts from another after %i tokens reuses %i, and leaves the other's", (shared, cached) => {
  const { cachedOf } = simulate(8);
  cachedOf(range(100));
  expect([cachedOf([...range(shared), 999, 999]), cachedOf(range(101))]).toEqual([cached, 100]);
});

test("part of a block serves no other key, no job that skips the cache, and no session that cannot copy", () => {
  const { cachedOf } = simulate(8);
  const options = [{ keyId: "a" }, { keyId: "b" }, {}, { keyId: "a", skipPrefixCache: true }, { keyId: "a" }];
  expect(options.map((each) => cachedOf(range(30), each))).toEqual([0, 0, 0, 0, 29]);
  const gpu = simulate(8, { copies: false });
  expect([100, 101].map((length) => gpu.cachedOf(range(length)))).toEqual([0, 64]);
});

test("a short prompt does not wait for a long one that begins like it", () => {
  const { scheduler } = simulate(64);
  const [long, short] = [1000, 30].map((length) => new Sequence(range(length)));
  for (const sequence of [long, short]) scheduler.add(sequence);
  expect(scheduler.schedule()).toEqual([{ sequence: short, count: 30 }]);
});

test("only the latest blocks with one parent are kept and searched", () => {
  const { cachedOf } = simulate(2 * MAX_SIBLINGS);
  const long = repeated(-1, 60 * 64);
  cachedOf(long);
  for (const token of range(3 * MAX_SIBLINGS)) cachedOf(repeated(token, 20));
  const oldestKept = 2 * MAX_SIBLINGS;
  expect([oldestKept, oldestKept - 1].map((token) => cachedOf(repeated(token, 21)))).toEqual([20, 0]);
  expect(cachedOf([...long, 1])).toBe(long.length);
});

test.each([
  ["short prompts", 4, (index) => repeated(index, 20)],
  ["repeats of one prompt", 8, () => range(20)],
])("%s leave a long one of %i blocks in a cache of 10", (_, blocks, promptAt) => {
  const { cachedOf } = simulate(10);
  const long = repeated(-1, blocks * 64);
  cachedOf(long);
  for (const index of range(30)) cachedOf(promptAt(index));
  expect(cachedOf([...long, 1])).toBe(long.length);
});

test("the beams that a search drops evict nothing", () => {
  const { cache, scheduler, cachedOf } = simulate(8);
  const long = repeated(-1, 6 * 64);
  cachedOf(long);
  let beams = [new Sequence([1])];
  scheduler.add(beams[0]);
  for (const step of range(20)) {
    for (const { sequence, count } of scheduler.schedule()) cache.commit(sequence, count);
    const children = range(step < 19 ? 2 : 0).map((token) => new Sequence([...beams[0].tokens, token]));
    scheduler.fork(beams, new Map(children.map((child) => [child, beams[0]])));
    beams = children;
  }
  expect(cachedOf(long.slice(0, -1))).toBe(long.length - 2);
});

describe.each(["llama", "gemma3_text"])("a tiny %s", (name) => {
  const newFolder = scratchFolders();
  let model;
  beforeAll(async () => {
    model = await compile((await openFolder(name, writeTinyModel(name, newFolder()))).files, "fp32", newFolder());
  });

  test("answers chats that continue and branch as it does with no prefix cache", () => {
    const turn = fc.record({ dropped: fc.oneof(fc.constant(0), fc.nat(40)), added: fc.integer({ min: 1, max: 30 }) });
    const rounds = fc.array(fc.array(turn, { minLength: 1, maxLength: 2 }), { minLength: 3, maxLength: 3 });
    // An answer of two tokens repeats itself, so there are draft tokens to accept and to reject.
    const sampling = { temperature: 1, logitBias: [97, 98].map((token) => [token, 100]) };
    const logprobsOf = ({ scored }) => scored.map(({ logprob }) => logprob);
    let partial = 0;
    const property = fc.property(rounds, fc.integer({ min: 3, max: 8 }), (drawn, blocks) => {
      const engine = model.newEngine(blocks);
      let chat = randomTokens("system", 50);
      for (const turns of drawn) {
        const jobs = turns.map(({ dropped, added }) => {
          const prompt = [
            ...chat.slice(0, chat.length - dropped),
            ...randomTokens(`${added}`, added, { from: 97, below: 99 }),
          ];
          return tokenJob(prompt, 6, { sampling, seed: 1, logprobs: 0 });
        });
        const answers = generate(engine, ...jobs);
        const fresh = generate(model.newEngine(8), ...jobs.map((job) => ({ ...job, skipPrefixCache: true })));
        for (const [index, answer] of answers.entries()) {
          expect(answer.tokens).toEqual(fresh[index].tokens);
          expect(largestDifference(logprobsOf(answer), logprobsOf(fresh[index]))).toBeLessThan(1e-3);
          if (answer.cachedTokens % 64 > 0) partial++;
        }
        chat = answers[0].sequence.tokens;
      }
    });
    fc.assert(property, { numRuns: 8 });
    expect(partial).toBeGreaterThan(8);
  });
});
