import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { planMemory } from "../../layers/engine/load/memory-plan.ts";
import { DraftModel } from "../../layers/engine/text/draft-model.ts";
import { findDraftModel } from "../../layers/engine/text/load-draft.ts";
import { TextEngine } from "../../layers/engine/text/text-engine.ts";
import { Overflow } from "../../layers/graph/decoder/decoder-session.ts";
import { TRAITS } from "../../layers/graph/target.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { randomTokens, range } from "../support/data/random.js";
import { largestDifference } from "../support/data/records.js";
import { compile, drain, generate, submit, tokenJob, usedBlocks } from "../support/engine/engine.js";
import { repliesTo } from "../support/engine/replies.js";
import { TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const models = {};
beforeAll(async () => {
  for (const name of ["llama", "mistral"]) {
    const config = { ...TINY_MODELS[name].config, max_position_embeddings: 8192 };
    const { files } = await openFolder(name, writeTinyModel(name, newFolder(), { "config.json": config }));
    models[name] = await compile(files, "fp32", newFolder());
  }
});

const tokensOf = (answers) => answers.map(({ tokens }) => tokens);
const tokenCount = (spans) => spans.reduce((sum, { tokens }) => sum + tokens.length, 0);

/** Stops the clock. It then moves only as the sessions that are `timed` run, by what their spans cost. */
function fakeClock() {
  const clock = {
    ms: 0,
    timed(session, costMs) {
      const run = session.run.bind(session);
      session.run = (spans) => {
        clock.ms += costMs(spans);
        return run(spans);
      };
      return session;
    },
  };
  const own = performance.now;
  performance.now = () => clock.ms;
  onTestFinished(() => {
    performance.now = own;
  });
  return clock;
}

/** Draws with the job's seed, and hides that it has one. So the draft model is used, and the answer is still known. */
class UnseededEngine extends TextEngine {
  submit({ job, requests }, emit) {
    return super.submit({ job: { ...job, seed: undefined }, requests }, emit);
  }
}

describe("a model that drafts for itself", () => {
  /**
   * Every fifth draft token is spoiled, unless it is a step's first. `misses` counts the steps in which the logits for
   * that one were not those of a single pass over the answer, as they are if the draft model's KV cache is right.
   */
  function twins({ name = "llama", blocks = 64, draftBlocks = blocks, limits } = {}) {
    const model = models[name];
    const clock = fakeClock();
    const session = model.newDecoder(draftBlocks);
    const run = session.run.bind(session);
    const seen = { passes: 0, passInStep: 0, prefilled: 0, fed: [], firsts: [] };
    session.run = (spans) => {
      const rows = run(spans);
      seen.fed.push(...spans.flatMap(({ tokens }) => tokens));
      if (spans[0].scored === 0) seen.prefilled += tokenCount(spans);
      else if (seen.passInStep++ === 0) seen.logits = rows.map(([{ values }]) => values.slice());
      else if (++seen.passes % 5 === 0) rows[0][0].values.reverse();
      return rows;
    };
    const draftModel = new DraftModel(session, { ...model.shape, ...limits });
    const propose = draftModel.propose.bind(draftModel);
    draftModel.propose = (choices, count) => {
      seen.passInStep = 0;
      const drafts = propose(choices, count);
      for (const [index, { tokens }] of choices.entries()) {
        if (drafts[index].length > 0) seen.firsts.push({ tokens, at: tokens.length, logits: seen.logits[index] });
      }
      return drafts;
    };
    const target = clock.timed(model.newDecoder(blocks), () => 1);
    const recover = async () => ({ session: clock.timed(model.newDecoder(blocks), () => 1), isWider: true });
    const engine = new UnseededEngine(target, model.processor, { speculates: true, draftModel, recover });
    const misses = () => {
      const answers = new Set(seen.firsts.map(({ tokens }) => tokens));
      const exact = new Map([...answers].map((tokens) => [tokens, model.logits(tokens, Infinity)]));
      return seen.firsts.filter(({ tokens, at, logits }) => largestDifference(logits, exact.get(tokens)[at - 1]) > 1e-3)
        .length;
    };
    return { engine, target, draftModel, seen, misses };
  }
  const plain = (name = "llama") => models[name].newEngine(64, { speculates: false });
  /** The penalty keeps an answer from repeating itself, which would leave it to prompt lookup. */
  const varied = (prompt, maxTokens, fields) =>
    tokenJob(prompt, maxTokens, { sampling: { temperature: 0, frequencyPenalty: 0.5 }, ...fields });
  const prompt = randomTokens("prompt", 140);

  test.each([
    ["alone", "llama", [varied(prompt, 100)]],
    ["past a sliding window", "mistral", [varied(prompt, 130)]],
    ["in a batch", "llama", [varied(prompt, 60, { choicesPerPrompt: 2 }), varied([1, 2, 3], 70)]],
  ])("gives the same answer in fewer steps, through rejections, %s", (_, name, jobs) => {
    const { engine, draftModel, seen, misses } = twins({ name });
    expect(tokensOf(generate(engine, ...jobs))).toEqual(tokensOf(generate(plain(name), ...jobs)));
    const { draftTokens, acceptedDraftTokens } = engine.cache;
    expect(acceptedDraftTokens).toBeGreaterThan(50);
    expect(acceptedDraftTokens).toBeLessThan(draftTokens);
    expect(misses()).toBe(0);
    // The choices of a prompt share its full blocks.
    expect(seen.prefilled).toBeLessThan(2 * prompt.length);
    expect(usedBlocks(draftModel)).toEqual([0]);
  });

  test.each([
    ["its target preempts", { blocks: 4, draftBlocks: 64 }, 1],
    ["its own KV cache is too small", { draftBlocks: 3 }, 0],
  ])("keeps its place when %s", (_, sizes, preemptions) => {
    const jobs = [varied(prompt.slice(0, 50), 110), varied(prompt.slice(50, 90), 100)];
    const { engine, draftModel, seen, misses } = twins(sizes);
    expect(tokensOf(generate(engine, ...jobs))).toEqual(tokensOf(generate(plain(), ...jobs)));
    expect(engine.cache.preemptions).toBe(preemptions);
    expect(seen.firsts.length).toBeGreaterThan(5);
    expect([misses(), usedBlocks(draftModel)]).toEqual([0, [0]]);
  });

  test("reuses what it drafted for a key's next turn, but not for another key, nor without the prefix cache", () => {
    const { engine, seen, misses } = twins();
    const [first] = generate(engine, varied(prompt.slice(0, 40), 100, { caller: { id: "a" } }));
    const prefilledFor = (fields) => {
      seen.prefilled = 0;
      generate(engine, varied(first.sequence.tokens, 20, fields));
      return seen.prefilled;
    };
    expect(prefilledFor({ caller: { id: "a" } })).toBeLessThan(64);
    expect(prefilledFor({ caller: { id: "b" } })).toBeGreaterThan(128);
    expect(prefilledFor({ caller: { id: "a" }, skipPrefixCache: true })).toBeGreaterThan(128);
    expect(misses()).toBe(0);
  });

  test("changes none of the sampler's draws", () => {
    const job = tokenJob([1, 2, 3], 60, { seed: 1, choicesPerPrompt: 2, sampling: { temperature: 0.5 } });
    const { engine, misses } = twins();
    expect(tokensOf(generate(engine, job))).toEqual(tokensOf(generate(plain(), job)));
    expect(engine.cache.acceptedDraftTokens).toBeGreaterThan(5);
    expect(misses()).toBe(0);
  });

  test("frees the blocks of a job that is cancelled", () => {
    const { engine, draftModel, seen } = twins();
    const [{ cancel }] = submit(engine, varied(prompt, 100));
    while (seen.firsts.length === 0) engine.step();
    expect(usedBlocks(draftModel)).not.toEqual([0]);
    cancel();
    expect(usedBlocks(draftModel)).toEqual([0]);
  });

  test("starts over with its target, when that overflows in a step with draft tokens", async () => {
    const { engine, target, draftModel, seen, misses } = twins();
    const job = varied(prompt.slice(0, 20), 60);
    const [answer] = submit(engine, job);
    const run = target.run;
    target.run = (spans) => {
      if (seen.firsts.length > 0) throw new Overflow([0]);
      return run(spans);
    };
    while (seen.firsts.length === 0) await engine.step();
    expect(usedBlocks(draftModel)).toEqual([0]);
    drain(engine);
    expect([answer.tokens]).toEqual(tokensOf(generate(plain(), job)));
    expect(seen.firsts.length).toBeGreaterThan(5);
    expect(misses()).toBe(0);
  });

  test("takes no sequence that is longer than its KV cache", async () => {
    const draft = await openFolder("draft", writeTinyModel("llama", newFolder()));
    const options = { device: "cpu", precision: "fp32", threads: 1, memoryBytes: 8e9, cacheFolder: newFolder() };
    const hooks = { onStatus() {}, async request() {} };
    const { shape, processor } = models.llama;
    const plan = planMemory(shape, 0, { ...options, kvCacheTokens: 64 });
    const found = await findDraftModel({ model: { id: "target", draft }, options, hooks });
    const draftModel = await (await found.pairWith({ shape, tokenizer: processor.tokenizer, plan })).open();
    const canDraft = (length) => draftModel.canDraft({ placeholders: [], tokens: range(length) });
    expect([40, 65].map(canDraft)).toEqual([true, false]);
  });

  test("leaves a grammar's answer as it is", async () => {
    const job = varied(prompt.slice(0, 5), 60, { textFormat: { grammar: "root ::= [ -~]+" } });
    const { engine, seen } = twins();
    expect(await repliesTo(engine, job)).toEqual(await repliesTo(plain(), job));
    expect(seen.firsts.length).toBeGreaterThan(5);
  });

  test("is given no token past its vocabulary, and no position past its context", () => {
    const { engine, seen } = twins({ limits: { vocabularySize: 200, contextTokens: 60 } });
    const job = varied([250, 251, 252], 80);
    expect(tokensOf(generate(engine, job))).toEqual(tokensOf(generate(plain(), job)));
    expect(Math.max(...seen.firsts.map(({ at }) => at))).toBeLessThan(60);
    expect(Math.max(...seen.fed)).toBeLessThan(200);
  });
});

describe("the number of draft tokens", () => {
  const VOCABULARY = 300;
  const ANSWER = randomTokens("answer", 8192, { below: VOCABULARY - 1 });
  const DICE = randomTokens("dice", 8192, { below: 100 });

  /** A session whose token depends on the position alone. It is the answer's in `percent()` of the positions. */
  function scripted(answer, percent = () => 100) {
    const rowAt = (position) => {
      const values = new Float32Array(VOCABULARY);
      values[DICE[position] < percent() ? answer[position] : VOCABULARY - 1] = 1;
      return { values };
    };
    const rowsOf = ({ start, tokens, scored }) =>
      range(scored).map((row) => rowAt(start + tokens.length - scored + row));
    return { traits: TRAITS.cpu, blockCount: 256, close: vi.fn(), run: (spans) => spans.map(rowsOf) };
  }

  /** A step of the target takes 100 ms for `freeTokens`, and 100 ms more for each as many. */
  function pair({ percent = () => 70, freeTokens = 4, draftMs = 10, prefillMs = 1, answer = ANSWER } = {}) {
    const clock = fakeClock();
    const seen = { drafted: 0, prefilled: 0 };
    const draft = clock.timed(scripted(answer, percent), (spans) => {
      seen[spans[0].scored ? "drafted" : "prefilled"] += tokenCount(spans);
      return spans[0].scored ? draftMs : draftMs + prefillMs * tokenCount(spans);
    });
    const targetMs = (spans) => (spans[0].tokens.length > 8 ? 0 : 100 * Math.max(1, tokenCount(spans) / freeTokens));
    const draftModel = new DraftModel(draft, { vocabularySize: VOCABULARY, contextTokens: 8192 });
    const target = clock.timed(scripted(answer), targetMs);
    const engine = new TextEngine(target, models.llama.processor, { speculates: true, draftModel });
    const speedup = (tokens, { promptTokens = 16, ...fields } = {}) => {
      const startMs = clock.ms;
      const job = tokenJob(randomTokens("prompt", promptTokens), tokens + 1, fields);
      submit(engine, job);
      drain(engine);
      return (tokens * 100 * Math.max(1, job.choicesPerPrompt / freeTokens)) / (clock.ms - startMs);
    };
    return { engine, draft, seen, speedup };
  }

  // At 70%, three draft tokens are best: (1 + 0.7 + 0.49 + 0.343) tokens in 130 ms is 1.95 times as fast.
  test("comes near the best for the acceptance and the costs", () => {
    expect(pair().speedup(600)).toBeGreaterThan(1.8);
  });

  test.each([
    ["few are accepted", { percent: () => 0 }, {}],
    ["verifying a token costs as much as decoding it", { freeTokens: 1 }, {}],
    ["the draft model is as slow as its target", { draftMs: 100 }, {}],
    ["the batch has used up what a step gives free", {}, { choicesPerPrompt: 4 }],
  ])("falls to none, but for rare trials, where %s", (_, costs, fields) => {
    expect(pair(costs).speedup(500, fields)).toBeGreaterThan(0.96);
  });

  test("rises again when the draft model has become right", () => {
    let percent = 0;
    const { speedup } = pair({ percent: () => percent });
    speedup(300);
    percent = 70;
    expect(speedup(400)).toBeGreaterThan(1.5);
  });

  test("does not depend on what another key's answers accepted", () => {
    const afterOtherKey = (otherPercent) => {
      // The costs are shared, so first every length is measured.
      let percent = 100;
      const { speedup } = pair({ percent: () => percent });
      speedup(200);
      percent = otherPercent;
      speedup(100, { caller: { id: "a" } });
      percent = 70;
      return speedup(60, { caller: { id: "b" } });
    };
    expect(afterOtherKey(0)).toBe(afterOtherKey(70));
  });

  test("is none for a long prompt, until the answer is long enough to repay its prefill", () => {
    const { speedup, seen } = pair({ prefillMs: 5 });
    speedup(100, { promptTokens: 3000 });
    expect(seen).toEqual({ drafted: 0, prefilled: 128 });
    expect(speedup(1500, { promptTokens: 3000 })).toBeGreaterThan(1.2);
  });

  test.each([
    ["has a seed, so that no clock decides its steps", { seed: 1 }],
    ["is a large batch", { choicesPerPrompt: 9 }],
    ["is a beam search", { beams: 2 }],
  ])("is none for a job that %s", (_, fields) => {
    const { speedup, seen } = pair({ freeTokens: 64 });
    speedup(30, fields);
    expect(seen).toEqual({ drafted: 0, prefilled: 0 });
  });

  test("is none once the draft model has overflowed, and the answer goes on", () => {
    const percent = () => {
      throw new Overflow([0]);
    };
    const { speedup, draft, seen } = pair({ percent });
    expect(speedup(100)).toBeGreaterThan(0.99);
    expect(seen.drafted).toBe(1);
    expect(draft.close).toHaveBeenCalledOnce();
  });

  test("is prompt lookup's, at no cost, where the answer repeats itself", () => {
    const { speedup, seen } = pair({ freeTokens: 8, answer: ANSWER.map((_, position) => ANSWER[position % 20]) });
    expect(speedup(600)).toBeGreaterThan(5);
    expect(seen.drafted).toBeLessThan(60);
  });
});
