import fc from "fast-check";
import { expect, test } from "vitest";
import { expNegative, topIndices } from "../../layers/engine/sampling/logits.ts";
import { Sampler, toWeights } from "../../layers/engine/sampling/sampler.ts";
import { range } from "../support/data/random.js";
import { largestDifference, readRecord } from "../support/data/records.js";

const { logits, cases } = readRecord("sampling");
const NEUTRAL = {
  temperature: 0,
  topP: 1,
  topK: 0,
  minP: 0,
  repetitionPenalty: 1,
  presencePenalty: 0,
  frequencyPenalty: 0,
  logitBias: [],
};

function draws(sampling, values, count, { seed = "seed", prompt = [] } = {}) {
  const sampler = new Sampler({ ...NEUTRAL, ...sampling }, prompt, seed);
  return range(count).map(() => sampler.next({ values: Float32Array.from(values) }));
}

test.each(cases)(
  "$sampling gives transformers' probabilities, and draws follow them",
  ({ sampling, probabilities }) => {
    const weights = [...toWeights(Float32Array.from(logits), { ...NEUTRAL, ...sampling })];
    const total = weights.reduce((sum, weight) => sum + weight);
    expect(
      largestDifference(
        weights.map((weight) => weight / total),
        probabilities,
      ),
    ).toBeLessThan(1e-5);

    const count = 20_000;
    const tokens = draws(sampling, logits, count);
    for (const [token, probability] of probabilities.entries()) {
      const deviation = Math.sqrt(count * probability * (1 - probability));
      const hits = tokens.filter((drawn) => drawn === token).length;
      expect(Math.abs(hits - count * probability)).toBeLessThanOrEqual(probability === 0 ? 0 : 4 * deviation + 1);
    }
  },
);

test("a seed fixes the draws, and another changes them", () => {
  const [first, same, other] = ["1", "1", "2"].map((seed) => draws({ temperature: 1 }, logits, 30, { seed }));
  expect(same).toEqual(first);
  expect(other).not.toEqual(first);
});

// OpenAI's rule: logit - uses * frequency_penalty - (uses > 0) * presence_penalty, counting the output only.
test("a presence penalty is taken once, a frequency penalty for each use, and neither for the prompt", () => {
  expect(draws({ presencePenalty: 1.5 }, [3, 2, 0], 4, { prompt: [0] })).toEqual([0, 1, 0, 0]);
  expect(draws({ frequencyPenalty: 0.7 }, [3, 2, 0], 5, { prompt: [0, 0] })).toEqual([0, 0, 1, 0, 1]);
});

test("a bias can ban a token or force one", () => {
  expect(draws({ logitBias: [[0, -100]] }, [3, 2, 0], 1)).toEqual([1]);
  expect(draws({ temperature: 2, logitBias: [[2, 100]] }, [3, 2, 0], 3)).toEqual([2, 2, 2]);
});

test("a vanishing temperature is greedy, and a top_k past the vocabulary is none", () => {
  expect(draws({ temperature: 1e-300, topK: 2 ** 40 }, [2, 3, 0], 3)).toEqual([1, 1, 1]);
});

test("the fast exponential is as exact as a float32", () => {
  const errors = range(100_000).map((step) => Math.abs(expNegative(step / 997) / Math.exp(-step / 997) - 1));
  expect(Math.max(...errors)).toBeLessThan(2 ** -24);
  expect([expNegative(0), expNegative(104), expNegative(Infinity)]).toEqual([1, Math.fround(Math.exp(-104)), 0]);
});

test("the top indices are those of a full sort", () => {
  const values = fc.array(fc.integer({ min: -50, max: 50 }), { minLength: 1, maxLength: 200, size: "max" });
  const property = fc.property(values, fc.nat(20), (list, k) => {
    const sorted = [...list.keys()].sort((a, b) => list[b] - list[a]);
    expect(topIndices(Float32Array.from(list), k)).toEqual(sorted.slice(0, k));
  });
  fc.assert(property);
});

test("a shortlist as long as the sampler asks for gives the tokens that every logit would", () => {
  const tokens = fc.nat(logits.length - 1);
  const samplings = fc.record({
    temperature: fc.constantFrom(0, 0.7, 2),
    topK: fc.constantFrom(0, 1, 5),
    topP: fc.constantFrom(1, 0.8),
    repetitionPenalty: fc.constantFrom(1, 1, 3, 0.3),
    presencePenalty: fc.constantFrom(0, 0, 2, -2),
    frequencyPenalty: fc.constantFrom(0, 0, 2, -2),
    logitBias: fc.array(fc.tuple(tokens, fc.constantFrom(-100, -1, 9)), { maxLength: 2 }),
  });
  const ranked = topIndices(Float32Array.from(logits), logits.length);
  const property = fc.property(samplings, fc.array(tokens), (sampling, prompt) => {
    const sampler = new Sampler({ ...NEUTRAL, ...sampling }, prompt, "seed");
    const shortlisted = range(8).map(() => {
      const best = ranked.slice(0, sampler.shortlist(1)).sort((a, b) => a - b);
      return sampler.next({ values: Float32Array.from(best, (token) => logits[token]), tokens: best });
    });
    expect(shortlisted).toEqual(draws(sampling, logits, 8, { prompt }));
  });
  fc.assert(property);
});

test.each([
  [{}, 1],
  [{ temperature: 0.7, topK: 20, topP: 0.8 }, 20],
  [{ repetitionPenalty: 1.1, logitBias: [[3, -100]] }, 4],
  [{ temperature: 0.7, topP: 0.8 }, undefined],
  [{ logitBias: [[3, 1]] }, undefined],
])("%o, after a prompt of two tokens, needs a shortlist of %s", (sampling, length) => {
  expect(new Sampler({ ...NEUTRAL, ...sampling }, [1, 2], "seed").shortlist(1)).toBe(length);
});

test.each([
  [{ temperature: 0.7, topP: 0.8, minP: 0.1 }, true],
  [{ temperature: 0 }, false],
  [{ temperature: 1e-300 }, false],
  [{ temperature: 1, topK: 20 }, false],
  [{ temperature: 1, repetitionPenalty: 1.1 }, false],
  [{ temperature: 1, presencePenalty: -1 }, false],
  [{ temperature: 1, frequencyPenalty: 1 }, false],
  [{ temperature: 1, logitBias: [[3, -1]] }, false],
])("a device may sample %o: %s", (sampling, may) => {
  expect(new Sampler({ ...NEUTRAL, ...sampling }, [], "seed").draws !== undefined).toBe(may);
});

test("a device may sample once the minimum length is reached", () => {
  const sampler = new Sampler({ ...NEUTRAL, temperature: 1 }, [], "seed", { minTokens: 1, endTokens: [0] });
  expect(sampler.draws).toBeUndefined();
  sampler.recordToken(5);
  expect(sampler.draws).toBeDefined();
});

test.each([...cases, { sampling: { temperature: 0 } }, { sampling: { temperature: 1, topP: 0.95 } }])(
  "under a token filter, $sampling draws as if the disallowed tokens had been masked first",
  ({ sampling }) => {
    const full = { ...NEUTRAL, ...sampling };
    const likeliest = topIndices(Float32Array.from(logits), 1)[0];
    const allows = (token) => token !== likeliest && token % 3 !== 0;
    const mask = (values, value) => values.fill(value, 0, 1);
    const masked = Float32Array.from(logits, (logit, token) => (allows(token) ? logit : -Infinity));
    const weights = [...toWeights(masked, full.temperature === 0 ? { ...full, temperature: 1, topK: 1 } : full)];
    const total = weights.reduce((sum, weight) => sum + weight);

    const count = 4000;
    const sampler = new Sampler(full, [], "seed");
    const tokens = range(count).map(() => sampler.nextAllowed(Float32Array.from(logits), { allows, mask }));
    for (const [token, weight] of weights.entries()) {
      const expected = (count * weight) / total;
      const drawn = tokens.filter((other) => other === token).length;
      expect(Math.abs(drawn - expected)).toBeLessThanOrEqual(4.5 * Math.sqrt(expected * (1 - weight / total)));
    }
  },
);
