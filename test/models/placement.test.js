import { describe, expect, test } from "vitest";
import { smallestPool } from "../../layers/config/pool-machine.ts";
import { totalBytesOf } from "../../layers/engine/load/footprint.ts";
import { planMemory } from "../../layers/engine/load/memory-plan.ts";
import { fixedBytesOf, memoryByPrecision, weightsBytesOf } from "../../layers/models/describe/memory.ts";
import { checkJobKind, enginesFor, placeModel } from "../../layers/models/describe/placement.ts";
import { readDecoder } from "../../layers/models/text/text-spec.ts";
import { range, uniform } from "../support/data/random.js";
import { checkpointOf, describeFiles, describeGguf, LLAMA_8B } from "../support/models/described.js";
import { TINY_ENCODERS } from "../support/models/tiny-encoders.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const checkpoint = (changes, bytes = 16.06e9) =>
  describeFiles(newFolder(), { configs: { "config.json": { ...LLAMA_8B, ...changes } }, files: checkpointOf(bytes) });
const LLAMA_70B = { num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28_672, num_attention_heads: 64 };
const HYBRID = { model_type: "lfm2", architectures: ["Lfm2ForCausalLM"], full_attn_idxs: [1] };
const COHERE = { model_type: "cohere2", architectures: ["Cohere2ForCausalLM"] };

const ALL = ["builtin", "llama.cpp", "vllm"];
const laptop = (memoryBytes, more) => ({
  engines: ALL,
  device: "cpu",
  precision: "q8",
  gpuCount: 0,
  memoryBytes,
  ...more,
});
const gpus = (gpuCount, cardBytes, more) =>
  laptop(gpuCount * cardBytes, { device: "cuda", precision: "fp16", gpuCount, pinned: true, ...more });

function refusalOf(act) {
  try {
    act();
  } catch ({ code, message }) {
    return `${code}: ${message}`;
  }
  return "none";
}
const refusal = (model, machine) => refusalOf(() => placeModel(model, machine));

describe("the engine", () => {
  test("is the built-in one if the model fits one GPU, and vLLM if it takes several", async () => {
    const machine = gpus(4, 45e9);
    expect(placeModel(await checkpoint(), machine)).toMatchObject({ engine: "builtin", tensorParallelSize: 1 });
    const large = await checkpoint(LLAMA_70B, 141e9);
    expect(placeModel(large, machine)).toMatchObject({ engine: "vllm", tensorParallelSize: 4 });
  });

  test("of a hybrid is the built-in one on a CPU, and vLLM on a GPU that has it", async () => {
    const hybrid = await checkpoint(HYBRID);
    const machines = [laptop(64e9), gpus(1, 45e9), gpus(1, 45e9, { engines: ["builtin"] })];
    expect(machines.map((machine) => placeModel(hybrid, machine).engine)).toEqual(["builtin", "vllm", "builtin"]);
    // A laptop tries its engines one by one, in this order.
    expect(enginesFor(hybrid, "cuda")).toEqual(["vllm", "builtin"]);
  });

  test("is named with its install command if the machine lacks it", async () => {
    const machine = laptop(64e9, { engines: ["builtin"] });
    expect(refusal(await describeGguf(), machine)).toMatch(/^missing_program: .*llama-server.*install llama\.cpp/);
    expect(refusal(await checkpoint(COHERE), machine)).toMatch(
      /^missing_program: .*vllm.*GGUF.*"cohere2" is not supported/,
    );
  });

  test("is refused with each reason if there is none", async () => {
    const model = await checkpoint({ model_type: "novel", architectures: ["NovelForCausalLM"] });
    expect(refusal(model, laptop(64e9))).toMatch(/^unsupported_model: .*"novel" is not supported.*vLLM.*GGUF copy/);
  });

  test("is not vLLM on a GPU without bfloat16, if the model needs that", async () => {
    const model = await checkpoint({ quantization_config: { quant_method: "modelopt" } }, 5e9);
    expect(refusal(model, gpus(1, 15e9, { computeCapability: 7.5 }))).toMatch(/needs bfloat16/);
    expect(placeModel(model, gpus(1, 15e9, { computeCapability: 8.6 })).engine).toBe("vllm");
  });

  test("may be a user's newer llama.cpp for an unknown GGUF, but not a pool's", async () => {
    const model = await describeGguf({ architecture: "novel" });
    expect(placeModel(model, laptop(16e9)).engine).toBe("llama.cpp");
    expect(refusal(model, gpus(1, 23e9))).toMatch(/^unsupported_model: llama\.cpp v.* "novel"/);
  });
});

describe("the GPUs", () => {
  test("share the heads evenly", async () => {
    const model = await checkpoint({ ...COHERE, num_attention_heads: 28, num_key_value_heads: 4 }, 120e9);
    expect(model.tensorParallelSizes).toEqual([1, 2, 4]);
    expect(refusal(model, gpus(8, 23e9))).toMatch(/^model_too_large: .* on 4 of 8 GPUs/);
  });

  test("are the fewest that leave an ample context", async () => {
    const model = await checkpoint(COHERE, 19e9);
    expect(placeModel(model, gpus(1, 23e9)).contextTokens).toBeLessThan(32_768);
    expect(placeModel(model, gpus(4, 23e9))).toMatchObject({ tensorParallelSize: 2, contextTokens: 131_072 });
  });
});

describe("the context", () => {
  test.each([6e9, 8e9, 16e9, 128e9])("is of use, and leaves the model within %d bytes", async (bytes) => {
    const { contextTokens, kvCacheTokens, memoryBytes } = placeModel(await describeGguf(), laptop(bytes));
    expect(contextTokens).toBeGreaterThanOrEqual(4096);
    expect(kvCacheTokens).toBeLessThanOrEqual(32_768);
    expect(memoryBytes).toBeGreaterThan(4.92e9 + contextTokens * 131_072);
    expect(memoryBytes).toBeLessThanOrEqual(bytes);
  });

  test.each([
    ["a laptop", laptop(64e9)],
    ["a small laptop", laptop(12e9)],
    ["a small laptop that our kernels are not built for", { ...laptop(13e9), lacksKernels: true }],
    ["a GPU", gpus(1, 23e9)],
  ])("is on %s what the built-in engine's loader gives, or a little less", async (_, machine) => {
    const model = await checkpoint();
    const { contextTokens } = placeModel(model, machine);
    const options = { ...machine, native: machine.device === "cpu" && !machine.lacksKernels };
    const weightsBytes = weightsBytesOf(model, { ...machine, engine: "builtin" });
    const { maxSequenceTokens } = planMemory(readDecoder(LLAMA_8B).shape, weightsBytes, options);
    expect(contextTokens).toBeLessThanOrEqual(maxSequenceTokens);
    expect(contextTokens).toBeGreaterThan(0.9 * maxSequenceTokens);
  });

  test.each([
    ["full attention", {}],
    ["a window", { model_type: "mistral", architectures: ["MistralForCausalLM"], sliding_window: 1024 }],
    ["recurrent layers", HYBRID],
  ])("that is placed for a model with %s is one that the loader fits into the budget", async (name, changes) => {
    const model = await checkpoint(changes);
    const { shape } = readDecoder({ ...LLAMA_8B, ...changes });
    let placed = 0;
    for (const trial of range(300)) {
      const dice = uniform(`${name} ${trial}`, 6);
      const pick = (...values) => values[Math.floor(dice.pop() * values.length)];
      const setup = { engine: "builtin", shards: 1, device: pick("cpu", "cpu", "webgpu", "cuda") };
      Object.assign(setup, { precision: pick("q8", "q4"), lacksKernels: pick(false, true) });
      const limits = { kvCacheTokens: pick(undefined, undefined, 50_000), oneJobAtATime: pick(false, false, true) };
      const memoryBytes = fixedBytesOf(model, setup) - 4e9 + 10e9 * dice.pop();
      const machine = laptop(memoryBytes, { ...setup, ...limits, engines: ["builtin"], mayUseQ4: true });
      if (refusal(model, machine) !== "none") continue;
      const { device, kvCacheTokens, fallbackPrecision: precision = setup.precision } = placeModel(model, machine);
      if (!kvCacheTokens) continue;
      placed++;
      const options = { ...machine, device, precision, native: device === "cpu" && !setup.lacksKernels };
      const { footprint } = planMemory(shape, weightsBytesOf(model, options), options);
      expect(totalBytesOf(footprint), JSON.stringify(options)).toBeLessThanOrEqual(memoryBytes);
    }
    expect(placed).toBeGreaterThan(100);
  });

  test("is as long as the operator's KV cache", async () => {
    const placement = placeModel(await describeGguf(), laptop(64e9, { kvCacheTokens: 100_000 }));
    expect(placement).toMatchObject({ contextTokens: 100_000, kvCacheBytes: 100_000 * 131_072 });
  });

  test("is the model's own if that is short, and the KV cache holds several", async () => {
    const placement = placeModel(await describeGguf({ keys: { context_length: 512 } }), laptop(16e9));
    expect(placement).toMatchObject({ contextTokens: 512, kvCacheTokens: 4096 });
  });
});

describe("a model that is too large", () => {
  test("is told the precision and the quantization that would fit", async () => {
    expect(refusal(await checkpoint({ num_hidden_layers: 52 }, 24.8e9), gpus(1, 23e9))).toMatch(
      /^model_too_large: acme\/model needs about 2\d\.\d GB, and there is 23 GB .* precision q8\. A copy in FP8 would fit\.$/,
    );
    const gguf = await describeGguf({ files: { "model-Q8_0.gguf": 8.54e9 } });
    expect(refusal(gguf, laptop(6e9))).toMatch(/A copy in Q4_K_M would fit.*PILOTLIGHT_MEMORY_MB/);
    expect(refusal(gguf, laptop(2e9))).toMatch(/Use a smaller model/);
  });

  test("is left to the built-in engine's exact sum if only the estimate of its KV cache is too much", async () => {
    expect(placeModel(await checkpoint(), laptop(9e9, { engines: ["builtin"] })).engine).toBe("builtin");
    expect(refusal(await checkpoint(), laptop(7e9, { engines: ["builtin"] }))).toMatch(/precision q4/);
  });

  test("for the GPU is served if it runs on the CPU", async () => {
    const model = await describeFiles(newFolder(), { configs: { "config.json": TINY_ENCODERS.t5.config } });
    expect(placeModel(model, gpus(1, 1e6, { cpuMemoryBytes: 32e9 }))).toMatchObject({
      engine: "builtin",
      device: "cpu",
    });
  });

  test("for the CPU is refused if it runs there, however large the GPU", async () => {
    const machine = gpus(1, 80e9, { engines: ["builtin"], cpuMemoryBytes: 16e9 });
    expect(refusal(await checkpoint(HYBRID), machine)).toMatch(/32\.\d GB, and there is 16 GB .* on the CPU.* q8/);
  });

  test("for vLLM on the stock pool is told of a larger GPU, and not run beside the stock one", async () => {
    const model = await checkpoint({ ...HYBRID, num_hidden_layers: 44 }, 21e9);
    const place = (machine) => (refusal(model, machine) === "none" ? placeModel(model, machine) : undefined);
    expect(smallestPool(model.id, place)).toMatchObject({ instanceType: "g6e.xlarge", engine: "vllm" });
  });
});

test("memory is given at each precision, or in the form that is published", async () => {
  const { fp32, fp16, q8, q4 } = memoryByPrecision(await checkpoint());
  const bytesPerParameter = [fp32, fp16, q8, q4].map((bytes) => Math.round(bytes / 8.03e9));
  expect(bytesPerParameter).toEqual([4, 2, 1, 1]);
  expect(q4).toBeLessThan(q8);
  expect(Object.keys(memoryByPrecision(await describeGguf()))).toEqual(["Q4_K_M"]);
});

test.each(["bert", "qwen3-embedding", "modernbert-reranker"])(
  "a %s runs on the built-in engine's GPU",
  async (name) => {
    const { config } = TINY_ENCODERS[name];
    const model = await describeFiles(newFolder(), { id: `acme/${name}`, configs: { "config.json": config } });
    expect(placeModel(model, gpus(1, 80e9))).toMatchObject({ engine: "builtin", device: "cuda" });
  },
);

test("a job of the wrong kind is told the model's route", async () => {
  const embedder = await describeGguf({ keys: { pooling_type: 1 } });
  expect(refusalOf(() => checkJobKind(embedder, "embedding"))).toBe("none");
  expect(refusalOf(() => checkJobKind(embedder, "text"))).toMatch(/^invalid_request: .* Use \/v1\/embeddings/);
  const reranker = await describeGguf({ keys: { pooling_type: 4 } });
  expect(refusalOf(() => checkJobKind(reranker, "embedding"))).toMatch(/^invalid_request: .* Use \/v1\/rerank/);
});
