// Keys, limits and usage on a deployment, with several gateways. USAGE_REQUESTS=10000 runs the load at its full size.

import { afterAll, beforeAll, expect, test } from "vitest";
import { exhaust, MixedLoad, runBatch } from "../support/contracts/usage.js";
import { range } from "../support/data/random.js";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { scratchFolders } from "../support/scratch.js";
import { until } from "../support/servers/server.js";
import { bearing } from "../support/servers/team.js";
import { checkEveryCall } from "./checks.js";
import { startRehearsal } from "./rehearsal.js";
import { startTinyHub } from "./tiny-hub.js";

const REQUESTS = Number(process.env.USAGE_REQUESTS ?? 84);
const MODELS = { text: "acme/tiny", embedding: "acme/embedder" };

const newFolder = scratchFolders();
let hub;
let cloud;
beforeAll(async () => {
  hub = await startTinyHub(newFolder(), [MODELS.text, "other/tiny"]);
  hub.push(MODELS.embedding, writeTinyEncoder("bert", newFolder()));
  const settings = { hubUrl: hub.url, aliases: { small: MODELS.text }, pools: { default: { device: "cpu" } } };
  cloud = await startRehearsal(newFolder(), settings);
});
afterAll(async () => {
  await cloud.close();
  hub.close();
});
checkEveryCall(() => cloud);

async function jsonOf(...args) {
  const { stdout, stderr } = await cloud.cli(...args, "--cloud", "--json");
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}
const addKey = async (...args) => (await jsonOf("keys", "add", ...args)).key;
const complete = (key, fields) =>
  cloud.client.completions.create({ model: MODELS.text, prompt: "a", max_tokens: 1, ...fields }, bearing(key));
const settled = () => until(() => cloud.lambda.busy().length === 0);

test("a key works as soon as it is added, only for its models, and not once it is revoked", async () => {
  const key = await addKey("web", "--models", "small");
  await expect(complete(key, { model: "other/tiny" })).rejects.toMatchObject({ status: 403 });
  expect((await fetch(`${cloud.url}/hub/api/models/other/tiny`, bearing(key))).status).toBe(403);
  expect(cloud.machines.executions).toEqual([]);
  expect((await complete(key, { model: "small" })).usage.completion_tokens).toBe(1);

  expect((await cloud.cli("keys", "add", "WEB", "--cloud")).code).toBe(1);
  expect(await jsonOf("keys", "list")).toMatchObject([{ name: "web", models: ["small"] }]);
  expect(JSON.stringify([await cloud.table.rows(), cloud.lines])).not.toContain(key.slice(-16));

  await jsonOf("keys", "revoke", "web");
  // A gateway that is up remembers a key for half a minute.
  cloud.lambda.close("Gateway");
  await expect(complete(key)).rejects.toMatchObject({ status: 401 });
});

test("an administrator lists the keys by a route, which refuses to add or revoke one", async () => {
  await addKey("listed");
  const send = (method, path, body) => fetch(cloud.url + path, { method, body, ...bearing(cloud.client.apiKey) });
  expect((await (await send("GET", "/keys")).json()).data).toMatchObject([{ name: "listed", admin: false }]);
  const refusals = [await send("POST", "/keys", '{"name":"new"}'), await send("DELETE", "/keys/listed")];
  expect(refusals.map(({ status }) => status)).toEqual([403, 403]);
});

test("no role of the stack may write a key", async () => {
  const [{ Arn: resource }] = cloud.stack.all("DynamoDB::Table");
  const context = { "dynamodb:LeadingKeys": ["keys"] };
  const allowed = [];
  for (const { id } of cloud.stack.all("IAM::Role")) {
    for (const operation of ["GetItem", "PutItem", "UpdateItem", "DeleteItem"]) {
      const verdict = await cloud.iam.verdictOn(id, { action: `dynamodb:${operation}`, resource, context });
      if (verdict === "Allowed") allowed.push(operation);
    }
  }
  expect(new Set(allowed)).toEqual(new Set(["GetItem"]));
});

test("after mixed requests, hang-ups and new gateways, usage is the sum of the replies and of what was cancelled", async () => {
  const secrets = {
    ann: await addKey("ann"),
    bob: await addKey("bob", "--tokens-per-day", "1000000000"),
    cat: await addKey("cat", "--concurrency", "1000"),
  };
  const load = new MixedLoad(secrets, MODELS);
  for (const _ of range(2)) {
    cloud.lambda.close("Gateway");
    await load.send(cloud.url, REQUESTS / 2, 3, () => cloud.logs("Gateway", "job"));
    await settled();
  }
  const rows = (await jsonOf("usage")).filter(({ key }) => key in secrets);
  expect(rows).toMatchObject(load.rows);
  const own = await (await fetch(`${cloud.url}/usage`, bearing(secrets.bob))).json();
  expect(own.data).toEqual(rows.filter(({ key }) => key === "bob").map(({ gpuHours, ...row }) => row));
  expect((await cloud.table.rows()).filter(({ leases }) => leases)).toEqual([]);
}, 900_000);

test("a pool's hours are divided among the keys that used it, by their jobs' time", async () => {
  const counts = { "requests m": 1, "inputTokens m": 0, "outputTokens m": 0 };
  const day = "2020-02-03";
  await cloud.table.put({ pk: "key-usage", sk: `${day}/one`, ...counts, "ms m big": 100, "ms m small": 5 });
  await cloud.table.put({ pk: "key-usage", sk: `${day}/two`, ...counts, "ms m big": 300 });
  for (const [id, pool, gpuHours] of [
    ["a", "big", 6],
    ["b", "big", 2],
    ["c", "small", 1],
    ["d", "idle", 9],
  ]) {
    await cloud.table.put({ pk: "usage", sk: `${day} ${pool} ${id}`, day, pool, gpuHours, warm: false });
  }
  const { data } = await (await fetch(`${cloud.url}/usage?daily=true`, bearing(cloud.client.apiKey))).json();
  expect(data.filter((row) => row.day === day).map(({ key, gpuHours }) => [key, gpuHours])).toEqual([
    ["one", 3],
    ["two", 6],
  ]);
  expect((await jsonOf("usage", "--since", "2020-02-04")).map(({ key }) => key)).not.toContain("one");
  // The jobs of the other tests have recorded their time in the worker's pool.
  expect((await cloud.table.rows()).some((row) => row[`ms ${MODELS.text} default`] > 0)).toBe(true);
});

test("several gateways pass a daily limit by no more than the requests in flight", async () => {
  const answered = await exhaust(cloud.url, await addKey("daily", "--tokens-per-day", "100"), MODELS.text, 3);
  expect(answered).toBeGreaterThanOrEqual(10);
  expect(answered).toBeLessThan(10 + 3);
});

test("a batch's lines count towards its key's usage", async () => {
  const key = await addKey("Night+ci@example.com", "--tokens-per-day", "1000", "--concurrency", "5");
  expect((await runBatch(cloud.client, key, MODELS.text, 5)).request_counts.completed).toBe(5);
  const { data } = await (await fetch(`${cloud.url}/usage?since=2021-01-01`, bearing(key))).json();
  expect(data).toMatchObject([{ requests: 5, inputTokens: 40, outputTokens: 10 }]);
});

test("several gateways hold a key to its concurrency, and a killed one's place lapses", async () => {
  const key = await addKey("single", "--concurrency", "1");
  const sk = `${new Date().toISOString().slice(0, 10)}/single`;
  await cloud.table.put({ pk: "key-usage", sk, leases: new Set([`${Date.now() - 1} killed`]) });

  const long = { max_tokens: 2000, ignore_eos: true };
  const outcomes = await Promise.allSettled(range(3).map(() => complete(key, long)));
  expect(outcomes.map(({ reason }) => reason?.status ?? 200).sort()).toEqual([200, 429, 429]);
  expect((await complete(key)).usage.completion_tokens).toBe(1);
});
