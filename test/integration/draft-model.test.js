// A draft model from its setting to its answers, with tiny checkpoints on a stand-in for the Hub.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { CHATS } from "../support/data/pictures.js";
import { readRecord } from "../support/data/records.js";
import { generate, tokenJob } from "../support/engine/engine.js";
import { filesUnder, startMachine } from "../support/engine/machine.js";
import { openVisionModel } from "../support/engine/vision.js";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { byteLevel, sentencePiece } from "../support/models/tiny-tokenizers.js";
import { writeTinyVisionModel } from "../support/models/tiny-vision.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { scrape } from "../support/servers/metrics.js";
import { runCli, startServer, until } from "../support/servers/server.js";
import { PADDING, slowDownloads } from "../support/servers/slow-download.js";

const newFolder = scratchFolders();
const { prompt, greedyText } = readRecord("tiny-llama");

let hub;
let env;
beforeAll(async () => {
  hub = await startFakeHub();
  for (const name of ["Big", "A", "B", "C", "D", "E"]) hub.push(`Acme/${name}`, writeTinyModel("llama", newFolder()));
  hub.push("Acme/Small", writeTinyModel("llama", newFolder(), { "generation_config.json": {} }));
  hub.push("Else/Small", writeTinyModel("llama", newFolder()));
  hub.push("Acme/Foreign", writeTinyModel("llama", newFolder(), sentencePiece()));
  hub.push("Acme/Hybrid", writeTinyModel("lfm2", newFolder()));
  hub.push("Acme/T5", writeTinyEncoder("t5", newFolder()));
  env = { HF_ENDPOINT: hub.url, PILOTLIGHT_DEVICE: "cpu", PILOTLIGHT_PRECISION: "fp32" };
});
afterAll(() => hub.close());

async function serve(args, more) {
  const server = await startServer({ home: newFolder(), args, env: { ...env, ...more } });
  onTestFinished(() => server.stop());
  const ask = (model) =>
    server.client.completions.create({ model, prompt, max_tokens: 64, temperature: 0, ignore_eos: true });
  return { ...server, ask };
}

test("the draft model is fetched with its target, takes memory in its process, and leaves PyTorch's answer", async () => {
  const { ask, logs, url } = await serve(["--model", "acme/big", "--draft-model", "acme/small"]);
  expect((await ask("Acme/Big")).choices[0].text).toBe(greedyText);
  await until(async () => (await scrape(url))("accepted_draft_tokens_total") > 0, 5);

  await ask("Acme/Small");
  const [both, alone] = logs("loading model");
  expect([both.draft, alone.draft]).toEqual(["Acme/Small", undefined]);
  expect(both).toMatchObject({ weightsBytes: 2 * alone.weightsBytes, kvCacheBytes: 2 * alone.kvCacheBytes });
});

test("a draft model that cannot be used is refused with the reason", async () => {
  const refusals = [
    ["Acme/A", "Acme/Foreign", 400, /Acme\/Foreign cannot draft for Acme\/A: their tokenizers differ/],
    ["Acme/B", "Else/Small", 403, /Acme\/B has the draft model Else\/Small\. .* PILOTLIGHT_ALLOWED_MODELS/],
    ["Acme/C", "Acme/Missing", 404, /Acme\/C has the draft model Acme\/Missing\./],
    ["Acme/D", "Acme/Hybrid", 400, /Acme\/Hybrid cannot draft for Acme\/D: it is a hybrid/],
    ["Acme/E", "acme/e", 400, /they are the same model/],
    ["Acme/Hybrid", "Acme/Small", 400, /Acme\/Hybrid cannot have a draft model: it is a hybrid/],
    ["Acme/T5", "Acme/Small", 400, /Acme\/T5 cannot have a draft model: it is not a decoder alone/],
  ];
  const PILOTLIGHT_DRAFT_MODELS = refusals.map(([model, draft]) => `${model}=${draft}`).join();
  const { ask } = await serve([], { PILOTLIGHT_DRAFT_MODELS, PILOTLIGHT_ALLOWED_MODELS: "acme/*" });
  for (const [model, , status, message] of refusals) {
    await expect(ask(model)).rejects.toMatchObject({ status, message: expect.stringMatching(message) });
  }
});

test("check counts the draft model, holds it to the limit on size, and leaves it out if speculation is off", async () => {
  const folder = writeTinyModel("llama", newFolder());
  const check = (args, more) => runCli(["check", folder, ...args], { home: newFolder(), env: { ...env, ...more } });
  const here = async (more) => JSON.parse((await check(["--json", "--draft-model", "acme/small"], more)).stdout).here;

  const [both, alone] = [await here(), await here({ PILOTLIGHT_SPECULATION: "off" })];
  expect([both.draft, alone.draft]).toMatchObject([{ id: "Acme/Small", stored: false }, undefined]);
  expect(both.draft.memoryBytes).toBeGreaterThan(both.draft.downloadBytes);
  expect(both.memoryBytes).toBe(alone.memoryBytes + both.draft.memoryBytes);
  expect((await here({ PILOTLIGHT_MAX_MODEL_SIZE: "1kB" })).reason).toMatch(/draft model .* PILOTLIGHT_MAX_MODEL_SIZE/);
  const { stdout } = await check([], { PILOTLIGHT_DRAFT_MODELS: `${folder}=acme/small` });
  expect(stdout).toMatch(/^ {2}Draft +Acme\/Small, which is .* of that memory, and .* more to download$/m);
});

test("a bucket keeps the graphs of both, and another machine compiles neither", async () => {
  const home = newFolder();
  const ask = async (cache) => {
    const options = { inBucket: true, cache, draftModels: [["Acme/Big", "Acme/Small"]] };
    const { run, messages } = await startMachine(home, hub.url, options);
    return { ...(await run(tokenJob(prompt, 64, { model: "Acme/Big" }))), messages };
  };
  const { messages } = await ask("first");
  await until(() => messages.filter((message) => message === "stored compiled graph").length === 2, 5);
  const { text, phases } = await ask("second");
  expect(text).toBe(greedyText);
  expect(phases).not.toContain("compiling");
  expect(filesUnder(join(home, "second"), /graph\.onnx$/)).toHaveLength(2);
});

test("a vision model's draft model drafts for text, and not for a chat with a picture", async () => {
  const target = await openFolder("vision", writeTinyVisionModel("idefics3", newFolder()));
  const folder = writeTinyModel("llama", newFolder(), byteLevel());
  const draft = { ...(await openFolder("draft", folder)), revision: "draft" };
  const cacheFolder = newFolder();
  const [drafting, plain] = [
    await openVisionModel({ ...target, draft }, cacheFolder),
    await openVisionModel(target, cacheFolder),
  ];
  const extraDraftTokens = () => drafting.engine.cache.draftTokens - plain.engine.cache.draftTokens;

  const chat = "a wide image";
  for (const model of [drafting, plain]) {
    expect((await model.ask(CHATS[chat])).tokens).toEqual(readRecord("tiny-idefics3")[chat].greedy);
  }
  expect(extraDraftTokens()).toBe(0);
  const [[drafted], [alone]] = [drafting, plain].map(({ engine }) => generate(engine, tokenJob([1, 2, 3], 16)));
  expect(drafted.tokens).toEqual(alone.tokens);
  expect(extraDraftTokens()).toBeGreaterThan(0);
});

test("the download of a draft model, or one for /warm, stops when it is cancelled and outlasts a hang-up", async () => {
  const folder = writeTinyModel("llama", newFolder());
  writeFileSync(join(folder, "model.safetensors"), PADDING);
  hub.push("Acme/Slow", folder);
  const slow = slowDownloads(hub);
  onTestFinished(() => slow.finish());
  const { url } = await serve([], { PILOTLIGHT_DRAFT_MODELS: "Acme/Big=Acme/Slow" });
  const post = (path, body, { id = "other", signal } = {}) => {
    const headers = { "content-type": "application/json", "x-client-request-id": id };
    return fetch(`${url}${path}`, { method: "POST", body: JSON.stringify(body), headers, signal }).catch(() => {});
  };
  const downloads = async () => (await (await fetch(`${url}/downloads`)).json()).data;
  const waiting = (count) =>
    until(async () => (await downloads()).at(-1)?.waiting === count && slow.connections() > 0, 10);

  for (const [id, path, body] of [
    ["draft", "/v1/completions", { model: "Acme/Big", prompt }],
    ["warm", "/warm", { model: "Acme/Slow" }],
  ]) {
    void post(path, body, { id });
    await waiting(1);
    await post(`/requests/${id}/cancel`, {});
    await until(() => slow.connections() === 0, 10);
    expect(await downloads()).toEqual([]);
  }

  const client = new AbortController();
  void post("/warm", { model: "Acme/Slow" }, { signal: client.signal });
  await waiting(1);
  client.abort();
  await waiting(0);
});
