import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { argmax, logSumExp } from "../../layers/engine/sampling/logits.ts";
import { KvCache } from "../../layers/graph/cpu/kv-cache.ts";
import { BLOCK_TOKENS } from "../../layers/graph/cpu/paged-attention.ts";
import { rowsOf } from "../../layers/graph/weights/rows.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { loadEngines } from "../support/contracts/encoder-conformance.js";
import { randomTokens, range } from "../support/data/random.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { compile, drain, generate, submit, tokenJob, usedBlocks } from "../support/engine/engine.js";
import { repliesTo } from "../support/engine/replies.js";
import { TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const WINDOW = 150;
/** A token's own block, and the three before it that its window may reach. */
const WINDOW_BLOCKS = 4;
const prompt = randomTokens("prompt", 6 * BLOCK_TOKENS + 20);
const jobOf = (tokens, maxTokens, fields) => tokenJob(tokens, maxTokens, { logprobs: 0, ...fields });

describe.each([
  ["mistral", { smallCache: 5 }],
  ["gemma3_text", { smallCache: 12 }],
])("a tiny %s with a window of several blocks", (name, { smallCache }) => {
  let model;
  beforeAll(async () => {
    const config = { ...TINY_MODELS[name].config, sliding_window: WINDOW, max_position_embeddings: 2048 };
    const { files } = await openFolder(name, writeTinyModel(name, newFolder(), { "config.json": config }));
    model = await compile(files, "fp32", newFolder());
  });

  /** The reference is one pass, in which nothing is freed. The conformance tests hold that pass to PyTorch. */
  function expectExact({ sequence, promptLength, tokens, scored }) {
    const rows = model.logits(sequence.tokens, Infinity).slice(promptLength - 1);
    const expected = tokens.map((token, index) => rows[index][token] - logSumExp(rows[index]));
    const given = scored.map(({ logprob }) => logprob);
    expect(given).toHaveLength(tokens.length);
    expect(largestDifference(given, expected)).toBeLessThan(1e-3);
    return rows;
  }

  test.each([
    ["the fused kernel", undefined],
    ["matmuls in place", 0],
  ])("its blocks and its memory stay flat while %s decodes to ten times the window", (_, inPlaceFrom) => {
    const bindings = vi.spyOn(KvCache.prototype, "tensors");
    onTestFinished(() => bindings.mockRestore());
    const engine = model.newEngine(64, { inPlaceFrom });
    const [answer] = submit(engine, jobOf(prompt.slice(0, 10), 10 * WINDOW));
    engine.step();
    // Each unused tile gets a mark of its own, which any write or move destroys.
    const cache = bindings.mock.contexts.at(-1);
    const [{ data, shape }] = Object.values(cache.tensors(cache.whole));
    const tiles = rowsOf(data, BLOCK_TOKENS * shape[3]);
    for (const [place, tile] of tiles.entries()) if (tile.every((value) => value === 0)) tile.fill(place);

    const touched = new Set();
    const blockCounts = [];
    while (!engine.idle) {
      blockCounts.push(usedBlocks(engine).at(-1));
      engine.step();
      for (const [place, tile] of tiles.entries()) if (tile[0] !== place) touched.add(place);
    }
    expect(Math.max(...blockCounts)).toBe(WINDOW_BLOCKS);
    expect(touched.size).toBe(WINDOW_BLOCKS * TINY_MODELS[name].config.num_key_value_heads);
    const rows = expectExact(answer);
    expect(answer.tokens).toEqual(range(10 * WINDOW).map((index) => argmax(rows[index])));
  });

  test("a later prompt reuses any part of an earlier one, or all of its output, but not a freed part of that", () => {
    const engine = model.newEngine();
    const [{ sequence }] = generate(engine, jobOf(prompt, 7 * BLOCK_TOKENS));
    const cachedBlocks = [2, 13, 10].map((blocks) => {
      const [answer] = generate(engine, jobOf([...sequence.tokens.slice(0, blocks * BLOCK_TOKENS), 1, 2], 8));
      expectExact(answer);
      return answer.cachedTokens / BLOCK_TOKENS;
    });
    expect(cachedBlocks).toEqual([2, 13, 6]);
  });

  test("choices share the prompt's window, and each goes its own way past it", () => {
    const job = jobOf(prompt, 2 * WINDOW, { choicesPerPrompt: 3, seed: 1, sampling: { temperature: 1 } });
    const answers = generate(model.newEngine(), job);
    expect(answers.map(({ sequence }) => prompt.length - sequence.cachedTokens)).toEqual([prompt.length, 1, 1]);
    expect(new Set(answers.map(({ text }) => text)).size).toBe(3);
    for (const answer of answers) expectExact(answer);
  });

  test("a sequence that is preempted past its window resumes where it was", () => {
    const engine = model.newEngine(smallCache);
    const older = submit(engine, jobOf([1], 6 * BLOCK_TOKENS));
    const younger = submit(engine, jobOf(prompt, 4 * BLOCK_TOKENS));
    while (engine.scheduler.preemptions === 0 && !engine.idle) engine.step();
    expect(engine.scheduler.waiting).toEqual([younger[0].sequence]);
    expect(younger[0].sequence.tokens.length).toBeGreaterThan(prompt.length);
    drain(engine);
    for (const answer of [...older, ...younger]) expectExact(answer);
    expect(Math.max(...usedBlocks(engine))).toBe(0);
  });

  test("draft tokens, accepted or rejected, change nothing as the window slides", () => {
    const sampling = { temperature: 1, logitBias: [97, 98].map((token) => [token, 100]) };
    const job = jobOf(prompt, 3 * WINDOW, { sampling, seed: 1 });
    const [speculative, plain] = [true, false].map((speculates) => {
      const engine = model.newEngine(64, { speculates });
      const [answer] = submit(engine, job);
      return { answer, steps: drain(engine) };
    });
    expect(speculative.steps).toBeLessThan(plain.steps);
    expect(speculative.answer.tokens).toEqual(plain.answer.tokens);
    expectExact(speculative.answer);
  });

  test("beams that copy and free their blocks find what a search with no cache does", async () => {
    const length = BLOCK_TOKENS - 20 + 6;
    let beams = [{ tokens: prompt, score: 0 }];
    for (const _ of range(length)) {
      const candidates = beams.flatMap(({ tokens, score }) => {
        const row = model.logits(tokens, Infinity).at(-1);
        const total = logSumExp(row);
        return [...row].map((logit, token) => ({ parent: tokens, token, score: score + logit - total }));
      });
      const best = candidates.sort((a, b) => b.score - a.score).slice(0, 2);
      beams = best.map(({ parent, token, score }) => ({ tokens: [...parent, token], score }));
    }
    const engine = model.newEngine();
    const forks = vi.spyOn(engine.scheduler, "fork");
    await repliesTo(engine, tokenJob(prompt, length + 1, { beams: 2 }));
    const found = forks.mock.lastCall[0];
    expect(found.map(({ tokens }) => tokens)).toEqual(beams.map(({ tokens }) => tokens));
    expect(largestDifference(...[found, beams].map((list) => list.map(({ score }) => score)))).toBeLessThan(1e-2);
  });
});

test("with the smallest cache that holds a window, an all-windowed model has its whole context", async () => {
  const { files } = await openFolder("mistral", writeTinyModel("mistral", newFolder()));
  const { prompt, greedy } = readRecord("tiny-mistral");
  const options = { precision: "fp32", kvCacheTokens: 3 * BLOCK_TOKENS };
  const { text: engine } = await loadEngines(files, newFolder(), options);
  expect(prompt.length + greedy.length).toBeGreaterThan(engine.cache.blocks * BLOCK_TOKENS);
  expect(generate(engine, tokenJob(prompt, greedy.length))).toMatchObject([{ tokens: greedy }]);
});
