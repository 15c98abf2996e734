import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { PromptLookup } from "../../layers/engine/text/draft-tokens.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { randomTokens, range } from "../support/data/random.js";
import { largestDifference } from "../support/data/records.js";
import { compile, drain, generate, submit, tokenJob } from "../support/engine/engine.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
let model;
beforeAll(async () => {
  model = await compile((await openFolder("llama", writeTinyModel("llama", newFolder()))).files, "fp32", newFolder());
});

/** An answer of only these tokens repeats itself often, and not always. */
const favouring = (...tokens) => tokens.map((token) => [token, 100]);

function answerOf(job, speculates) {
  const engine = model.newEngine(64, { speculates });
  const [answer] = submit(engine, job);
  const steps = drain(engine);
  return { ...answer, steps, engine, logprobs: answer.scored.map(({ logprob }) => logprob ?? 0) };
}

/** Plays `answer` to a lookup, and counts the draft tokens that it proposes and those that are accepted. */
function play(prompt, answer) {
  const tokens = [...prompt];
  const lookup = new PromptLookup(tokens);
  const counts = { proposed: 0, accepted: 0 };
  for (let done = 0; done < answer.length; done = tokens.length - prompt.length) {
    const drafts = lookup.propose(Infinity);
    let accepted = 0;
    while (accepted < drafts.length && drafts[accepted] === answer[done + accepted]) accepted++;
    if (drafts.length > 0) lookup.recordAcceptance(drafts.length, accepted);
    tokens.push(...answer.slice(done, done + accepted + 1));
    counts.proposed += drafts.length;
    counts.accepted += accepted;
  }
  return counts;
}

test("speculation changes no answer, however it is sampled or ended, and saves steps", () => {
  const jobs = fc.record({
    promptLength: fc.integer({ min: 1, max: 130 }),
    maxTokens: fc.integer({ min: 0, max: 90 }),
    temperature: fc.constantFrom(0, 1),
    frequencyPenalty: fc.constantFrom(0, 0.1),
    logitBias: fc.constantFrom(favouring(97), favouring(97, 98)),
    stop: fc.constantFrom([], ["aaaaaaaaaaaa"]),
    echo: fc.boolean(),
  });
  let saved = 0;
  const property = fc.property(jobs, ({ promptLength, maxTokens, stop, echo, ...sampling }) => {
    const prompt = randomTokens("prompt", promptLength, { from: 97, below: 99 });
    const job = tokenJob(prompt, maxTokens, { sampling, stop, echo, seed: 1, logprobs: 0 });
    const [speculative, plain] = [answerOf(job, true), answerOf(job, false)];
    expect(speculative).toMatchObject({ tokens: plain.tokens, text: plain.text, reason: plain.reason });
    expect(largestDifference(speculative.logprobs, plain.logprobs)).toBeLessThan(1e-3);
    saved += plain.steps - speculative.steps;
  });
  fc.assert(property, { numRuns: 40 });
  expect(saved).toBeGreaterThan(200);
});

test("blocks that draft tokens filled serve a later prompt", () => {
  const { engine, sequence } = answerOf(
    tokenJob([1], 140, { sampling: { logitBias: favouring(97, 98), temperature: 0 } }),
    true,
  );
  const later = tokenJob(sequence.tokens, 16);
  expect(generate(engine, later)).toMatchObject([{ cachedTokens: 140, tokens: answerOf(later, false).tokens }]);
});

test("most of a copy with a few edits is drafted", () => {
  const text = randomTokens("text", 400, { below: 50_000 });
  const { accepted, proposed } = play(text, text.with(100, 1).with(250, 2));
  expect(accepted).toBeGreaterThan(300);
  expect(accepted / proposed).toBeGreaterThan(0.9);
});

test("nothing is drafted in new text, and drafting stops where a familiar phrase always ends anew", () => {
  expect(play([1], randomTokens("new", 400, { below: 50_000 })).proposed).toBe(0);
  const phrases = range(100, 100).flatMap((ending) => [1, 2, 3, 4, 5, ending]);
  const { proposed, accepted } = play([1], phrases);
  expect(proposed - accepted).toBeLessThan(10);
});
