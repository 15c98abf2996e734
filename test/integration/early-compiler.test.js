import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { ModelHost } from "../../layers/backends/host/model-host.ts";
import { downloadCancelled } from "../../layers/core/progress.ts";
import { readRecord } from "../support/data/records.js";
import { tokenJob } from "../support/engine/engine.js";
import { writeSafetensors } from "../support/models/safetensors.js";
import { randomTensor, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub, startFile } from "../support/servers/fake-hub.js";
import { runCli, startServer, until } from "../support/servers/server.js";
import { openTestStore } from "../support/servers/store.js";

const newFolder = scratchFolders();
const NAME = "llama-tied-sharded-bf16";
const { prompt, greedyText } = readRecord(`tiny-${NAME}`);
const model = writeTinyModel(NAME, newFolder());
/** Each of the three shards has more parts than there are connections. */
const sizes = { smallBytes: 1000, partBytes: 2048, verifyBytes: 1e9 };

/** A host with an empty store, and a Hub that holds back all but the first part of each shard until `release`. */
async function startHost(options) {
  const hub = await startFakeHub();
  hub.push("org/tiny", model);
  hub.push("org/other", writeTinyModel(NAME, newFolder(), { "generation_config.json": {} }));
  const cacheFolder = newFolder();
  const { catalog, puller } = await openTestStore(newFolder(), { url: hub.url }, { sizes, cache: cacheFolder });
  const messages = [];
  const compilerPids = [];
  function write(line) {
    const { msg, modelPid } = JSON.parse(line);
    messages.push(msg);
    if (msg === "started early compiler") compilerPids.push(modelPid);
  }
  const log = pino({}, { write });
  const target = { device: "cpu", precision: "fp32", threads: 1, memoryBytes: 8e9 };
  const host = new ModelHost({ source: catalog, log, cacheFolder, idleSeconds: 0, maxQueue: 8, ...target, ...options });
  onTestFinished(() => host.close().then(hub.close));

  let release;
  const released = new Promise((resolve) => (release = resolve));
  hub.intercept = (asked, response) => {
    if (!asked.file?.endsWith(".safetensors") || asked.start === 0) return false;
    released.then((change = (body) => body) => response.end(change(startFile(asked, response))));
    return true;
  };
  const cached = (name) =>
    existsSync(join(cacheFolder, name)) ? readdirSync(join(cacheFolder, name), { recursive: true }) : [];
  async function ask(model = "org/tiny", signal = new AbortController().signal) {
    const events = [];
    for await (const event of host.run(tokenJob(prompt, 64, { model }), signal)) {
      events.push(event);
    }
    const phases = events.flatMap(({ phase }) => phase ?? []).filter((phase, at, all) => phase !== all[at - 1]);
    return { text: events.map(({ text }) => text).join(""), phases };
  }
  const compiling = () => until(() => cached("drafts").some((path) => path.endsWith("weights.bin")));
  const downloading = (count) => until(() => puller.downloads.list().length === count);
  return { host, hub, messages, compilerPids, downloading, release, cached, ask, compiling };
}

test("a graph is compiled once while two requests share its download, and published only after that", async () => {
  const { hub, messages, release, cached, ask, compiling } = await startHost();
  const answers = Promise.all([ask(), ask()]);
  await compiling();
  expect(cached("graphs")).toEqual([]);
  release();
  expect(await answers).toEqual(Array(2).fill({ text: greedyText, phases: ["mirroring", "compiling", "loading"] }));
  expect(messages.filter((message) => message.includes("during download"))).toEqual(["compiled during download"]);
  const ranges = hub
    .transfers()
    .flatMap(({ file, start }) => (file.endsWith(".safetensors") ? `${file} ${start}` : []));
  expect(new Set(ranges).size).toBe(ranges.length);
  expect(cached("drafts")).toEqual([]);
});

test("a download that fails its hash leaves no graph, and no draft of one", async () => {
  const { messages, release, cached, ask, compiling } = await startHost();
  const answer = ask();
  await compiling();
  release((body) => Buffer.alloc(body.length));
  await expect(answer).rejects.toMatchObject({ code: "bad_download" });
  await until(() => messages.includes("not compiled during download"));
  expect([cached("graphs"), cached("drafts")]).toEqual([[], []]);
});

test("a host that closes during a download leaves no graph, and no draft of one", async () => {
  const { host, release, cached, ask, compiling } = await startHost();
  const answer = ask();
  await compiling();
  await host.close();
  release();
  await expect(answer).rejects.toMatchObject({ code: "shutting_down" });
  expect([cached("graphs"), cached("drafts")]).toEqual([[], []]);
});

test("a model that turns out too large is refused without being compiled", async () => {
  const { messages, release, cached, ask } = await startHost({ memoryBytes: 1e6 });
  release();
  await expect(ask()).rejects.toMatchObject({ code: "model_too_large" });
  expect([messages, cached("graphs")]).toEqual([[], []]);
});

test("one graph is compiled early at a time, and another model is compiled after its download", async () => {
  const { compilerPids, release, ask, compiling, downloading } = await startHost();
  const answers = Promise.all([ask(), ask("org/other")]);
  await Promise.all([compiling(), downloading(2)]);
  release();
  expect(await answers).toMatchObject([{ text: greedyText }, { text: greedyText }]);
  expect(compilerPids).toHaveLength(1);
});

test("no compiler is started if the budget has no room for it", async () => {
  const { compilerPids, release, ask } = await startHost({ memoryBytes: 500e6 });
  release();
  expect([(await ask()).text, compilerPids]).toEqual([greedyText, []]);
});

test("cancelling a download ends its compiler, and leaves no graph and no draft of one", async () => {
  const { messages, compilerPids, cached, ask, compiling } = await startHost();
  const client = new AbortController();
  const answer = ask("org/tiny", client.signal).catch(() => {});
  await compiling();
  client.abort(downloadCancelled("org/tiny"));
  await Promise.all([answer, until(() => messages.includes("not compiled during download"))]);
  expect(() => process.kill(compilerPids[0], 0)).toThrow("ESRCH");
  expect([cached("graphs"), cached("drafts")]).toEqual([[], []]);
});

test("a server that is killed while it compiles leaves no process, and the next one answers as PyTorch does", async () => {
  // With a server's own size of a part, it takes this much padding for a download to be worth compiling early.
  const padding = { name: "padding", shape: [34e6], values: new Float32Array(34e6) };
  const tensors = Object.entries(readRecord("tiny-tensors").llama).map(([name, shape]) =>
    randomTensor(name, shape, {}),
  );
  const folder = writeTinyModel("llama", newFolder());
  writeSafetensors(join(folder, "model.safetensors"), [...tensors, padding]);
  const hub = await startFakeHub();
  onTestFinished(() => hub.close());
  hub.push("org/padded", folder);
  hub.intercept = ({ file, start }) => file === "model.safetensors" && start > 20e6;

  const home = newFolder();
  const env = { HF_ENDPOINT: hub.url, PILOTLIGHT_DEVICE: "cpu", PILOTLIGHT_PRECISION: "fp32" };
  const expected = readRecord("tiny-llama");
  const request = { model: "org/padded", prompt: expected.prompt, max_tokens: 64, temperature: 0, ignore_eos: true };
  const killed = await startServer({ home, env });
  onTestFinished(() => killed.stop("SIGKILL"));
  killed.client.completions.create(request).catch(() => {});
  const drafts = join(home, "cache", "drafts");
  await until(() => killed.logs("started early compiler").length > 0);
  await until(() => readdirSync(drafts, { recursive: true }).some((path) => path.endsWith("weights.bin")));
  // The compiler shares the server's standard error, so this waits for the end of both.
  await killed.stop("SIGKILL");
  expect(existsSync(join(home, "cache", "graphs"))).toBe(false);

  hub.intercept = () => false;
  const next = await startServer({ home, env });
  onTestFinished(() => next.stop());
  expect((await next.client.completions.create(request)).choices[0].text).toBe(expected.greedyText);
  expect((await runCli(["verify"], { home, env })).code).toBe(0);
});
