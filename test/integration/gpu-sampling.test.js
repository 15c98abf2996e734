import { beforeAll, expect, test, vi } from "vitest";
import { Sampler } from "../../layers/engine/sampling/sampler.ts";
import { buildDecoder } from "../../layers/graph/device/build-decoder.ts";
import { openDecoder } from "../../layers/graph/device/open-decoder.ts";
import { openGpuSession } from "../../layers/graph/gpu/session.ts";
import { computed } from "../../layers/graph/weights/weight.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { range, uniform } from "../support/data/random.js";
import { readRecord } from "../support/data/records.js";
import { generate, tokenJob } from "../support/engine/engine.js";
import { attachDevice, compileForGpu, DEVICE } from "../support/engine/gpu.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

vi.mock("../../layers/graph/gpu/session.ts", { spy: true });
const real = await vi.importActual("../../layers/graph/gpu/session.ts");

const newFolder = scratchFolders();
attachDevice({ subgroups: false });

const { logits: recorded, cases } = readRecord("sampling");
const PENALTIES = { repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0, logitBias: [] };
const samplerOf = (sampling, seed) =>
  new Sampler({ temperature: 1, topP: 1, topK: 0, minP: 0, ...PENALTIES, ...sampling }, [], seed);

/** Not a whole number of groups. */
const VOCABULARY = 1000;
const STRIDE = Math.floor(VOCABULARY / recorded.length);
const ROWS = 250;

/** By the token that they follow: the recorded logits, spread over all groups, and a flat distribution. */
const LOGITS = [
  range(VOCABULARY).map((token) => recorded[token / STRIDE] ?? -10_000),
  [...uniform("flat", VOCABULARY)].map((value) => 3 * value - 100),
];

let decoder;
/** How many numbers each pass has copied back. */
const received = [];

beforeAll(async () => {
  const shape = { heads: 1, kvHeads: 1, headSize: 16, layers: 1, vocabularySize: VOCABULARY, contextTokens: ROWS };
  const table = computed([LOGITS.length, VOCABULARY], () => Float32Array.from(LOGITS.flat()));
  const [target, folder] = [{ device: DEVICE, precision: "fp16" }, newFolder()];
  await buildDecoder(shape, target, (net) => net.scored(net.embed(net.tokens, table))).save(folder);
  vi.mocked(openGpuSession).mockImplementationOnce(async (...args) => {
    const session = await real.openGpuSession(...args);
    return (inputs) => {
      const outputs = session(inputs);
      received.push(Object.values(outputs).reduce((sum, { length }) => sum + length, 0));
      return outputs;
    };
  });
  decoder = await openDecoder(folder, shape, { ...target, blockCount: 1 });
});

const spanOf = (after, draws, rows = ROWS) => ({
  tokens: new Array(rows).fill(after),
  start: 0,
  blockTables: [[0]],
  scored: rows,
  draws,
});

function sample(after, sampler, { onDevice }) {
  const [rows] = decoder.run([spanOf(after, onDevice ? sampler.draws : undefined)]);
  return rows.map((row) => sampler.next(row));
}

test.each(cases.filter(({ sampling }) => !sampling.topK))(
  "the device's draws under $sampling follow transformers' probabilities",
  ({ sampling, probabilities }) => {
    const sampler = samplerOf(sampling, "seed");
    expect(sampler.draws).toBeDefined();
    const tokens = range(4).flatMap(() => sample(0, sampler, { onDevice: true }).map((token) => token / STRIDE));
    expect(tokens.filter((token) => !(probabilities[token] > 0))).toEqual([]);
    for (const [token, probability] of probabilities.entries()) {
      const deviation = Math.sqrt(tokens.length * probability * (1 - probability));
      const hits = tokens.filter((drawn) => drawn === token).length;
      expect(Math.abs(hits - tokens.length * probability)).toBeLessThanOrEqual(4 * deviation + 1);
    }
  },
);

test.each([
  [{}, 1],
  [{ temperature: 1e-6 }, 1],
  [{ temperature: 100 }, 1],
  [{ temperature: 0.7, topP: 0.9 }, 1],
  [{ topP: 0.95, minP: 0.1 }, 1],
  // Some rows' attempts all fail, and the host goes on from there.
  [{ topP: 0.05 }, 2],
  [{ topP: 0 }, 2],
])("a seed gives the host's tokens under %o, in %i passes", (sampling, passes) => {
  received.length = 0;
  const given = sample(1, samplerOf(sampling, "seed"), { onDevice: true });
  expect(received).toHaveLength(passes);
  expect(received[0] / ROWS).toBeLessThan(150);
  const expected = sample(1, samplerOf(sampling, "seed"), { onDevice: false });
  // A uniform number within fp32's rounding of a boundary may fall on its other side.
  expect(given.filter((token, row) => token !== expected[row]).length).toBeLessThanOrEqual(1);
});

test("a row's token does not depend on what the other rows of its pass ask for", () => {
  const asked = [{}, { topP: 0.8 }, { topP: 0.01 }, { temperature: 0.5 }];
  const spans = asked.map((sampling, index) => spanOf(1, samplerOf(sampling, `${index}`).draws, 3));
  const tokensOf = (index, rows) => {
    const sampler = samplerOf(asked[index], `${index}`);
    return rows.map((row) => sampler.next(row));
  };
  const others = [spanOf(0, undefined, 2), { ...spanOf(0), scored: 0 }, { ...spanOf(0, undefined, 1), shortlist: 2 }];
  const together = decoder.run([...others, ...spans]).slice(others.length);
  const alone = spans.map((span, index) => tokensOf(index, decoder.run([span])[0]));
  expect(together.map((rows, index) => tokensOf(index, rows))).toEqual(alone);
});

test("an engine's answer is the same with log probabilities, which the host samples", async () => {
  const { files } = await openFolder("llama", writeTinyModel("llama", newFolder()));
  const engine = await (await compileForGpu(files, "fp16", newFolder())).newEngine();
  const next = vi.spyOn(Sampler.prototype, "next");
  const answerOf = (fields) => {
    const job = tokenJob([1, 2, 3], 16, { sampling: { temperature: 1.5, topP: 0.9 }, seed: 7, ...fields });
    next.mockClear();
    const [{ tokens }] = generate(engine, job);
    return { tokens, onDevice: next.mock.calls.filter(([{ sampled }]) => sampled !== undefined).length };
  };
  const { tokens, onDevice } = answerOf({});
  expect(onDevice).toBe(16);
  expect(answerOf({ logprobs: 0 })).toEqual({ tokens, onDevice: 0 });
});
