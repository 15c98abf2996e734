import { afterAll, beforeAll, expect, test } from "vitest";
import { checkTask } from "../../functions/mirror/check-task.ts";
import { syncTasks } from "../../functions/mirror/sync-tasks.ts";
import { taskError } from "../../functions/shared/task-errors.ts";
import { parseDeployment } from "../../layers/config/deployment.ts";
import { tinyGguf } from "../support/models/tiny-gguf.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { openTestStore } from "../support/servers/store.js";

const newFolder = scratchFolders();

const SHAPE = {
  hidden_size: 4096,
  intermediate_size: 14_336,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  num_key_value_heads: 8,
  vocab_size: 128_256,
  max_position_embeddings: 8192,
  torch_dtype: "bfloat16",
};
const LLAMA = { ...SHAPE, model_type: "llama", architectures: ["LlamaForCausalLM"] };
/** Only vLLM runs it. */
const PHIMOE = { ...SHAPE, model_type: "phimoe", num_local_experts: 8, architectures: ["PhiMoEForCausalLM"] };

/** The weights file has a byte for each gigabyte that the Hub lists. */
const checkpoint = (config, gigabytes) => ({
  "config.json": JSON.stringify(config),
  "tokenizer.json": "{}",
  "tokenizer_config.json": "{}",
  "model.safetensors": "0".repeat(gigabytes),
});

let hub;
beforeAll(async () => {
  hub = await startFakeHub();
  hub.listed = (entry) => {
    if (entry.path !== "model.safetensors") return entry;
    const size = entry.size * 1e9;
    return { ...entry, size, lfs: { ...entry.lfs, size } };
  };
  hub.push("acme/llama", checkpoint(LLAMA, 16));
  hub.push("acme/llama-deep", checkpoint({ ...LLAMA, num_hidden_layers: 48 }, 23));
  hub.push("acme/small", checkpoint({ ...LLAMA, hidden_size: 2048, num_hidden_layers: 16, head_dim: 64 }, 2));
  hub.push("acme/phimoe", checkpoint(PHIMOE, 14));
  hub.push("acme/phimoe-30", checkpoint(PHIMOE, 30));
  hub.push("acme/phimoe-140", checkpoint(PHIMOE, 140));
  const adapter = JSON.stringify({ peft_type: "LORA", base_model_name_or_path: "acme/llama" });
  hub.push("tuner/lora", { "adapter_config.json": adapter, "adapter_model.safetensors": "0" });
  hub.push("acme/tiny-GGUF", { "tiny-Q4_K_M.gguf": tinyGguf() });
  hub.push("acme/gated", checkpoint(LLAMA, 16), { gated: true, info: { config: LLAMA } });
});
afterAll(() => hub.close());

async function servicesOf(settings) {
  const { context } = await openTestStore(newFolder(), { url: hub.url });
  const record = {};
  const table = { set: async (_, field, value) => Object.assign(record, { [field]: value }) };
  return { context, table, record, settings: parseDeployment(settings) };
}

/** Runs the first task of a request's mirror. Gives the route that the request would read, or the error. */
async function planned(model, settings, job = "text") {
  const services = await servicesOf(settings);
  const { plan } = syncTasks(services, "run", {
    model,
    ticket: { pk: "mirrors", sk: model, id: "run", job: job ?? undefined },
  });
  const error = await plan().then(() => undefined, taskError);
  expect(hub.downloads()).not.toContain("model.safetensors");
  if (error) expect(services.record).toEqual({});
  return error ? `${error.name}: ${error.message}` : services.record.route;
}

const pool = (settings) => ({ pools: { default: settings } });
const LARGE = { instanceTypes: ["g6e.xlarge"] };

test.each([
  ["acme/llama", {}, "default", "builtin"],
  ["tuner/lora", pool({ models: ["tuner/*"] }), "default", "builtin"],
  ["acme/tiny-GGUF", {}, "default", "llama.cpp"],
  ["acme/phimoe", {}, "default", "vllm"],
  ["acme/tiny-GGUF:Q4_K_M", pool({ device: "cpu" }), "default", "llama.cpp"],
  ["acme/llama", pool({ engine: "vllm", models: ["acme/llama"] }), "default", "vllm"],
  ["acme/phimoe-30", pool({ engine: "vllm", models: ["acme/phimoe-30"], vllmArgs: ["-q", "fp8"] }), "default", "vllm"],
  ["acme/phimoe", { pools: { small: {}, large: LARGE } }, "small", "vllm"],
  ["acme/phimoe-30", { pools: { small: {}, large: LARGE } }, "large", "vllm"],
  ["acme/phimoe", { pools: { cpu: { device: "cpu" }, gpu: {} } }, "gpu", "vllm"],
])("%s under %j goes to the pool %s and the engine %s", async (model, settings, name, engine) => {
  expect(await planned(model, settings)).toMatchObject({ worker: { pool: name, engine } });
});

test.each([
  ["acme/phimoe-30", {}, /^model_too_large: .* A g6e.xlarge runs it, for about \$1.86/],
  ["acme/phimoe-30", pool({ instanceTypes: ["g6e.xlarge", "g6.xlarge"] }), /^model_too_large: .* A g6e.xlarge/],
  ["acme/phimoe-140", {}, /^model_too_large: .* A g7e.12xlarge runs it.* Raise maxModelSize above 140/],
  ["acme/phimoe", { maxModelSize: "1GB" }, /^model_too_large: .* maxModelSize in cdk.json/],
  ["acme/phimoe", pool({ device: "cpu" }), /^unsupported_model: .*needs the engine vllm.* A g6.xlarge/],
  ["acme/tiny-GGUF", pool({ engine: "pilotlight" }), /^unsupported_model: .*needs the engine llama.cpp/],
  ["tuner/lora", { allowedModels: ["tuner/*"] }, /^model_not_allowed: .*adapter of acme\/llama/],
  ["tuner/lora", { maxModelSize: "1GB" }, /^model_too_large: acme\/llama .* maxModelSize in cdk.json/],
  ["acme/gated", {}, /^model_gated: (?!.*HF_TOKEN).*hubTokenSecret/],
  ["acme/missing", {}, /^model_not_found: (?!.*HF_TOKEN).*hubTokenSecret/],
])("%s under %j is refused before a weight is copied", async (model, settings, message) => {
  expect(await planned(model, settings)).toMatch(message);
});

test("the pool that a refusal gives serves the model", async () => {
  const [, setting] = (await planned("acme/phimoe-30", {})).match(/deploy: (.*)$/);
  const pools = JSON.parse(`{ ${setting}, "default": {} }`);
  expect(await planned("acme/phimoe-30", { pools })).toMatchObject({ worker: { pool: "large", engine: "vllm" } });
});

const FUNCTION = { device: "lambda" };

test.each([
  ["acme/small", {}, ["lambda", "default"]],
  ["acme/small", { pools: { gpu: {}, small: FUNCTION } }, ["small", "gpu"]],
  ["acme/small", pool({}), [undefined, "default"]],
  ["acme/small", pool(FUNCTION), ["default", undefined]],
  ["acme/small", { pools: { less: { ...FUNCTION, memorySize: 1024 }, more: FUNCTION } }, ["more", undefined]],
  ["acme/llama", {}, [undefined, "default"]],
  ["acme/tiny-GGUF", {}, [undefined, "default"]],
])("%s under %j has the function and the worker of %j", async (model, settings, pools) => {
  const route = await planned(model, settings);
  expect([route.function?.pool, route.worker?.pool]).toEqual(pools);
});

test.each([
  ["acme/llama", pool(FUNCTION), /^model_too_large: .*memorySize.* A g6.xlarge runs it/],
  ["acme/llama", pool({ ...FUNCTION, memorySize: 10_240, precision: "q4" }), /^model_too_large: .*of disk/],
  ["acme/tiny-GGUF", pool(FUNCTION), /^unsupported_model: .*needs the engine llama.cpp/],
])("%s is refused by the functions of %j", async (model, settings, message) => {
  expect(await planned(model, settings)).toMatch(message);
});

test("on a T4, a model is refused if it fits only without the built-in engine's allowance for attention", async () => {
  const t4 = pool({ engine: "pilotlight", precision: "q8", instanceTypes: ["g4dn.xlarge"] });
  expect(await planned("acme/llama", t4)).toHaveProperty("worker");
  expect(await planned("acme/llama-deep", t4)).toMatch(/^model_too_large: .*there is 13 GB for models/);
});

test("a download mirrors a model that no pool could serve only if the operator has allowed it by name", async () => {
  expect(await planned("acme/phimoe-30", {}, null)).toMatch(/^model_too_large: /);
  for (const pattern of ["*", "acme/*"])
    expect(await planned("acme/phimoe-30", { allowedModels: [pattern] }, null)).toMatch(/^model_too_large: /);
  expect(await planned("acme/phimoe-30", { allowedModels: ["hf.co/Acme/phimoe-30"] }, null)).toBeUndefined();
  expect(await planned("acme/llama", {}, null)).toHaveProperty("worker");
});

test("a job of the wrong kind is refused before a weight is copied", async () => {
  expect(await planned("acme/llama", {}, "image")).toMatch(/^invalid_request: acme\/llama cannot make images/);
});

test("check answers for the deployment's pools", async () => {
  const check = async (model, settings) => checkTask(await servicesOf(settings), model);
  expect(await check("acme/phimoe-30", pool(LARGE))).toMatchObject({ here: { engines: ["vllm"], engine: "vllm" } });
  expect(await check("acme/phimoe-140", {})).toMatchObject({
    here: { reason: expect.stringMatching(/g7e.12xlarge.*maxModelSize/) },
    pool: { instanceType: "g7e.12xlarge" },
  });
  expect((await check("acme/phimoe", { maxModelSize: "1GB" })).here.reason).toContain("maxModelSize");
  expect((await check("acme/phimoe", pool({ models: ["other/*"] }))).here.reason).toContain("No pool serves");
  expect(JSON.stringify(await check("acme/gated", {}))).not.toContain("HF_TOKEN");
  await expect(check("acme/llama", { allowedModels: ["other/*"] })).rejects.toMatchObject({
    code: "model_not_allowed",
  });
});
