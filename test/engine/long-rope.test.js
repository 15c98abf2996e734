import { beforeAll, expect, test } from "vitest";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { largestDifference, readRecord } from "../support/data/records.js";
import { matchesDecoded } from "../support/engine/decoded.js";
import { compile, drain, generate, prepareSync, submit, tokenJob } from "../support/engine/engine.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const NAME = "phi3-longrope";
// The record's own prompt is past the original context of 128 tokens, and begins with the one that crosses it.
const { prompt, greedy, crossing } = readRecord(`tiny-${NAME}`);
const crossingJob = tokenJob(crossing.prompt, 24, { logprobs: 0 });

const newFolder = scratchFolders();
let model;
beforeAll(async () => {
  model = await compile((await openFolder(NAME, writeTinyModel(NAME, newFolder()))).files, "fp32", newFolder());
});

function expectCrossing({ tokens, scored }) {
  expect(tokens).toEqual(crossing.greedy);
  const logprobs = scored.map(({ logprob }) => logprob);
  expect(largestDifference(logprobs, crossing.logprobs)).toBeLessThan(1e-3);
}

test("an answer that outgrows the original context is PyTorch's on both sides", () => {
  expectCrossing(generate(model.newEngine(), crossingJob)[0]);
});

test("a short and a long sequence with one prefix share a batch, and each reuses only blocks of its own kind", () => {
  const engine = model.newEngine();
  for (const cachedTokens of [
    [0, 0],
    [crossing.prompt.length - 1, prompt.length - 1],
  ]) {
    const [short, long] = generate(engine, crossingJob, tokenJob(prompt, 24));
    expectCrossing(short);
    expect(long.tokens).toEqual(greedy.slice(0, 24));
    expect([short.cachedTokens, long.cachedTokens]).toEqual(cachedTokens);
  }
});

test("draft tokens that are all right do not carry an answer past the change of frequencies", () => {
  const engine = model.newEngine();
  const [answer] = submit(engine, crossingJob);
  const { sequence } = answer;
  sequence.lookup.propose = (most) =>
    crossing.greedy.slice(sequence.tokens.length - crossing.prompt.length).slice(0, most);
  expect(drain(engine)).toBeLessThan(12);
  expectCrossing(answer);
});

test("a beam search across the change is PyTorch's", () => {
  const engine = model.newEngine();
  let text = "";
  engine.submit(prepareSync(engine, tokenJob(crossing.prompt, 24, { beams: 3 })), (event) => {
    text += event.text ?? "";
  });
  drain(engine);
  expect(text).toEqual(matchesDecoded(crossing.beamText));
});
