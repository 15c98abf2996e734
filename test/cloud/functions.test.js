// The stock stack in a new account, whose GPU quota is zero, with real models from the real Hub.

import { afterAll, beforeAll, expect, test } from "vitest";
import { REAL_MODELS } from "../support/models/real-models.js";
import { scratchFolders } from "../support/scratch.js";
import { until } from "../support/servers/server.js";
import { actionsOf, checkEveryCall } from "./checks.js";
import { startRehearsal } from "./rehearsal.js";

const newFolder = scratchFolders();
const [{ id, record }] = REAL_MODELS;
const [{ messages }] = record.chats;
const model = `${id}@${record.revision}`;
const CAPITAL = [{ role: "user", content: "What is the capital of France?" }];
const DOCUMENTS = ["Bananas are yellow.", "Paris is the capital of France.", "The train leaves at noon."];

let cloud;
beforeAll(async () => {
  cloud = await startRehearsal(newFolder());
  cloud.account.vcpuQuota = 0;
});
afterAll(() => cloud.close());
checkEveryCall(() => cloud);

const chat = (request) =>
  cloud.client.chat.completions.create({ model, messages: CAPITAL, temperature: 0, ...request });
const mirrorsEnded = () => Promise.all(cloud.machines.executions.map(({ ended }) => ended));
const callsSince = (count) => cloud.iam.calls.slice(count).map(({ action, resource }) => `${action} ${resource}`);

test("from an empty bucket, the function streams SmolLM2's answer, and a header names it", async () => {
  // A model's process sends its tokens every tenth of a second, so the answer must take many times that.
  const { data, response } = await chat({ messages, max_tokens: 240, ignore_eos: true, stream: true }).withResponse();
  const pieces = [];
  for await (const _ of data) pieces.push({ busy: cloud.logs("Models", "job done").length === 0 });
  // Had anything on the way held the stream back, the function would have finished before the client read.
  expect(pieces.filter(({ busy }) => busy).length).toBeGreaterThan(120);
  expect(response.headers.get("x-pilotlight-pool")).toBe("lambda");
  expect(cloud.ecs.tasks).toEqual([]);
});

test("the mirror compiled one graph for the function and one for the GPU, in steps of their own", async () => {
  await mirrorsEnded();
  const stored = (source) => cloud.logs(source, "stored compiled graph").map(({ fingerprint }) => fingerprint);
  expect(stored("Models")).toEqual([expect.stringContaining("-q8-cpu_native-")]);
  expect(stored("compiler")).toEqual([expect.stringContaining("-q8-cuda_bfloat16-")]);
  const order = cloud.lines.filter(({ source }) => source.includes("Models")).map(({ text }) => text);
  expect(order.join("\n")).toMatch(/stored compiled graph.*loading model/s);
});

test("a warm function keeps its model, and a cold one loads the graph and never the checkpoint", async () => {
  const loads = () => cloud.logs("Models", "loading model").length;
  const earlierLoads = loads();
  await until(() => cloud.lambda.busy().length === 0);
  expect((await chat()).choices[0].message.content).toContain("Paris");
  expect(loads()).toBe(earlierLoads);

  cloud.lambda.close("Models");
  const earlierCalls = cloud.iam.calls.length;
  expect((await chat()).choices[0].message.content).toContain("Paris");
  expect(loads()).toBe(earlierLoads + 1);
  const calls = callsSince(earlierCalls);
  expect(calls.filter((call) => /^s3:GetObject .*\/graphs\//.test(call)).length).toBeGreaterThan(16);
  expect(calls).not.toContainEqual(expect.stringMatching(/^s3:PutObject/));
});

test("an embedder and a reranker answer from it too", async () => {
  const query = CAPITAL[0].content;
  const input = [query, ...DOCUMENTS];
  const { data } = await cloud.client.embeddings.create({ model: "sentence-transformers/all-MiniLM-L6-v2", input });
  const [asked, ...others] = data.map(({ embedding }) => embedding);
  const cosines = others.map((vector) => vector.reduce((sum, value, index) => sum + value * asked[index], 0));
  expect(cosines.indexOf(Math.max(...cosines))).toBe(1);

  const body = { model: "cross-encoder/ms-marco-MiniLM-L6-v2", query, documents: DOCUMENTS };
  const { results } = await cloud.client.post("/rerank", { body });
  expect(results[0].index).toBe(1);
  await mirrorsEnded();
});

test.each(["Runtime.ExitError", "Sandbox.Timedout"])(
  "after %s before a token, another instance answers",
  async (error) => {
    cloud.lambda.close("Models");
    const earlier = cloud.lambda.initializations.length;
    const answering = chat();
    await until(() => cloud.lambda.initializations.slice(earlier).some(({ id }) => id.includes("Models")));
    await until(() => cloud.lambda.busy("Models")[0]?.isStreaming);
    cloud.lambda.end(cloud.lambda.busy("Models")[0], error);
    expect((await answering).choices[0].message.content).toContain("Paris");
    expect(cloud.logs("Gateway", "trying again").at(-1).detail).toContain(error);
  },
);

test("a function that dies in mid-answer ends the stream with an error", async () => {
  const stream = await chat({ max_tokens: 2000, ignore_eos: true, stream: true });
  const reading = async () => {
    for await (const { choices } of stream)
      if (choices[0].delta.content) for (const instance of cloud.lambda.busy("Models")) cloud.lambda.end(instance);
  };
  await expect(reading()).rejects.toMatchObject({ code: "worker_lost" });
});

test("a function that runs out of memory says what to raise, and what a worker would need", async () => {
  const [fn] = cloud.stack.all("Lambda::Function").filter(({ id }) => id.includes("Models"));
  const { MemorySize } = fn;
  cloud.lambda.close("Models");
  fn.MemorySize = 300;
  const error = await chat({ max_tokens: 1, messages: [{ role: "user", content: "word ".repeat(1000) }] }).catch(
    (error) => error,
  );
  fn.MemorySize = MemorySize;
  expect(error).toMatchObject({ status: 503, code: "out_of_memory" });
  expect(error.message).toMatch(/memorySize.*request-service-quota-increase/);
});

test("a throttled function is tried again, and then gives an error that names the quota", async () => {
  await until(() => cloud.lambda.busy().length === 0);
  cloud.lambda.limits.concurrency = 1;
  const error = await chat().catch((error) => error);
  cloud.lambda.limits.concurrency = Infinity;
  expect(error).toMatchObject({ status: 503, message: expect.stringContaining("concurrency") });
  expect(error.headers.get("retry-after")).toMatch(/^\d+$/);
});

test("the function stayed within its memory and its disk, and only read the store and wrote graphs", () => {
  const [fn] = cloud.stack.all("Lambda::Function").filter(({ id }) => id.includes("Models"));
  const { memoryBytes, diskBytes } = cloud.lambda.usage[fn.id];
  expect(memoryBytes).toBeGreaterThan(300e6);
  expect(memoryBytes).toBeLessThan(fn.MemorySize * 2 ** 20);
  expect(diskBytes).toBeGreaterThan(300e6);
  expect(diskBytes).toBeLessThan(fn.EphemeralStorage.Size * 2 ** 20);
  const written = cloud.iam.calls.filter(({ role, action }) => role.includes("Models") && action === "s3:PutObject");
  expect(written.filter(({ resource }) => !resource.includes("/graphs/"))).toEqual([]);
  expect(actionsOf(cloud, "Models")).toEqual(expect.arrayContaining(["s3:GetObject", "s3:PutObject"]));
  expect(cloud.ecs.tasks).toEqual([]);
});
