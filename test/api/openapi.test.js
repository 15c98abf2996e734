import { Ajv2020 } from "ajv/dist/2020.js";
import { expect, test } from "vitest";
import { batchFolder } from "../../functions/shared/batch-folder.ts";
import { FolderResponseStore } from "../../layers/background/folder-response-store.ts";
import { FolderVideoStore } from "../../layers/background/folder-video-store.ts";
import { holdOf } from "../../layers/core/usage.ts";
import { eventsOf, linesOf } from "../support/contracts/dialects.js";
import { scratchFolders } from "../support/scratch.js";
import { answerAnyJob, ENDLESS, scriptedApp } from "../support/servers/scripted-app.js";
import { until } from "../support/servers/server.js";
import { addKey, teamIn } from "../support/servers/team.js";

async function checkModel(id) {
  const sizes = { downloadBytes: 1, stored: false, memoryBytes: {} };
  return { id, kind: "text", engines: [], refusals: { vllm: "No." }, here: { engines: [] }, ...sizes };
}

const management = {
  pull: async (model, emit) =>
    emit({ type: "status", model, phase: "mirroring", progress: { doneBytes: 1, totalBytes: 2 } }),
  downloads: async () => [{ model: "acme/tiny", doneBytes: 1, totalBytes: 2, waiting: 0 }],
  cancelDownload: async () => {},
  workers: async () => ({ pools: [], budget: { usedHours: 0, limitHours: 100, renewsOn: "2026-02-01" } }),
  loaded: async () => [{ id: "acme/tiny" }],
  ps: async () => [],
  warm: async (model, seconds) => holdOf(model, seconds),
  stop: async (model) => [model],
};

const newFolder = scratchFolders();
const { app } = scriptedApp();
const document = await (await app.request("/openapi.json")).json();
const operations = Object.entries(document.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method })),
);

const ajv = new Ajv2020({ allowUnionTypes: true, keywords: ["x-support"] });
const problemsOf = ({ schema }, value) => (ajv.validate(schema, value) ? [] : ajv.errors);

test("the document has every route but the Hub's, the playground's and its own", () => {
  const served = app.routes
    .filter(({ method, path }) => method !== "ALL" && !/^\/(hub|docs|openapi|playground|$)/.test(path))
    .map(({ method, path }) => `${method.toLowerCase()} ${path.replace(/:(\w+)({.+})?/, "{$1}")}`);
  expect(operations.map(({ method, path }) => `${method} ${path}`).sort()).toEqual(served.sort());
});

/** In an example, as for curl, `@` names a file. */
function formOf(content) {
  if (!content) return undefined;
  const form = new FormData();
  for (const [name, value] of Object.entries(content.example)) {
    form.set(name, value.startsWith("@") ? new File(["{}"], value.slice(1)) : value);
  }
  return form;
}

const STREAMED = {
  "/generate": { stream: true, task_type: "text-generation" },
  "/v1/audio/speech": { stream_format: "sse" },
};

test.each(operations)(
  "the example of $method $path is served, and the replies fit their schemas",
  async (operation) => {
    const { path, method, requestBody, responses } = operation;
    const stores = {
      videoStore: new FolderVideoStore(newFolder()),
      responseStore: new FolderResponseStore(newFolder()),
      batches: { storage: batchFolder(newFolder()), maxQueue: 2 },
    };
    const team = path.startsWith("/keys") && { ...teamIn(newFolder()), apiKeys: ["admin"] };
    const { app, post, client } = scriptedApp({ script: answerAnyJob, ...stores, ...team, checkModel, management });
    let address = path.replace("{id}", "acme/tiny").replace("{engine}", "codegen");
    if (team) {
      await addKey(team.keys, "leaver");
      address = `/key/admin${path.replace("{key_name}", "leaver")}`;
    }
    if (path === "/check") address += "?model=acme/tiny";
    if (path.includes("{video_id}")) {
      const { id } = await client.videos.create({ prompt: "A cat" });
      await until(async () => (await client.videos.retrieve(id)).completed_at);
      address = path.replace("{video_id}", id);
    }
    if (path.includes("{response_id}")) {
      address = path.replace("{response_id}", (await client.responses.create({ input: "Hello" })).id);
    }
    if (path === "/v1/responses/{response_id}/cancel") {
      const events = await client.responses.create({ input: "Hello", seed: ENDLESS, stream: true });
      const { value } = await events[Symbol.asyncIterator]().next();
      address = path.replace("{response_id}", value.response.id);
    }
    let { "application/json": body, "multipart/form-data": form } = requestBody?.content ?? {};
    if (/{file_id}|batches/.test(path)) {
      const { id } = await client.files.create({ file: new File(["{}"], "requests.jsonl"), purpose: "batch" });
      const batch = await client.batches.create({ input_file_id: id, endpoint: "/v1/embeddings" });
      address = path.replace("{file_id}", id).replace("{batch_id}", batch.id);
      body &&= { ...body, example: { ...body.example, input_file_id: id } };
    }
    if (path.includes("{upload_id}")) {
      const { id } = await client.uploads.create({ filename: "a", bytes: 2, purpose: "batch" });
      const part = await client.uploads.parts.create(id, { data: new File(["{}"], "part") });
      address = path.replace("{upload_id}", id);
      body &&= { ...body, example: { part_ids: [part.id] } };
    }
    const {
      "application/json": whole,
      "text/event-stream": event,
      "application/x-ndjson": line,
    } = responses[200].content;

    const response = await (body ? post(address, body.example) : app.request(address, { method, body: formOf(form) }));
    expect(responses[200].content).toHaveProperty([response.headers.get("content-type")]);
    if (whole) expect(problemsOf(whole, await response.json())).toEqual([]);
    if (!body) return;

    const bad = { ...body.example, model: 1, model_name: 1, endpoint: 1, purpose: 1, part_ids: 1, name: 1 };
    expect([problemsOf(body, body.example).length, problemsOf(body, bad).length > 0]).toEqual([0, true]);
    expect(problemsOf(responses.default.content["application/json"], await (await post(address, bad)).json())).toEqual(
      [],
    );
    if (!event && !line) return;

    const streamed = { ...body.example, ...(STREAMED[path] ?? { stream: true }) };
    const chunks = (await (event ? eventsOf : linesOf)(await post(address, streamed))).filter(
      (chunk) => chunk !== "[DONE]",
    );
    expect(chunks).not.toEqual([]);
    expect(chunks.flatMap((chunk) => problemsOf(event ?? line, chunk))).toEqual([]);
  },
);

test("the page shows every route and its fields, and loads nothing", async () => {
  const response = await app.request("/docs");
  const page = await response.text();
  for (const { path } of operations) expect(page).toContain(`</span>${path}</h2>`);
  expect(page).toMatch(/<code>num_beams<\/code>.*integer.*1 to 16, default 1/s);
  expect(page).not.toMatch(/<script|<link|src=|url\(|undefined|\[object/);
  expect(response.headers.get("content-security-policy")).toMatch(/^default-src 'none'/);
});
