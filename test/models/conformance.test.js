import { beforeAll, describe, expect, test } from "vitest";
import { fastestBuild } from "../../layers/graph/native/addon.ts";
import { DECODERS } from "../../layers/models/decoders/registry.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { conformsTo } from "../support/contracts/conformance.js";
import {
  embedderConformsTo,
  encoderDecoderConformsTo,
  rerankerConformsTo,
} from "../support/contracts/encoder-conformance.js";
import { readRecord } from "../support/data/records.js";
import { compile, meanDivergence } from "../support/engine/engine.js";
import { TINY_EMBEDDERS, TINY_ENCODERS, TINY_RERANKERS, writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { TINY_MODELS, typesOf, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

/** One of each kind of layer state. */
const DECODING_ALL = ["llama", "mistral", "gemma4", "qwen3_5"];

const newFolder = scratchFolders();

test("every decoder has a row", () => {
  expect(Object.values(TINY_MODELS).flatMap(typesOf)).toEqual(expect.arrayContaining(Object.keys(DECODERS)));
});

describe.each(Object.keys(TINY_MODELS))("a tiny %s", (name) => {
  const record = readRecord(`tiny-${name}`);
  let files;
  let fp32;
  beforeAll(async () => {
    ({ files } = await openFolder(name, writeTinyModel(name, newFolder())));
    fp32 = await compile(files, "fp32", newFolder());
  });

  conformsTo(record, () => fp32, { decodesAll: DECODING_ALL.includes(name) });

  /** Gives the model at q8. */
  async function expectSmallLosses(target) {
    const models = await Promise.all(["q8", "q4"].map((precision) => compile(files, precision, newFolder(), target)));
    const exact = fp32.logits(record.prompt);
    const [q8, q4] = models.map((model) => meanDivergence(exact, model.logits(record.prompt)));
    expect(q8).toBeLessThan(0.01);
    expect(q4).toBeGreaterThan(q8);
    expect(q4).toBeLessThan(meanDivergence(exact, exact.toReversed()) / 4);
    return models[0];
  }

  test("q8 stays within 0.01 nats of fp32, and q4 is further off but far from chance", () => expectSmallLosses());

  test.runIf(fastestBuild())(
    "so they do on our own kernels, where a decode beside a prefill changes little",
    async () => {
      const model = await expectSmallLosses({ native: true });
      const decoded = model.logits(record.prompt, 1, {
        crowded: true,
        decodedAt: [3, 63, 64, record.prompt.length - 1],
      });
      expect(meanDivergence(model.logits(record.prompt), decoded)).toBeLessThan(1e-5);
    },
  );
});

describe.each(Object.keys(TINY_ENCODERS))("a tiny %s", (name) => {
  const load = async () => (await openFolder(name, writeTinyEncoder(name, newFolder()))).files;
  const record = readRecord(`tiny-${name}`);
  if (name in TINY_EMBEDDERS) embedderConformsTo(record, load, newFolder);
  else if (name in TINY_RERANKERS) rerankerConformsTo(record, load, newFolder, name);
  else encoderDecoderConformsTo(record, load, newFolder);
});
