import { describe, expect, test } from "vitest";
import { reportLines } from "../../functions/cli/terminal/model-report.ts";
import { modelChecker } from "../../functions/shared/check.ts";
import { placeInPools } from "../../functions/shared/place-in-pools.ts";
import { LocalMachine } from "../../layers/backends/host/local-machine.ts";
import { Pools } from "../../layers/config/pool-settings.ts";
import { metadataOf } from "../../layers/formats/model-files.ts";
import { activationsOf } from "../../layers/models/describe/activations.ts";
import { placeModel } from "../../layers/models/describe/placement.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { checkpointOf, describeFiles, LLAMA_8B } from "../support/models/described.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const checkpoint = (changes, bytes = 16.06e9) =>
  describeFiles(newFolder(), { configs: { "config.json": { ...LLAMA_8B, ...changes } }, files: checkpointOf(bytes) });

describe("on a GPU", () => {
  const GLM = { model_type: "glm4", architectures: ["Glm4ForCausalLM"] };

  test.each([
    [{}, { hasBfloat16: true }, "bfloat16"],
    [{ torch_dtype: undefined, dtype: "bfloat16" }, { hasBfloat16: true, precision: "q4" }, "bfloat16"],
    [{}, { hasBfloat16: true, precision: "fp16" }, undefined],
    [{}, {}, undefined],
    [{ torch_dtype: "float16" }, { hasBfloat16: true }, undefined],
    [GLM, { hasBfloat16: true, precision: "fp16" }, "bfloat16"],
    [GLM, {}, "float32"],
    [GLM, { device: "cpu" }, undefined],
  ])("the activations of %j for %j are %s", async (changes, target, activations) => {
    const model = await checkpoint(changes);
    expect(model.cpuOnly).toBe(false);
    expect(activationsOf(model, { device: "cuda", precision: "q8", ...target })).toBe(activations);
  });

  test("Pythia-70M is left to the CPU at fp32, and Pythia-1B is not", async () => {
    const pythia = { model_type: "gpt_neox", vocab_size: 50_304, num_attention_heads: 8, num_key_value_heads: 8 };
    expect(await checkpoint({ ...pythia, hidden_size: 512 })).toMatchObject({ cpuOnly: true, needsFp32: true });
    expect(await checkpoint({ ...pythia, hidden_size: 2048 })).toMatchObject({ cpuOnly: false, needsFp32: undefined });
  });
});

describe("a model that fits at q4 and not at q8", () => {
  const options = { engines: ["builtin"], device: "cpu", precision: "q8", memoryBytes: 8e9, mayUseQ4: true };
  const place = async (changes, precision) =>
    (await new LocalMachine({ ...options, ...changes }).place(await checkpoint(), precision)).placement;

  test("runs at q4, unless a precision was named", async () => {
    expect(await place()).toMatchObject({ fallbackPrecision: "q4" });
    expect(await place({ memoryBytes: 16e9 })).not.toHaveProperty("fallbackPrecision");
    await expect(place({ mayUseQ4: false })).rejects.toThrow(/would fit at the precision q4/);
    await expect(place({}, "q8")).rejects.toThrow(/would fit at the precision q4/);
  });

  test("goes to an engine that holds it as it was published, if there is one", async () => {
    const cards = { ...options, device: "cuda", gpuCount: 4, memoryBytes: 4 * 9e9 };
    expect(placeModel(await checkpoint(), cards)).toMatchObject({ fallbackPrecision: "q4" });
    expect(placeModel(await checkpoint(), { ...cards, engines: ["builtin", "vllm"] }).engine).toBe("vllm");
  });

  test("runs at q4 in a deployment only if no pool holds it at q8", async () => {
    const model = await checkpoint({ num_hidden_layers: 4, tie_word_embeddings: true, vocab_size: 400_000 }, 5e9);
    const placeIn = (pools) => placeInPools(model, "acme/model", { pools: Pools.parse(pools) });
    const small = { device: "lambda" };
    expect(placeIn({ small }).first).toMatchObject({ pool: "small", fallbackPrecision: "q4" });
    expect(() => placeIn({ small: { ...small, precision: "q8" } })).toThrow(/needs about/);
    const both = placeIn({ small, gpu: {} });
    expect([both.function, both.first.pool, both.first.fallbackPrecision]).toEqual([undefined, "gpu", undefined]);
  });

  test("is said to by check", async () => {
    const model = await openFolder("llama", writeTinyModel("llama", newFolder()));
    const source = { inspect: async (_, read) => read(await metadataOf(model)) };
    const report = await modelChecker(source, { engines: async () => ["builtin"], place: () => place() })("llama");
    expect(report.here.fallbackPrecision).toBe("q4");
    expect(reportLines(report).join("\n")).toMatch(/runs at q4.*does not fit at q8/);
  });
});

describe("on a CPU", () => {
  const laptop = { engines: ["builtin"], device: "cpu", precision: "q8", memoryBytes: 64e9, gpuCount: 0 };

  test("the KV cache has 16 bits on our own kernels, and 32 without them, at fp32 and in a small Pythia", async () => {
    const bytesPerValue = async (machine, changes, headSize = 128) => {
      const { kvCacheBytes, kvCacheTokens } = placeModel(await checkpoint(changes), { ...laptop, ...machine });
      return kvCacheBytes / kvCacheTokens / (2 * 32 * 8 * headSize);
    };
    const pythia = { model_type: "gpt_neox", vocab_size: 50_304, hidden_size: 512, num_attention_heads: 8 };
    expect(await bytesPerValue({})).toBe(2);
    expect(await bytesPerValue({ lacksKernels: true })).toBe(4);
    expect(await bytesPerValue({ precision: "fp32" })).toBe(4);
    expect(await bytesPerValue({}, { ...pythia, head_dim: undefined }, 64)).toBe(4);
  });

  test.each([
    [true, expect.stringMatching(/llama.cpp is likely to be faster/)],
    [false, undefined],
  ])("check says that llama.cpp is faster only if the kernels are lacking: %s", async (lacksKernels, note) => {
    const model = await openFolder("llama", writeTinyModel("llama", newFolder()));
    const source = { inspect: async (_, read) => read(await metadataOf(model)) };
    const place = async (description) => ({ ...placeModel(description, laptop), lacksKernels });
    expect((await modelChecker(source, { engines: async () => ["builtin"], place })("llama")).note).toEqual(note);
  });
});
