import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { gpuProbe } from "../../layers/backends/host/gpu-probe.ts";
import { topIndices } from "../../layers/engine/sampling/logits.ts";
import { decoderGraphOf } from "../../layers/engine/text/decoder-graph.ts";
import { checkKnownAnswer } from "../../layers/graph/device/known-answer.ts";
import { openDecoder } from "../../layers/graph/device/open-decoder.ts";
import { openGpuSession } from "../../layers/graph/gpu/session.ts";
import { GraphBuilder } from "../../layers/graph/ops/builder.ts";
import { TRAITS } from "../../layers/graph/target.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { embed, embeddingJob, loadEngines } from "../support/contracts/encoder-conformance.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { attachDevice, DEVICE, deviceVariables, TOLERANCE } from "../support/engine/gpu.js";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { writeTinyPipeline } from "../support/models/tiny-pipelines.js";
import { writeTinyVisionModel } from "../support/models/tiny-vision.js";
import { writeTinyWan } from "../support/models/tiny-wan.js";
import { scratchFolders } from "../support/scratch.js";
import { runCli, startServer } from "../support/servers/server.js";

// The sessions stay real, unless a test wraps one to spy on it or break it.
vi.mock("../../layers/graph/gpu/session.ts", { spy: true });
const real = await vi.importActual("../../layers/graph/gpu/session.ts");

const newFolder = scratchFolders();
const llama = writeTinyModel("llama", newFolder());
const target = { device: DEVICE, precision: "fp16" };
attachDevice();

/** Puts `wrap` around the next session that is opened. */
function wrapNextSession(wrap) {
  vi.mocked(openGpuSession).mockImplementationOnce(async (...args) => {
    const session = await real.openGpuSession(...args);
    return Object.assign(await wrap(session, args), { close: session.close });
  });
}

// Every model of these suites is opened in the same way, so none of their operators runs on the CPU.
test("a graph does not open if one of its operators would fall back to the CPU", async () => {
  const open = async (operator) => {
    const [graph, folder] = [new GraphBuilder(TRAITS[DEVICE].opset), newFolder()];
    const x = graph.input({ name: "x", type: "float32", shape: [2, 2] });
    graph.output({ name: "y", type: "float32" }, graph.op(operator, [graph.op("MatMul", [x, x])]));
    await graph.save(folder);
    return openGpuSession(folder, DEVICE, []);
  };
  const { y } = (await open("Relu"))({ x: { data: Float32Array.of(1, 2, 3, 4), shape: [2, 2] } });
  expect([...y]).toEqual([7, 10, 15, 22]);
  await expect(open("Det")).rejects.toThrow(/fallback to CPU EP has been explicitly disabled/);
});

test("a step sends a few numbers to the device, and gets back a shortlist that holds the largest logits", async () => {
  const { shape, graph } = await decoderGraphOf((await openFolder("llama", llama)).files, target);
  const folder = newFolder();
  await graph.save(folder);
  const count = (arrays) => arrays.reduce((sum, { length }) => sum + length, 0);
  let traffic;
  wrapNextSession((session) => (inputs) => {
    const outputs = session(inputs);
    traffic = { sent: count(Object.values(inputs).map(({ data }) => data)), received: count(Object.values(outputs)) };
    return outputs;
  });
  const decoder = await openDecoder(folder, shape, { ...target, blockCount: 64 });
  const { prompt } = readRecord("tiny-llama");
  const blockTables = [[5, 6, 7]];
  decoder.run([{ tokens: prompt, start: 0, blockTables, scored: 0 }]);

  const step = (shortlist) =>
    decoder.run([{ tokens: [9], start: prompt.length, blockTables, scored: 1, shortlist }])[0][0];
  const whole = step(undefined).values;
  for (const length of [3, 2, 1]) {
    const { tokens, values } = step(length);
    expect(tokens).toEqual(expect.arrayContaining(topIndices(whole, length)));
    expect([...values]).toEqual(tokens.map((token) => whole[token]));
  }
  expect(traffic.sent).toBeLessThan(20);
  expect(traffic.received).toBeLessThan(shape.vocabularySize / 2);
});

describe("the known-answer test", () => {
  test.each(["fp16", "q8", "q4"])("is computed at %s", async (precision) => {
    await expect(checkKnownAnswer({ ...target, precision }, newFolder())).resolves.toBeUndefined();
  });

  // The machine's own GPU may have no such fault. gpu-models.test.js has the adapter that passes.
  test.runIf(!process.env.TEST_GPU)("refuses lavapipe's subgroups, which get a window wrong", async () => {
    const checking = checkKnownAnswer(target, newFolder(), {
      heads: 4,
      kvHeads: 2,
      headSize: 16,
      states: [{ kind: "window", tokens: 4096 }],
    });
    await expect(checking).rejects.toThrow(/sliding_window wrongly, so use --device cpu/);
  });

  test.runIf(!process.env.TEST_GPU).each([
    ["takes images", () => [writeTinyVisionModel("idefics3", newFolder()), "hi"]],
    ["generates images", () => [writeTinyPipeline("stable-diffusion-xl", newFolder()), "hi", "--out", "a.png"]],
    ["generates video", () => [writeTinyWan(newFolder()), "hi", "--out", "a.mp4"]],
  ])("refuses them for a model that %s", async (_, argsOf) => {
    const options = { home: newFolder(), env: deviceVariables() };
    const { code, stderr } = await runCli(["run", ...argsOf(), "--device", DEVICE], options);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/attention wrongly, so use --device cpu/)]);
  });

  test.runIf(!process.env.TEST_GPU)("leaves an embedder to the CPU on them", async () => {
    const { texts, vectors } = readRecord("tiny-bert");
    const { files } = await openFolder("bert", writeTinyEncoder("bert", newFolder()));
    const cacheFolder = newFolder();
    const { embedding } = await loadEngines(files, cacheFolder, target);
    expect(largestDifference((await embed(embedding, embeddingJob(texts))).vectors[4], vectors[4])).toBeLessThan(1e-3);
    expect(readdirSync(join(cacheFolder, "graphs"))).toEqual([expect.stringContaining("-fp32-cpu-")]);
  });

  test("refuses a device that does not keep its cache between passes", async () => {
    wrapNextSession(async (first, args) => {
      const sessions = [first, await real.openGpuSession(...args), await real.openGpuSession(...args)];
      return (inputs) => (sessions.shift() ?? first)(inputs);
    });
    await expect(checkKnownAnswer(target, newFolder())).rejects.toThrow(/computes wrongly/);
  });

  test("refuses a device that draws other tokens than its logits and the uniform numbers give", async () => {
    wrapNextSession((session) => (inputs) => {
      inputs.uniforms.data.reverse();
      return session(inputs);
    });
    await expect(checkKnownAnswer(target, newFolder())).rejects.toThrow(/samples wrongly/);
  });
});

test("a server on the device gives PyTorch's log probabilities, from a graph of its own", async () => {
  const home = newFolder();
  const args = ["--model", llama, "--device", DEVICE, "--precision", "fp16"];
  const server = await startServer({ home, args, env: deviceVariables() });
  onTestFinished(() => server.stop());
  const { prompt, greedy, logprobs } = readRecord("tiny-llama");
  const complete = async (fields) => (await server.client.completions.create({ prompt, ...fields })).choices[0];

  const echo = await complete({ prompt: [...prompt, ...greedy], max_tokens: 0, echo: true, logprobs: 0 });
  expect(largestDifference(echo.logprobs.token_logprobs.slice(1), logprobs)).toBeLessThan(TOLERANCE);
  // Log probabilities need every logit, so only the first of these is chosen from shortlists.
  const sampling = { prompt: [1, 2, 3], max_tokens: 24, temperature: 2, top_k: 3, seed: 1, ignore_eos: true };
  expect((await complete(sampling)).text).toBe((await complete({ ...sampling, logprobs: 0 })).text);
  expect(server.logs("chose device")).toMatchObject([{ device: DEVICE, reason: "It was asked for." }]);
  expect(readdirSync(join(home, "cache/graphs"))).toEqual([expect.stringContaining(`-fp16-${DEVICE}-`)]);
});

test("without an adapter, webgpu is refused in one line", async () => {
  const env = { ...deviceVariables(), VK_DRIVER_FILES: join(newFolder(), "absent.json") };
  const { code, stderr } = await runCli(["run", llama, "hi", "--device", "webgpu"], { home: newFolder(), env });
  expect(code).toBe(1);
  expect(stderr).toMatch(/^pilotlight: The device is "webgpu", but .+ Failed to get a WebGPU adapter.+\n$/);
});

test("the check that auto makes passes hardware, and no software adapter", async () => {
  for (const [name, value] of Object.entries(deviceVariables())) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const problem = await gpuProbe(newFolder()).check(target, { hardwareOnly: true });
  expect(problem).toEqual(process.env.TEST_GPU ? undefined : expect.stringContaining("No supported adapters"));
});
