import { existsSync, mkdirSync, readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { vetTextModel } from "../../layers/engine/text/blueprint.ts";
import { Catalog } from "../../layers/store/catalog.ts";
import { FolderStore } from "../../layers/store/folder-store.ts";
import { Hub } from "../../layers/store/hub.ts";
import { startFakeHub } from "../support/fake-hub.js";
import { scratchFolders } from "../support/scratch.js";
import { writeTinyModel } from "../support/tiny-models.js";

const newFolder = scratchFolders();
const WEIGHTS = "model.safetensors";
const source = writeTinyModel("llama", newFolder(), { "pytorch_model.bin": "other weights", "modeling.py": "code" });

let hub;
let root;
let commit;
let catalog;
let statuses;
beforeEach(async () => {
  hub = await startFakeHub();
  commit = hub.push("Acme/Tiny", source, { formerly: "tiny" });
  root = newFolder();
  catalog = new Catalog(new FolderStore(root), new Hub({ url: hub.url, token: "hf_secret", firstRetryMs: 1 }));
  statuses = [];
});
afterEach(() => hub.close());

const open = (name) => catalog.open(name, { vet: vetTextModel, onStatus: (status) => statuses.push(status) });
const listed = async () => (await catalog.list()).map(({ id }) => id);
const isIntact = ({ files }) => readFileSync(files.get(WEIGHTS)).equals(readFileSync(join(source, WEIGHTS)));

test("a model is fetched once however many ask, with progress, and without other formats or code", async () => {
  const models = await Promise.all(["Acme/Tiny", "acme/tiny", "tiny", "Acme/Tiny@main"].map(open));
  for (const model of models) expect([model.id, model.revision, isIntact(model)]).toEqual(["Acme/Tiny", commit, true]);
  expect(hub.downloads().sort()).toEqual(["config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"]);
  const { doneBytes, totalBytes } = statuses.at(-1).progress;
  expect(doneBytes).toBe(totalBytes);
  expect(await listed()).toEqual(["Acme/Tiny"]);
});

test("a stored model opens by each of its names with the Hub gone", async () => {
  await open("tiny");
  hub.close();
  for (const name of ["TINY", "acme/tiny", `Acme/Tiny@${commit}`]) expect((await open(name)).revision).toBe(commit);
  await expect(open("acme/other")).rejects.toMatchObject({ code: "hub_unavailable", status: 503 });
});

test("a name stays at its commit when the branch moves, even to repair a damaged blob", async () => {
  const { files } = await open("Acme/Tiny");
  hub.push("Acme/Tiny", writeTinyModel("qwen2", newFolder()));
  truncateSync(files.get(WEIGHTS), 100);
  const model = await open("Acme/Tiny");
  expect([model.revision, isIntact(model)]).toEqual([commit, true]);
});

test("another revision fetches only the files that differ", async () => {
  await open("Acme/Tiny");
  const other = hub.push("Acme/Tiny", writeTinyModel("llama-yarn-rope", newFolder()), { branch: "refs/pr/1" });
  hub.requests.length = 0;
  expect((await open("Acme/Tiny@refs/pr/1")).revision).toBe(other);
  expect(hub.downloads()).toEqual(["config.json"]);
  expect((await listed()).sort()).toEqual(["Acme/Tiny", `Acme/Tiny@${other}`]);
});

test("the shards of an index are fetched, and no other weights", async () => {
  hub.push(
    "acme/sharded",
    writeTinyModel("llama-tied-sharded-bf16", newFolder(), { "consolidated.safetensors": "again" }),
  );
  await open("acme/sharded");
  expect(hub.downloads().filter((name) => name.endsWith(".safetensors"))).toEqual(
    [1, 2, 3].map((n) => `model-${n}-of-3.safetensors`),
  );
});

test("an unknown architecture is refused before any weight is downloaded", async () => {
  hub.push("acme/odd", writeTinyModel("llama", newFolder(), { "config.json": { model_type: "rwkv" } }));
  await expect(open("acme/odd")).rejects.toThrow(/"rwkv".*gpt2, llama, qwen2/);
  expect(hub.downloads()).toEqual(["config.json"]);
  expect(await listed()).toEqual([]);
});

test("the token goes to the Hub, and does not follow a redirect", async () => {
  await open("Acme/Tiny");
  for (const { file, authorization } of hub.requests) expect(authorization).toBe(file ? undefined : "Bearer hf_secret");
});

test.each([
  ["acme/absent", 404, /not on the Hub/],
  ["Acme/Tiny@absent", 404, /revision/],
  ["../Tiny", 400, /not a model name/],
  [source, 400, /not a model name/],
])("asking for %s fails with %i", async (name, status, message) => {
  await expect(open(name)).rejects.toMatchObject({ status, message: expect.stringMatching(message) });
});

test("a gated model is a 403 that names the fix", async () => {
  hub.intercept = ({ path }, response) =>
    path?.includes("/resolve/") && response.writeHead(401, { "x-error-code": "GatedRepo" }).end();
  await expect(open("Acme/Tiny")).rejects.toMatchObject({
    status: 403,
    message: expect.stringMatching(/gated.*HF_TOKEN/),
  });
});

test("a passing fault of the Hub is tried again", async () => {
  const faults = [429, 503];
  hub.intercept = (_, response) => faults.length > 0 && response.writeHead(faults.pop()).end();
  expect(isIntact(await open("Acme/Tiny"))).toBe(true);
});

test("a connection that keeps breaking is taken up where it stopped", async () => {
  hub.intercept = ({ file, bytes, start }, response) => {
    if (file !== WEIGHTS || start + 50_000 >= bytes.length) return false;
    response.writeHead(start ? 206 : 200).write(bytes.subarray(start, start + 50_000), () => response.socket.end());
    return true;
  };
  expect(isIntact(await open("Acme/Tiny"))).toBe(true);
  expect(hub.requests.filter(({ start }) => start > 0).length).toBeGreaterThan(4);
});

test("a server that answers a range with the whole file still gives the right bytes", async () => {
  hub.intercept = ({ file, bytes, start }, response) =>
    file === WEIGHTS && response.end(start ? bytes : bytes.subarray(0, 70_001));
  expect(isIntact(await open("Acme/Tiny"))).toBe(true);
});

test.each([
  [WEIGHTS, (bytes) => bytes.with(9000, bytes[9000] ^ 1), /has the hash sha256:/],
  ["tokenizer.json", (bytes) => bytes.with(9, 0), /has the hash git-sha1:/],
  [WEIGHTS, (bytes) => bytes.subarray(0, 1000), /truncated at 1000 of/],
  [WEIGHTS, (bytes) => Buffer.concat([bytes, bytes]), /longer than/],
])("a wrong download of %s is never stored (%#)", async (name, spoil, message) => {
  hub.intercept = ({ file, bytes }, response) => file === name && response.end(spoil(bytes));
  await expect(open("Acme/Tiny")).rejects.toThrow(message);
  expect([existsSync(join(root, "manifests")), readdirSync(join(root, "drafts"))]).toEqual([false, []]);
  hub.intercept = () => false;
  expect(isIntact(await open("Acme/Tiny"))).toBe(true);
});

test("a file whose hash the Hub masks is stored under its own", async () => {
  hub.listed = (entry) => ({ ...entry, lfs: entry.lfs && { ...entry.lfs, oid: "*".repeat(64) } });
  const model = await open("Acme/Tiny");
  expect(isIntact(model)).toBe(true);
  expect(model.files.get(WEIGHTS)).toMatch(/sha256.[\da-f]{64}$/);
});

test("an alias leads to a Hub model or a folder, and a folder's revision follows its files", async () => {
  const folder = writeTinyModel("llama", newFolder());
  catalog.alias("Fast", "tiny");
  catalog.alias("local", folder);
  expect((await open("fast")).id).toBe("Acme/Tiny");
  const before = await open("local");
  writeTinyModel("qwen2", folder);
  expect((await open("local")).revision).not.toBe(before.revision);
  expect(await listed()).toEqual(["Fast", "local", "Acme/Tiny"]);
});

// Users have stores like this one. It must open in every release: add a new test for a new format, and keep this.
test("a store of format 1 opens", async () => {
  const sha = "0123456789abcdef0123456789abcdef01234567";
  const [small, large] = [
    "9e26dfeeb6e641a33dae4961196235bdb965b21b",
    "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881",
  ];
  const stored = {
    [`blobs/git-sha1/${small}`]: "{}",
    [`blobs/sha256/${large}`]: "x",
    "refs/old/@main.json": `{"formatVersion": 1, "id": "Acme/Old", "commit": "${sha}"}`,
    "manifests/acme/.DS_Store": "",
    [`manifests/acme/old/${sha}.json`]: `{"formatVersion": 1, "id": "Acme/Old", "commit": "${sha}",
      "storedAt": "2026-12-25T00:00:00.000Z", "files": [
        {"path": "config.json", "sizeBytes": 2, "digest": "git-sha1:${small}"},
        {"path": "model.safetensors", "sizeBytes": 1, "digest": "sha256:${large}"}]}`,
  };
  for (const [path, text] of Object.entries(stored)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  const { id, revision, files } = await open("old");
  expect([id, revision, ...[...files.values()].map((path) => readFileSync(path, "utf8"))]).toEqual([
    "Acme/Old",
    sha,
    "{}",
    "x",
  ]);
  expect(await listed()).toEqual([`Acme/Old@${sha}`]);
  expect(hub.requests).toEqual([]);
});
