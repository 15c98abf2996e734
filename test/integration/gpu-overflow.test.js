import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { loadModel } from "../../layers/engine/load-model.ts";
import { argmax } from "../../layers/engine/sampling/logits.ts";
import { checkKnownAnswer } from "../../layers/graph/device/known-answer.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { randomTokens } from "../support/data/random.js";
import { readRecord } from "../support/data/records.js";
import { compile, prepareSync, submit, tokenJob } from "../support/engine/engine.js";
import { attachDevice, DEVICE, TOLERANCE } from "../support/engine/gpu.js";
import { writeSafetensors } from "../support/models/safetensors.js";
import { randomTensor, TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

vi.mock("../../layers/graph/device/known-answer.ts", { spy: true });

const newFolder = scratchFolders();
attachDevice({ subgroups: false });

const { config } = TINY_MODELS.llama;

/** A tiny Llama on the device, and at fp32 on the CPU. `change` may alter each tensor. */
async function load({ gains = {}, change = () => {}, dtype, ...overrides }) {
  const folder = writeTinyModel("llama", newFolder(), dtype && { "config.json": { ...config, dtype } });
  const shapes = Object.entries(readRecord("tiny-tensors").llama);
  const tensors = shapes.map(([name, shape]) => randomTensor(name, shape, gains));
  tensors.forEach(change);
  writeSafetensors(join(folder, "model.safetensors"), tensors);

  const model = await openFolder("llama", folder);
  const warnings = [];
  const request = async ({ kind, message }) => kind === "warning" && warnings.push(message);
  const limits = { memoryBytes: 8e9, kvCacheTokens: 2048, speculates: false };
  const options = { device: DEVICE, precision: "fp16", cacheFolder: newFolder(), ...limits, ...overrides };
  const { engines, fingerprint } = await loadModel({ model, options, hooks: { onStatus() {}, request } });
  return { engine: engines.text, fingerprint, warnings, exact: await compile(model.files, "fp32", newFolder()) };
}

async function drain(engine) {
  while (!engine.idle) await engine.step();
}

function expectGreedy(exact, { sequence, promptLength, tokens }, count) {
  const rows = exact.logits(sequence.tokens).slice(promptLength - 1);
  expect(tokens).toHaveLength(count);
  expect(Math.max(...tokens.map((token, at) => rows[at][argmax(rows[at])] - rows[at][token]))).toBeLessThan(TOLERANCE);
}

test("a model that overflows fp16 is compiled again in fp32, and answers as the CPU does", async () => {
  const { engine, exact, warnings } = await load({ gains: { "down_proj.weight": 100_000 } });
  const answers = [70, 3].flatMap((length) => submit(engine, tokenJob(randomTokens("prompt", length), 6)));
  await drain(engine);
  for (const answer of answers) expectGreedy(exact, answer, 6);
  expect(warnings).toEqual([expect.stringMatching(/overflowed fp16.*float32/)]);
  expect(engine.fingerprint).toContain(`-fp16-${DEVICE}_float32-`);
});

test("a job that overflows at any width fails alone, and leaves nothing in the KV cache", async () => {
  const [fatal, width] = [299, config.hidden_size];
  const change = ({ name, values }) =>
    name.includes("embed_tokens") && values.fill(1e30, fatal * width, (fatal + 1) * width);
  const { engine, exact } = await load({ change });
  const prefix = randomTokens("prefix", 256, { below: fatal });
  const [before] = submit(engine, tokenJob(prefix, 8));
  await engine.step();
  await engine.step();

  const fail = vi.fn();
  engine.submit(prepareSync(engine, tokenJob([1, fatal, 2], 4, { choicesPerPrompt: 2 })), () => {}, fail);
  await drain(engine);
  expect(fail.mock.calls).toEqual([[expect.objectContaining({ code: "unsupported_model" })]]);
  expectGreedy(exact, before, 8);

  const [after] = submit(engine, tokenJob([...prefix, 5], 3));
  await drain(engine);
  expectGreedy(exact, after, 3);
});

test("a model that was trained in bf16 runs in fp16 on a device that fails its check in bf16", async () => {
  vi.mocked(checkKnownAnswer).mockClear().mockRejectedValueOnce(new Error("It computes wrongly."));
  const { fingerprint, warnings } = await load({ dtype: "bfloat16", precision: "q8", hasBfloat16: true });
  expect(vi.mocked(checkKnownAnswer).mock.calls.map(([target]) => target.activations)).toEqual(["bfloat16", undefined]);
  expect(warnings).toEqual([expect.stringMatching(/without bf16.*computes wrongly/)]);
  expect(fingerprint).toContain(`-q8-${DEVICE}-`);
});
