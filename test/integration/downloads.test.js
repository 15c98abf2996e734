// Which endings of a request stop its model's download: through the app, down to the Hub's connection.

import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { batchFolder } from "../../functions/shared/batch-folder.ts";
import { FolderVideoStore } from "../../layers/background/folder-video-store.ts";
import { parseHubName } from "../../layers/core/model-name.ts";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { answerAnyJob, scriptedApp } from "../support/servers/scripted-app.js";
import { until } from "../support/servers/server.js";
import { PADDING, slowDownloads } from "../support/servers/slow-download.js";
import { expectStored, openTestStore } from "../support/servers/store.js";

const MODEL = "acme/large";
const FILES = { "config.json": "{}", "model.safetensors": PADDING };

const newFolder = scratchFolders();
let hub;
beforeAll(async () => {
  hub = await startFakeHub();
  hub.push(MODEL, FILES);
});
afterAll(() => hub.close());

async function server() {
  const slow = slowDownloads(hub);
  const { store, source, puller } = await openTestStore(newFolder(), { url: hub.url });
  const fill = (onStatus, signal) => source.fill(parseHubName(MODEL), undefined, onStatus, signal);
  const script = (emit, signal, job) => fill(emit, signal).then(() => answerAnyJob(emit, signal, job));
  const stores = {
    videoStore: new FolderVideoStore(newFolder()),
    batches: { storage: batchFolder(newFolder()), maxQueue: 2 },
  };
  const app = scriptedApp({
    script,
    ...stores,
    timeouts: { streamHeadersMs: 0, coldStartMs: 60_000, keepAliveMs: 60_000 },
  });
  const { downloads } = puller;
  const ask = (id, signal) => app.chat({ model: MODEL }, { headers: id ? { "x-client-request-id": id } : {}, signal });
  return {
    ...{ ...app, slow, store, downloads, ask, fill },
    cancel: (id) => app.post(`/requests/${id}/cancel`),
    waiting: (count) => until(() => downloads.list()[0]?.waiting === count && slow.connections() > 0),
    async expectStopped() {
      await until(() => slow.connections() === 0);
      expect([downloads.list(), await store.list()]).toEqual([[], []]);
    },
    async expectFinished() {
      slow.finish();
      await until(() => store.find(parseHubName(MODEL)));
      await expectStored(store, MODEL, FILES);
    },
  };
}

test("a download stops when the last request for it is cancelled, and a later request has it whole", async () => {
  const { ask, cancel, waiting, expectStopped, expectFinished } = await server();
  const replies = [ask("a"), ask("b")];
  await waiting(2);
  await cancel("a");
  expect((await replies[0]).status).toBe(499);
  await waiting(1);
  await cancel("b");
  await expectStopped();

  const later = ask();
  await expectFinished();
  expect((await later).status).toBe(200);
});

test("a client that hangs up just before its cancellation arrives stops the download too", async () => {
  const { ask, cancel, waiting, expectStopped } = await server();
  const client = new AbortController();
  void ask("a", client.signal);
  await waiting(1);
  client.abort();
  await cancel("a");
  await expectStopped();
});

test("a download goes on for a client that only hung up, whoever else cancels", async () => {
  const { ask, cancel, waiting, expectFinished } = await server();
  const client = new AbortController();
  void [ask(undefined, client.signal), ask("b")];
  await waiting(2);
  client.abort();
  await cancel("b");
  await waiting(0);
  await expectFinished();
});

test("the operator's cancellation spares a download that a request waits for, and stops one that was left", async () => {
  const { ask, downloads, waiting, expectStopped } = await server();
  const client = new AbortController();
  void ask(undefined, client.signal);
  await waiting(1);
  downloads.cancel(MODEL);
  expect(downloads.list()).toMatchObject([{ model: MODEL, waiting: 1, totalBytes: PADDING.length + 2 }]);
  client.abort();
  await waiting(0);
  downloads.cancel(MODEL.toUpperCase());
  await expectStopped();
});

test("cancelling a batch stops the download that its lines wait for", async () => {
  const { client, runner, waiting, expectStopped } = await server();
  runner.start();
  onTestFinished(() => runner.stop());
  const line = { custom_id: "a", method: "POST", url: "/v1/completions", body: { model: MODEL, prompt: "a" } };
  const file = await client.files.create({ file: new File([JSON.stringify(line)], "a.jsonl"), purpose: "batch" });
  const { id } = await client.batches.create({ input_file_id: file.id, endpoint: line.url });
  await waiting(1);
  await client.batches.cancel(id);
  await expectStopped();
});

test("deleting a video stops the download that it waits for", async () => {
  const { client, waiting, expectStopped } = await server();
  const { id } = await client.videos.create({ model: MODEL, prompt: "A cat" });
  await waiting(1);
  await client.videos.delete(id);
  await expectStopped();
});

test("a failed download is listed with its reason, until it is dismissed", async () => {
  const { fill, downloads } = await server();
  hub.intercept = ({ file, bytes }, response) =>
    file === "model.safetensors" && response.end(Buffer.alloc(bytes.length, 1));
  const { message } = await fill().catch((error) => error);
  expect(downloads.list()).toMatchObject([{ model: MODEL, waiting: 0, error: message }]);
  downloads.cancel(MODEL);
  expect(downloads.list()).toEqual([]);
});
