import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { setTimeout } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { PLAYGROUND_FILES } from "../../layers/api/playground.ts";
import { idOf } from "../../layers/keys/key.ts";
import { curlOf } from "../../playground/snippets/curl.ts";
import { scratchFolders } from "../support/scratch.js";
import { ACCEPTED, FINISH, scriptedApp } from "../support/servers/scripted-app.js";
import { addKey, teamIn } from "../support/servers/team.js";

const newFolder = scratchFolders();

test("the page and its files need no key, and may reach nothing but the server", async () => {
  const { app } = scriptedApp({ apiKeys: ["key"] });
  const page = await (await app.request("/")).text();
  const named = [...page.matchAll(/(?:src|href)="(?!data:)(.+?)"/g)].map(([, path]) => path);
  expect(named.sort()).toEqual(["/docs", "/playground/main.css", "/playground/main.js"]);
  for (const path of PLAYGROUND_FILES) {
    const { status, headers } = await app.request(path);
    expect([status, headers.get("content-security-policy")]).toEqual([
      200,
      expect.stringMatching(/^default-src 'none'/),
    ]);
    expect(headers.get("content-security-policy")).not.toMatch(/unsafe|http|\*/);
  }
  expect((await app.request("/playground/models")).status).toBe(401);
});

test.each([
  [{}, {}],
  [
    { text: "acme/text", speech: "acme/voice" },
    { chat: "acme/text", completion: "acme/text", speech: "acme/voice" },
  ],
  [{ video: "/home/me/wan" }, { video: "" }],
])("with the defaults %j the tabs begin with %j", async (defaults, models) => {
  expect(await (await scriptedApp({ names: { defaults } }).app.request("/playground/models")).json()).toEqual(models);
});

test("each tab begins with the first served model of its kind, and a folder goes by its id", async () => {
  const kinds = { "acme/draw": "image", tuned: "vision", "acme/text": "text", "acme/rank": "rerank" };
  const names = { served: ["acme/draw", "./out/tuned", "acme/text", "acme/rank"], paths: [["./out/tuned", "tuned"]] };
  const { app } = scriptedApp({ names, management: {}, checkModel: async (model) => ({ kind: kinds[model] }) });
  const models = await (await app.request("/playground/models")).json();
  expect(models).toEqual({ chat: "tuned", completion: "tuned", image: "acme/draw", rerank: "acme/rank" });
});

test("a served model that cannot be checked is taken for no kind, and the server is left to choose", async () => {
  const checkModel = () => Promise.reject(new Error("The Hub is away."));
  const { app } = scriptedApp({ names: { served: ["acme/draw"] }, management: {}, checkModel });
  expect(await (await app.request("/playground/models")).json()).toMatchObject({ chat: "", image: "" });
});

test("a key's storage id outlasts a restart, is no other key's, and is no part of the key's own id", async () => {
  async function storageIdOf(key) {
    const { app } = scriptedApp({ apiKeys: ["ann", "bob"] });
    return (await (await app.request(`/key/${key}/playground/access`)).json()).storageId;
  }
  const [first, again, other] = await Promise.all(["ann", "ann", "bob"].map(storageIdOf));
  expect([first === again, first === other, idOf("ann").includes(first)]).toEqual([true, false, false]);
});

test("any key sees the download of a model that it names and may use, and no other", async () => {
  const { keys } = teamIn(newFolder());
  const key = await addKey(keys, "ann", { models: ["acme/mine"] });
  const progress = { doneBytes: 1, totalBytes: 2 };
  const downloads = async () => ["acme/mine", "acme/theirs"].map((model) => ({ model, ...progress, waiting: 1 }));
  const { app } = scriptedApp({ keys, management: { downloads } });
  const ask = async (model) => (await app.request(`/key/${key}/playground/download?model=${model}`)).json();
  expect(await Promise.all(["acme/mine", "acme/theirs", "not a name"].map(ask))).toEqual([progress, {}, {}]);
});

test("the Hub is not asked about the models of an upstream server", async () => {
  const checked = [];
  const { app } = scriptedApp({ names: { served: ["theirs"] }, checkModel: async (model) => checked.push(model) });
  expect(await (await app.request("/playground/models")).json()).toMatchObject({ chat: "theirs" });
  expect(await (await app.request("/playground/access")).json()).toMatchObject({ checksModels: false });
  expect(checked).toEqual([]);
});

test.each([
  ["wait=0", ": starting\n"],
  ["respond-async, wait=0", ": starting\n"],
  ["wait=soon", "data: "],
  ["wait=99999999999", "data: "],
])("with Prefer: %s, a stream whose model is slow begins with %j", async (prefer, start) => {
  const client = new EventEmitter();
  async function script(emit) {
    // A comment must come before the model is ready, however late its timer fires.
    await (start.startsWith(":") ? once(client, "read") : setTimeout(50));
    for (const event of [ACCEPTED, FINISH]) emit(event);
  }
  const response = await scriptedApp({ script }).chat({ stream: true }, { headers: { prefer } });
  let text = "";
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    client.emit("read");
  }
  expect(text.slice(0, start.length)).toBe(start);
});

test("a stream's keep-alive repeats the last step, so that a progress bar stays", async () => {
  const heard = new EventEmitter();
  async function script(emit) {
    for (const event of [ACCEPTED, { type: "progress", choice: 0, done: 1, total: 4 }]) emit(event);
    await once(heard, "enough");
    emit(FINISH);
  }
  const { post } = scriptedApp({ script, timeouts: { streamHeadersMs: 600_000, keepAliveMs: 5 } });
  const response = await post("/v1/audio/speech", { input: "a", stream_format: "sse" });
  const lines = [];
  for await (const line of response.body.pipeThrough(new TextDecoderStream())) {
    if (lines.push(line) === 3) heard.emit("enough");
  }
  expect(lines.slice(0, 3)).toEqual(Array(3).fill(": step 1 of 4\n"));
});

test("whatever the request holds, a shell hands it to curl unchanged", () => {
  const awkward = ["'", '"', "$(echo x)", "`echo x`", "$KEY", "!!", "\\", "\nJSON\n", "\r", "\x7f", "\u202e", "\0"];
  const pieces = fc.oneof(fc.constantFrom(...awkward), fc.string({ unit: "binary" }));
  const body = { texts: fc.sample(fc.string({ unit: pieces }), 200), larger_than_an_argument: "x".repeat(300_000) };
  const command = curlOf(
    { path: "/v1/it's", body },
    { origin: "http://[::1]:8000", needsKey: true, output: "a b.mp3" },
  );
  expect(command).not.toMatch(/[\x7f\u202e\r]/);

  const input = `KEY='s p'; curl() { printf '%s\\n' "$@"; cat; }\n${command}`;
  const [words, sent] = execFileSync("sh", { input, encoding: "utf8" }).split("\n@-\n");
  expect(words.split("\n")).toEqual([
    ...["http://[::1]:8000/v1/it's", "-H", "Authorization: Bearer s p", "--output", "a b.mp3"],
    ...["-H", "Content-Type: application/json", "--data-binary"],
  ]);
  expect(JSON.parse(sent)).toEqual(body);
});
