// The routes that do not stream text. Each scenario throws if a reply is wrong, and has one client, which repeats it.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { createBatch, idsUpTo, requestLine, resultsOf } from "../support/data/batches.js";
import { warble, wavOf } from "../support/models/tiny-whisper.js";
import { until } from "../support/servers/server.js";
import { MODELS } from "./models.js";
import { markerRequest, pick } from "./requests.js";

const TEXTS = ["the pilot light", "burns low while a small flame waits", "for someone to ask it a question"];
/** A batch changes an encoder's rounding at 8 bits. */
const TOLERANCE = 0.02;

function assertClose(values, expected) {
  assert.equal(values.length, expected.length);
  const error = Math.max(...values.map((value, index) => Math.abs(value - expected[index])));
  assert.ok(error < TOLERANCE, `It is ${error} from the reply that it got alone.`);
}

/** Asks once, alone, and gives a scenario that asks again and compares. */
async function repeated(ask, assertSame = assert.deepEqual) {
  const expected = await ask();
  return async () => assertSame(await ask(), expected);
}

/** `client` has an administrator's key, and `download` counts the Hub's open transfers. */
export async function prepareScenarios({ client, url }, download) {
  const get = (path, query) => client.get(url + path, { query });
  const post = (path, body, options) => client.post(url + path, { body, ...options });
  const recording = new File([wavOf(warble(1))], "warble.wav");

  async function embed() {
    const { data } = await client.embeddings.create({ model: MODELS.embedder, input: TEXTS });
    return data.flatMap(({ embedding }) => embedding);
  }

  async function rerank() {
    const { results } = await post("/v1/rerank", { model: MODELS.reranker, query: "a flame", documents: TEXTS });
    return results.toSorted((a, b) => a.index - b.index).map((result) => result.relevance_score);
  }

  async function transcribe() {
    const request = { model: MODELS.transcriber, file: recording, language: "en", temperature: 0 };
    return (await client.audio.transcriptions.create(request)).text;
  }

  async function runBatch() {
    const markers = idsUpTo(8).map(() => randomUUID());
    const lines = markers.map((marker) => requestLine(marker, markerRequest(MODELS.withDraft, marker)));
    const batch = await resultsOf(client, await createBatch(client, lines.join("\n")));
    const answers = batch.output.map(({ response }) => JSON.parse(response.body.choices[0].message.content));
    assert.deepEqual(answers, markers, JSON.stringify(batch.failures));
    for (const id of [batch.input_file_id, batch.output_file_id]) await client.files.delete(id);
  }

  async function useNewKey() {
    const name = "visitor";
    const tokensUsed = async () => (await get("/usage")).data.find(({ key }) => key === name)?.outputTokens ?? 0;
    const before = await tokensUsed();
    const { key } = await post("/keys", { name, models: [MODELS.withDraft], concurrency: 1 });
    const headers = { authorization: `Bearer ${key}` };
    const ask = () => client.completions.create({ model: MODELS.withDraft, prompt: pick(TEXTS) }, { headers });
    const { usage } = await ask().finally(() => client.delete(`${url}/keys/${name}`));
    assert.equal(await tokensUsed(), before + usage.completion_tokens);
    await assert.rejects(ask, { status: 401 });
  }

  async function warmAndStop() {
    const model = MODELS.stopped;
    const isLoaded = async () => (await get("/ps")).data.some((loaded) => loaded.model === model);
    await post("/warm", { model });
    assert.equal(await isLoaded(), true);
    await post("/stop", { model });
    assert.equal(await isLoaded(), false);
  }

  async function check() {
    const [model, engine] = pick([
      [MODELS.neverDownloaded, "builtin"],
      [MODELS.llamaCpp, "llama.cpp"],
      [MODELS.vllm, "vllm"],
    ]);
    assert.equal((await get("/check", { model })).here.engine, engine);
  }

  async function cancelDownload() {
    const model = MODELS.neverDownloaded;
    const isListed = async () => (await get("/downloads")).data.some((listed) => listed.model === model);
    await post("/downloads", { model });
    await until(() => download.connections() > 0);
    assert.equal(await isListed(), true);
    await post("/downloads/cancel", { model });
    await until(async () => download.connections() === 0 && !(await isListed()));
  }

  async function askVllm() {
    const { choices } = await client.completions.create({ model: MODELS.vllm, prompt: pick(TEXTS) });
    assert.equal(choices[0].text, "vllm answers");
  }

  return {
    embeddings: await repeated(embed, assertClose),
    rerank: await repeated(rerank, assertClose),
    transcription: await repeated(transcribe),
    "files and batches": runBatch,
    "a new key, its usage and its revocation": useNewKey,
    "warm, ps and stop": warmAndStop,
    check,
    "a download that is cancelled": cancelDownload,
    "a mock of vLLM": askVllm,
  };
}
