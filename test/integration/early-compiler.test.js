import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { ModelHost } from "../../layers/backends/host/model-host.ts";
import { readRecord } from "../support/data/records.js";
import { tokenJob } from "../support/engine/engine.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub, startFile } from "../support/servers/fake-hub.js";
import { until } from "../support/servers/server.js";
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
  const cacheFolder = newFolder();
  const { catalog } = await openTestStore(newFolder(), { url: hub.url }, { sizes, cache: cacheFolder });
  const messages = [];
  const log = pino({}, { write: (line) => messages.push(JSON.parse(line).msg) });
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
  async function ask() {
    const events = [];
    for await (const event of host.run(tokenJob(prompt, 64, { model: "org/tiny" }), new AbortController().signal)) {
      events.push(event);
    }
    const phases = events.flatMap(({ phase }) => phase ?? []).filter((phase, at, all) => phase !== all[at - 1]);
    return { text: events.map(({ text }) => text).join(""), phases };
  }
  const compiling = () => until(() => cached("drafts").some((path) => path.endsWith("weights.bin")));
  return { host, hub, messages, release, cached, ask, compiling };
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
