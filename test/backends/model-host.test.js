import { EventEmitter, once } from "node:events";
import { cpSync, readdirSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { LocalMachine } from "../../layers/backends/host/local-machine.ts";
import { ModelHost } from "../../layers/backends/host/model-host.ts";
import { ModelProcess } from "../../layers/backends/host/model-process.ts";
import { Router } from "../../layers/backends/router.ts";
import { ModelResolver, STOCK_MODELS } from "../../layers/config/model-resolver.ts";
import { Q4_NOTE } from "../../layers/core/precision.ts";
import { Catalog } from "../../layers/store/catalog/catalog.ts";
import { embeddingJob } from "../support/contracts/encoder-conformance.js";
import { readRecord } from "../support/data/records.js";
import { tokenJob } from "../support/engine/engine.js";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";
import { until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const { prompt, greedyText, texts } = readRecord("tiny-llama");
const longContext = { "config.json": { ...TINY_MODELS.llama.config, max_position_embeddings: 16_384 } };
const folders = Object.fromEntries(
  ["a", "b", "c"].map((name) => [name, writeTinyModel("llama", newFolder(), longContext)]),
);
folders.t5 = writeTinyEncoder("t5", newFolder());
folders.bert = writeTinyEncoder("bert", newFolder());
/** Shared by the tests that do not watch a compilation. */
const graphCache = newFolder();

function startHost({ defaultModels: served, ...options } = {}) {
  const source = new Catalog({ open: ({ repository }) => Promise.reject(new Error(`Not here: ${repository}`)) });
  for (const [name, folder] of Object.entries(folders)) source.addFolder(name, folder);
  const lines = [];
  const log = pino({}, { write: (line) => lines.push(JSON.parse(line)) });
  const defaults = {
    cacheFolder: graphCache,
    device: "cpu",
    precision: "fp32",
    threads: 1,
    memoryBytes: 8e9,
    idleSeconds: 0,
    maxQueue: 64,
  };
  const host = new ModelHost({ source, log, ...defaults, ...options });
  onTestFinished(() => host.close());
  const logged = (message) => lines.filter(({ msg }) => msg === message);
  const router = new Router(new ModelResolver({ served, setIn: "environment" }), host);
  async function eventsOf(job) {
    const events = [];
    for await (const event of router.run(job, new AbortController().signal)) events.push(event);
    return events;
  }

  return {
    logged,
    loaded: () => host.loaded(),
    pidsOf: (name) => logged("loading model").flatMap(({ model, modelPid }) => (model === name ? modelPid : [])),
    eventsOf,
    async ask(model, fields) {
      const events = await eventsOf(tokenJob(prompt, 64, { model, ...fields }));
      return {
        text: events.map(({ text }) => text).join(""),
        phases: [...new Set(events.flatMap(({ phase }) => phase ?? []))],
      };
    },
    /** Starts a job far longer than any test, and returns its events once it is generating. */
    async startLongJob(model, choicesPerPrompt = 1) {
      const events = host.run(tokenJob([1], 16_000, { model, choicesPerPrompt }), new AbortController().signal);
      await until(async () => (await events.next()).value.type === "delta");
      return events;
    },
  };
}

function isRunning(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

test("concurrent requests share one model process, and later ones find it loaded", async () => {
  const host = startHost({ cacheFolder: newFolder() });
  const answers = await Promise.all([host.ask("a"), host.ask("A"), host.ask("a")]);
  expect(answers).toEqual(Array(3).fill({ text: greedyText, phases: ["compiling", "loading"] }));
  expect(await host.ask("a")).toEqual({ text: greedyText, phases: [] });
  expect(host.pidsOf("a")).toHaveLength(1);
});

test("a model tokenizes, and refuses a job of another kind by saying what it does", async () => {
  const host = startHost();
  const [{ text, tokens }] = texts;
  const events = await host.eventsOf({
    kind: "tokenizer",
    model: "a",
    prompt: { kind: "text", text },
    addSpecialTokens: true,
  });
  expect(events.slice(-3)).toMatchObject([
    { type: "accepted", promptTokens: tokens.length },
    { type: "artifact", value: { kind: "tokens", tokens, text } },
    { type: "finish" },
  ]);

  await expect(
    host.eventsOf({ kind: "embedding", model: "a", inputs: [{ kind: "text", text }] }),
  ).rejects.toMatchObject({
    status: 400,
    message: expect.stringMatching(/^a cannot make embeddings\. It can generate text/),
  });
});

test("a T5 runs on the CPU beside a GPU", async () => {
  const host = startHost({ device: "cuda", precision: "fp16", memoryBytes: 1e6 });
  await host.eventsOf({ ...tokenJob([5, 6], 1), model: "t5" });
  expect(host.logged("this kind of model runs on the CPU, not on cuda")).toHaveLength(1);
});

test("an embedding model's 2,048 inputs take one queue slot", async () => {
  const host = startHost({ maxQueue: 2 });
  const jobs = [["a"], Array(2048).fill("b")].map((inputs) => embeddingJob(inputs, { model: "bert" }));
  const [, events] = await Promise.all(jobs.map(host.eventsOf));
  expect(events.filter(({ type }) => type === "artifact")).toHaveLength(2048);
  await expect(host.ask("bert")).rejects.toThrow(/^bert cannot generate text\. It can make embeddings and tokenize/);
});

test("a job's own precision has a process of its own, unless the device cannot run it", async () => {
  const host = startHost({ precision: "q4" });
  expect((await host.ask("a")).text).not.toBe(greedyText);
  expect((await host.ask("a", { precision: "fp32" })).text).toBe(greedyText);
  await host.ask("a", { precision: "q4" });
  expect(host.logged("loading model")).toMatchObject([{ precision: "q4" }, { precision: "fp32" }]);
  await expect(host.ask("a", { precision: "fp16" })).rejects.toThrow(/"fp16", which cpu cannot run\. Use fp32/);
});

test("an idle model is unloaded, and reloads from its compiled graph", async () => {
  const host = startHost({ idleSeconds: 0.05 });
  await host.ask("a");
  await until(() => host.logged("unloaded model")[0]);
  expect(isRunning(host.pidsOf("a")[0])).toBe(false);
  expect(await host.ask("a")).toEqual({ text: greedyText, phases: ["loading"] });
});

let compiledCache;

/** A copy of a cache that holds the graph of model a. */
async function copyOfCompiledCache() {
  if (!compiledCache) {
    compiledCache = newFolder();
    await startHost({ cacheFolder: compiledCache }).ask("a");
  }
  const copy = newFolder();
  cpSync(compiledCache, copy, { recursive: true });
  return copy;
}

test.each(["graph.onnx", "weights.bin"])("a cached %s that was truncated is compiled again", async (file) => {
  const cacheFolder = await copyOfCompiledCache();
  const path = join(cacheFolder, "graphs", readdirSync(join(cacheFolder, "graphs"))[0], file);
  truncateSync(path, Math.floor(statSync(path).size / 2));
  expect(await startHost({ cacheFolder }).ask("a")).toEqual({ text: greedyText, phases: ["loading", "compiling"] });
});

test("a killed process fails only its own requests, and the next request reloads it", async () => {
  const host = startHost();
  const [killed, survivor] = [await host.startLongJob("a"), await host.startLongJob("b")];
  process.kill(host.pidsOf("a")[0], "SIGKILL");
  await expect(Readable.from(killed).toArray()).rejects.toMatchObject({
    code: "model_crashed",
    status: 503,
  });

  expect((await host.ask("a")).text).toBe(greedyText);
  expect((await survivor.next()).value.type).toBe("delta");
  expect((await host.ask("b")).text).toBe(greedyText);
  expect([host.pidsOf("a").length, host.pidsOf("b").length]).toEqual([2, 1]);
});

test("a request that arrives as an idle process dies is retried in a new process", async () => {
  const host = startHost();
  await host.ask("a");
  const [pid] = host.pidsOf("a");
  process.kill(pid, "SIGSTOP");
  const run = vi.spyOn(ModelProcess.prototype, "run");
  onTestFinished(() => run.mockRestore());
  const answer = host.ask("a");
  await until(() => run.mock.calls.length > 0);
  process.kill(pid, "SIGKILL");
  expect(await answer).toEqual({ text: greedyText, phases: ["loading"] });
});

test("under memory pressure the least recently used idle model is evicted, and a busy one never is", async () => {
  const host = startHost({ memoryBytes: 700e6 });
  for (const model of ["a", "b", "a", "c"]) await host.ask(model);
  expect(host.logged("unloaded model")).toMatchObject([{ model: "b", reason: "memory" }]);

  const [first] = [await host.startLongJob("a"), await host.startLongJob("c")];
  await expect(host.ask("b")).rejects.toMatchObject({ code: "out_of_memory", status: 503 });
  await first.return();
  expect((await host.ask("b")).text).toBe(greedyText);
});

test("a model that could never fit says what it needs", async () => {
  await expect(startHost({ memoryBytes: 100e6 }).ask("a")).rejects.toThrow(/needs 3\d\d MB of the 100 MB/);
});

test("a full queue refuses jobs, and a cancelled job frees its slot and stops running", async () => {
  const host = startHost({ maxQueue: 1 });
  const largeJob = await host.startLongJob("a", 32);
  await expect(host.ask("a")).rejects.toMatchObject({ code: "queue_full", status: 429 });
  await largeJob.return();
  expect((await host.ask("a")).text).toBe(greedyText);
});

test("requests with many choices leave room for others, and are themselves refused past a bound", async () => {
  const host = startHost({ maxQueue: 16 });
  const largeJobs = [await host.startLongJob("a", 128), await host.startLongJob("a", 128)];
  for (const model of ["a", "b"]) expect((await host.ask(model)).text).toBe(greedyText);
  await expect(host.ask("a", { choicesPerPrompt: 4 })).rejects.toMatchObject({ code: "queue_full" });
  for (const largeJob of largeJobs) await largeJob.return();
});

test("a job that names no model gets the operator's first of its kind, else the stock one", async () => {
  const modelOf = async (host, job) => (await host.eventsOf(job)).find(({ type }) => type === "accepted").model;
  const both = startHost({ defaultModels: ["bert", "b", "a"] });
  expect([await modelOf(both, tokenJob([1], 1)), await modelOf(both, embeddingJob(["a"]))]).toEqual(["b", "bert"]);

  const [chat, embedder] = [["a"], ["bert"]].map((defaultModels) => startHost({ defaultModels }));
  await expect(chat.eventsOf(embeddingJob(["a"]))).rejects.toThrow(`Not here: ${STOCK_MODELS.embedding}`);
  await expect(chat.eventsOf({ kind: "image" })).rejects.toThrow(`Not here: ${STOCK_MODELS.image}`);
  await expect(chat.eventsOf({ kind: "speech", format: "wav" })).rejects.toThrow(`Not here: ${STOCK_MODELS.speech}`);
  await expect(embedder.eventsOf(tokenJob([1], 1))).rejects.toThrow(/names no model/);
});

test("the context length is capped by the KV cache, and the error names the setting", async () => {
  await expect(startHost({ kvCacheTokens: 128 }).ask("a")).rejects.toThrow(
    /170 tokens.*128 tokens.*PILOTLIGHT_KV_CACHE_TOKENS/,
  );
});

test("jobs that wait while a default model is fetched count against the queue", async () => {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  const source = { open: () => new Promise(() => open()) };
  const host = startHost({ source, defaultModels: ["acme/slow"], maxQueue: 1 });
  void host.eventsOf(tokenJob([1], 1));
  await opened;
  await expect(host.eventsOf(tokenJob([1], 1))).rejects.toMatchObject({ code: "queue_full" });
});

test("a model that is placed at q4 runs at it, and the log, its status and ps say so", async () => {
  const machine = new LocalMachine({ device: "cpu", precision: "q8", memoryBytes: 8e9 });
  const place = machine.place.bind(machine);
  machine.place = async (model) => {
    const plan = await place(model);
    return { ...plan, placement: { ...plan.placement, fallbackPrecision: "q4" } };
  };
  const { eventsOf, logged, loaded } = startHost({ machine, precision: "q8" });
  const events = await eventsOf(tokenJob(prompt, 1, { model: "a" }));
  expect(events).toContainEqual({ type: "status", model: "a", phase: "loading", note: Q4_NOTE });
  expect(events.find(({ type }) => type === "accepted").fingerprint).toContain("-q4-");
  expect(logged(Q4_NOTE)).toMatchObject([{ model: "a" }]);
  expect(loaded()).toMatchObject([{ precision: "q4" }]);
});

test("a process outlives the refusal of more memory, but not that of its first", async () => {
  const child = Object.assign(new EventEmitter(), { kill() {}, send: (command) => child.emit("command", command) });
  const hooks = { request: () => Promise.reject(new Error("No room.")) };
  const process = new ModelProcess({ id: "a" }, {}, hooks, new Promise(() => {}), child);
  child.emit("message", [{ type: "request", request: { kind: "resize" } }]);
  expect(await once(child, "command")).toMatchObject([{ type: "refused" }]);
  expect(process.alive).toBe(true);
  child.emit("message", [{ type: "request", request: { kind: "memory" } }]);
  await expect(process.ready).rejects.toThrow("No room.");
});
