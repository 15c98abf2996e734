// Every route, against every kind of key.

import { beforeAll, expect, test } from "vitest";
import { batchFolder } from "../../functions/shared/batch-folder.ts";
import { ROUTES_BY_TAG } from "../../layers/api/dialects/routes.ts";
import { FolderResponseStore } from "../../layers/background/folder-response-store.ts";
import { FolderVideoStore } from "../../layers/background/folder-video-store.ts";
import { scratchFolders } from "../support/scratch.js";
import { answerAnyJob, ENDLESS, scriptedApp } from "../support/servers/scripted-app.js";
import { until } from "../support/servers/server.js";
import { addKey, bearing, teamIn } from "../support/servers/team.js";

/** `limited` may use no model that is asked for here. `owner` has stored whatever a path names. */
const KEYS = ["none", "wrong", "revoked", "expired", "limited", "other", "admin", "owner"];

const PUBLIC = [200, 200, 200, 200, 200, 200, 200, 200];
const ANY_KEY = [401, 401, 401, 401, 200, 200, 200, 200];
const MODEL = [401, 401, 401, 401, 403, 200, 200, 200];
const LISTED = [401, 401, 401, 401, 404, 200, 200, 200];
const OWNED = [401, 401, 401, 401, 404, 404, 404, 200];
const ADMIN = [401, 401, 401, 401, 403, 403, 200, 403];

const TABLE = {
  "GET /": PUBLIC,
  "GET /playground/main.js": PUBLIC,
  "GET /playground/main.css": PUBLIC,
  "GET /openapi.json": PUBLIC,
  "GET /docs": PUBLIC,
  "GET /health": PUBLIC,

  "GET /playground/models": ANY_KEY,
  "GET /playground/download": ANY_KEY,
  "GET /playground/access": ANY_KEY,
  "GET /v1/models": ANY_KEY,
  "GET /v1/models/:id{.+}": LISTED,
  "GET /api/tags": ANY_KEY,
  "GET /api/ps": ANY_KEY,
  "GET /api/version": ANY_KEY,
  "GET /copilot_internal/v2/token": ANY_KEY,
  "GET /usage": ANY_KEY,
  "GET /metrics": ADMIN,
  "POST /api/pull": ADMIN,
  "GET /ps": ADMIN,
  "POST /warm": ADMIN,
  "POST /stop": ADMIN,
  "GET /downloads": ADMIN,
  "POST /downloads": ADMIN,
  "POST /downloads/cancel": ADMIN,
  "GET /workers": ADMIN,
  "GET /keys": ADMIN,
  "POST /keys": ADMIN,
  "DELETE /keys/:key_name": ADMIN,

  "POST /v1/chat/completions": MODEL,
  "POST /v1/completions": MODEL,
  "POST /v1/embeddings": MODEL,
  "POST /v1/responses": MODEL,
  "POST /v1/responses/input_tokens": MODEL,
  "POST /v1/rerank": MODEL,
  "POST /v2/rerank": MODEL,
  "POST /v1/images/generations": MODEL,
  "POST /v1/audio/speech": MODEL,
  "POST /v1/audio/transcriptions": MODEL,
  "POST /v1/audio/translations": MODEL,
  "POST /v1/videos": MODEL,
  "POST /v1/messages": MODEL,
  "POST /v1/messages/count_tokens": MODEL,
  "POST /api/chat": MODEL,
  "POST /api/generate": MODEL,
  "POST /api/embed": MODEL,
  "POST /api/embeddings": MODEL,
  "POST /api/show": MODEL,
  "POST /tokenize": MODEL,
  "POST /detokenize": MODEL,
  "POST /v1/engines/:engine/completions": MODEL,
  "POST /infill": MODEL,
  "POST /generate": MODEL,
  "POST /chat/completions": MODEL,
  "GET /check": MODEL,
  "GET /hub/*": MODEL,
  "POST /hub/*": MODEL,

  "GET /v1/responses/:response_id": OWNED,
  "DELETE /v1/responses/:response_id": OWNED,
  "POST /v1/responses/:response_id/cancel": OWNED,
  "POST /requests/:request_id/cancel": ANY_KEY,
  "POST /v1/files": ANY_KEY,
  "GET /v1/files": ANY_KEY,
  "GET /v1/files/:file_id": OWNED,
  "GET /v1/files/:file_id/content": OWNED,
  "DELETE /v1/files/:file_id": OWNED,
  "POST /v1/uploads": ANY_KEY,
  "POST /v1/uploads/:upload_id/parts": OWNED,
  "POST /v1/uploads/:upload_id/complete": OWNED,
  "POST /v1/uploads/:upload_id/cancel": OWNED,
  "POST /v1/batches": OWNED,
  "GET /v1/batches": ANY_KEY,
  "GET /v1/batches/:batch_id": OWNED,
  "POST /v1/batches/:batch_id/cancel": OWNED,
  "GET /v1/videos": ANY_KEY,
  "GET /v1/videos/:video_id": OWNED,
  "GET /v1/videos/:video_id/content": OWNED,
  "DELETE /v1/videos/:video_id": OWNED,
};

const newFolder = scratchFolders();
const team = teamIn(newFolder());
const secrets = { admin: "the-administrator" };
const { app, client, jobs } = scriptedApp({
  ...team,
  apiKeys: [secrets.admin],
  script: answerAnyJob,
  names: { defaults: { text: "acme/tiny" }, setIn: "environment" },
  videoStore: new FolderVideoStore(newFolder()),
  responseStore: new FolderResponseStore(newFolder()),
  batches: { storage: batchFolder(newFolder()), maxQueue: 2 },
  metrics: async () => new Response("up 1"),
  checkModel: async (id) => ({ id, kind: "text", here: {} }),
  management: {
    pull: async () => {},
    downloads: async () => [],
    cancelDownload: async () => {},
    workers: async () => ({ pools: [] }),
    loaded: async () => [{ id: "acme/tiny" }],
    ps: async () => [],
    warm: async (model) => ({ model, held: true }),
    stop: async () => [],
  },
  repositories: {
    repository: async ({ repository }) => ({ id: repository, commit: "c", files: [{ path: "a", digest: "x:y" }] }),
    refs: async () => [],
    link: async () => "https://bucket.example/a",
  },
});

const DECLARED = new Map(
  Object.values(ROUTES_BY_TAG).flatMap((routes) =>
    routes.map((route) => [`${route.method.toUpperCase()} ${route.path}`, route]),
  ),
);

const ADDRESSES = {
  "GET /v1/models/:id{.+}": "/v1/models/acme/tiny",
  "GET /check": "/check?model=acme/tiny",
  "GET /hub/*": "/hub/api/models/acme/tiny",
  "POST /hub/*": "/hub/api/models/acme/tiny/paths-info/main",
  "POST /v1/engines/:engine/completions": "/v1/engines/codegen/completions",
};

/** Sends a route's own example. */
function send(row, key, ids = {}) {
  const [method, path] = row.split(" ");
  const { body, upload } = DECLARED.get(row) ?? {};
  const form = new FormData();
  for (const [name, value] of Object.entries(upload?.example ?? {})) {
    form.set(name, value.startsWith("@") ? new File(["{}"], value.slice(1)) : value);
  }
  const example = { ...body?.example, ...ids.fields };
  const address = ADDRESSES[row] ?? path.replace(/:(\w+)/g, (_, name) => ids[name]);
  const content = upload ? form : JSON.stringify(example);
  return app.request(address, { method, body: method === "POST" ? content : undefined, ...bearing(secrets[key]) });
}

const jsonOf = async (...request) => (await send(...request)).json();

async function startResponse() {
  const events = await client.responses.create({ input: "Hi", seed: ENDLESS, stream: true }, bearing(secrets.owner));
  return (await events[Symbol.asyncIterator]().next()).value.response.id;
}

/** Stores, as the owner, one of each thing that a row names. */
async function store(row) {
  const ids = { request_id: "any" };
  const create = async (path) => (await jsonOf(`POST ${path}`, "owner", ids)).id;
  if (row.includes(":response_id/cancel")) ids.response_id = await startResponse();
  else if (row.includes(":response_id")) ids.response_id = await create("/v1/responses");
  if (row.includes(":key_name")) ids.key_name = "leaver";
  if (ids.key_name) await addKey(team.keys, ids.key_name);
  if (/:file_id|batches/.test(row)) ids.file_id = await create("/v1/files");
  if (row.includes("batches")) ids.fields = { input_file_id: ids.file_id };
  if (row.includes(":upload_id")) ids.upload_id = await create("/v1/uploads");
  if (row.endsWith("/complete")) ids.fields = { part_ids: [await create("/v1/uploads/:upload_id/parts")] };
  if (row.includes(":batch_id")) ids.batch_id = await create("/v1/batches");
  if (row.includes(":video_id")) {
    ids.video_id = await create("/v1/videos");
    await until(async () => (await jsonOf("GET /v1/videos/:video_id", "owner", ids)).completed_at);
  }
  return ids;
}

beforeAll(async () => {
  for (const name of ["owner", "other", "revoked"]) secrets[name] = await addKey(team.keys, name);
  secrets.limited = await addKey(team.keys, "limited", { models: ["elsewhere/*"] });
  secrets.expired = await addKey(team.keys, "expired", { validUntil: new Date(Date.now() - 1).toISOString() });
  secrets.wrong = secrets.owner.replace(/.{8}$/, "00000000");
  await team.keys.remove("revoked");
});

test("every route has a row", () => {
  const served = app.routes.filter(({ method }) => method !== "ALL").map(({ method, path }) => `${method} ${path}`);
  expect([...new Set(served)].sort()).toEqual(Object.keys(TABLE).sort());
});

test.each(Object.entries(TABLE))("%s answers each key as its row says", async (row, statuses) => {
  const ids = await store(row);
  const answers = {};
  for (const key of KEYS) {
    const response = await send(row, key, ids);
    await response.arrayBuffer();
    answers[key] = response.status;
  }
  expect(answers).toEqual(Object.fromEntries(KEYS.map((key, index) => [key, statuses[index]])));
  expect(jobs.filter(({ caller }) => !caller || caller.name === "limited")).toEqual([]);
});

test.each(["/v1/models", "/api/tags", "/api/ps", "/playground/models"])(
  "%s lists only a key's models",
  async (path) => {
    const textOf = async (key) => (await send(`GET ${path}`, key)).text();
    expect(await textOf("other")).toMatch(/acme\/tiny/i);
    expect(await textOf("limited")).not.toMatch(/acme\/tiny/i);
  },
);

test.each([
  ["/v1/files", ":file_id"],
  ["/v1/batches", ":batch_id"],
  ["/v1/videos", ":video_id"],
])("%s lists only a key's own", async (path, param) => {
  const id = (await store(`${path}/${param}`))[param.slice(1)];
  const lists = async (key) => (await (await send(`GET ${path}`, key)).text()).includes(id);
  expect([await lists("owner"), await lists("other"), await lists("admin")]).toEqual([true, false, false]);
});

test("only an administrator sees the usage of other keys, or has a model kept loaded", async () => {
  for (const key of ["owner", "other", "admin"]) {
    const body = JSON.stringify({ model: "acme/tiny", prompt: "Hi", keep_alive: -1, stream: false });
    const { headers } = await app.request("/api/generate", { method: "POST", body, ...bearing(secrets[key]) });
    const outcome = [jobs.at(-1).keepAliveSeconds, headers.get("x-pilotlight-ignored")];
    expect(outcome).toEqual(key === "admin" ? [-1, null] : [undefined, "keep_alive"]);
  }
  const seenBy = async (key) => (await jsonOf("GET /usage", key)).data.map((row) => row.key);
  expect(await seenBy("other")).toEqual(["other"]);
  expect(await seenBy("admin")).toEqual([expect.stringMatching(/^admin:/), "other", "owner"]);
});
