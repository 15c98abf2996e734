// The gateway's checks of a request, the mirrors and the commands.

import { randomUUID } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { downloadFile, pathsInfo } from "@huggingface/hub";
import { afterAll, beforeAll, expect, test } from "vitest";
import playground from "../../dist/playground.js";
import { savedEarlier } from "../support/models/saved-folder.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";
import { until } from "../support/servers/server.js";
import { noise } from "../support/servers/store.js";
import { checkEveryCall } from "./checks.js";
import { startRehearsal } from "./rehearsal.js";
import { startTinyHub } from "./tiny-hub.js";

const newFolder = scratchFolders();
const HUB_TOKEN = `hf_${randomUUID()}`;
const SECRET_TEXT = "a prompt that no log may hold";
const LISTED = Array.from({ length: 22 }, (_, index) => `listed/model-${index}`);
/** Large enough to be copied in two partitions. */
const LARGE = noise("large", 270e6);

let hub;
let cloud;
const chat = (fields, options) =>
  cloud.client.chat.completions.create({ messages: [{ role: "user", content: SECRET_TEXT }], ...fields }, options);
const reportOf = async ({ name }) => {
  const { Body } = await cloud.s3.client.getObject({
    Bucket: cloud.s3.bucket,
    Key: `team/models/reports/${name}.json`,
  });
  return JSON.parse(await Body.transformToString());
};

beforeAll(async () => {
  hub = await startTinyHub(newFolder(), ["acme/tiny", "other/tiny"]);
  for (const name of LISTED) hub.push(name, { "README.md": name });
  hub.push("listed/gated", { "README.md": "gated" }, { gated: true });
  hub.push("listed/large", { "a.bin": LARGE });
  hub.push("acme/mamba", { ...hub.files, "config.json": '{"model_type": "mamba"}' });
  hub.push("acme/huge", { ...hub.files, "extra.txt": noise("huge", 2e6) });
  const settings = {
    hubUrl: hub.url,
    hubTokenSecret: "hub-token",
    store: "s3://existing-bucket/team/models",
    pools: { default: { device: "cpu" } },
    allowedModels: ["acme/*", "acme/mamba", "acme/slow"],
    maxModelSize: "1MB",
    maxTokens: 20,
    aliases: { "gpt-4o": "acme/tiny" },
    mirrors: { nightly: { author: "listed", maxModelSize: "1GB", schedule: "cron(0 3 * * ? *)" } },
  };
  cloud = await startRehearsal(newFolder(), settings, { "hub-token": JSON.stringify({ HF_TOKEN: HUB_TOKEN }) });
});
afterAll(async () => {
  await cloud.close();
  hub.close();
});
checkEveryCall(() => cloud);

test("the gateway's bundle serves the playground, whose files alone need no key", async () => {
  for (const [path, { type, text }] of Object.entries(playground)) {
    const response = await fetch(cloud.url + path);
    expect([response.headers.get("content-type"), await response.text()]).toEqual([`${type}; charset=utf-8`, text]);
    expect(response.headers.get("content-security-policy")).toMatch(/^default-src 'none'/);
  }
  expect((await fetch(`${cloud.url}/playground/models`)).status).toBe(401);
});

test.each([
  ["no valid key", { model: "acme/tiny" }, { headers: { authorization: "Bearer wrong" } }, 401, "invalid_api_key"],
  ["a bad field", { model: "acme/tiny", temperature: -1 }, {}, 400, "invalid_request"],
  ["a hosted model's name", { model: "gpt-4o-mini" }, {}, 404, "model_not_found"],
  ["no model", {}, {}, 400, "invalid_request"],
  ["a bad name", { model: "../../etc" }, {}, 400, "invalid_request"],
  ["a model that is not allowed", { model: "other/tiny" }, {}, 403, "model_not_allowed"],
])("a request with %s starts nothing", async (_, fields, options, status, code) => {
  await expect(chat(fields, options)).rejects.toMatchObject({ status, code });
  expect(cloud.machines.executions).toEqual([]);
  expect(cloud.ecs.tasks).toEqual([]);
});

test.each([
  ["is not on the Hub", "acme/missing", 404, "model_not_found"],
  ["cannot be run", "acme/mamba", 400, "unsupported_model"],
  ["is too large", "acme/huge", 400, "model_too_large"],
])("a model that %s wakes no worker, fetches no weights and raises no alarm", async (_, model, status, code) => {
  await expect(chat({ model })).rejects.toMatchObject({ status, code });
  await cloud.machines.executions.at(-1).ended;
  expect(cloud.machines.executions.at(-1).status).toBe("SUCCEEDED");
  expect(hub.downloads()).not.toContain("model.safetensors");
  expect(cloud.ecs.tasks).toEqual([]);
});

test("the Hub's client downloads through the deployment, from a signed link, even a model that cannot be run", async () => {
  const access = { repo: "acme/mamba", hubUrl: `${cloud.url}/hub`, path: "model.safetensors" };
  const headers = { authorization: `Bearer ${cloud.account.apiKey}` };
  const address = `${access.hubUrl}/acme/mamba/resolve/main/model.safetensors`;
  const bytes = hub.files["model.safetensors"];

  const head = await fetch(address, { method: "HEAD", headers });
  expect([head.status, head.headers.get("x-linked-size")]).toEqual([200, String(bytes.length)]);
  expect((await fetch(address, { headers, redirect: "manual" })).headers.get("location")).toMatch(/X-Amz-Signature=/);
  cloud.account.apiKey += ", hf_second_key_of_the_team, hf_short";
  cloud.lambda.close();
  const file = await downloadFile({ ...access, accessToken: "hf_second_key_of_the_team" });
  expect((await fetch(address, { headers: { authorization: "Bearer hf_short" } })).status).toBe(401);
  cloud.account.apiKey = cloud.account.apiKey.replace(", hf_short", "");
  expect(Buffer.from(await file.arrayBuffer()).equals(bytes)).toBe(true);
  const found = await pathsInfo({ ...access, accessToken: "hf_second_key_of_the_team", paths: [access.path] });
  const paths = new URLSearchParams({ paths: access.path });
  const api = `${access.hubUrl}/api/models/acme/mamba`;
  const byForm = await fetch(`${api}/paths-info/main`, { method: "POST", headers, body: paths });
  for (const entries of [found, await byForm.json()]) expect(entries).toMatchObject([{ size: bytes.length }]);
  expect(await (await fetch(`${api}/refs`, { headers })).json()).toMatchObject({
    branches: [{ name: "main", targetCommit: head.headers.get("x-repo-commit") }],
  });

  await expect(chat({ model: "acme/mamba" })).rejects.toMatchObject({ status: 400, code: "unsupported_model" });
  expect(cloud.ecs.tasks).toEqual([]);
});

test("an alias is served, and an answer with no limit or a higher one ends at the deployment's", async () => {
  for (const max_tokens of [undefined, 65_535]) {
    expect(await chat({ model: "GPT-4o", ignore_eos: true, max_tokens })).toMatchObject({
      choices: [{ finish_reason: "length" }],
      usage: { completion_tokens: 20 },
    });
  }
  expect((await cloud.client.models.list()).data.map(({ id }) => id)).toEqual(["gpt-4o", "acme/mamba", "acme/tiny"]);
});

test("a warm request takes one read of the table, one call of the relay, and one write of its usage", async () => {
  await until(async () => (await cloud.table.rows()).some(({ heartbeat }) => heartbeat?.models.length > 0));
  const before = cloud.iam.calls.length;
  await chat({ model: "acme/tiny" });
  const calls = cloud.iam.calls
    .slice(before)
    .filter(({ role, action }) => /Gateway/.test(role) && !/^(logs|secrets)/.test(action));
  expect(calls.map(({ action }) => action)).toEqual(["dynamodb:Query", "lambda:InvokeFunction", "dynamodb:UpdateItem"]);
});

test("one id follows a request through the logs, which hold no prompt, key or token", async () => {
  const { request_id: requestId } = await chat({ model: "acme/tiny" }).withResponse();
  await expect(chat({ model: "acme/tiny", logit_bias: { [SECRET_TEXT]: 1 } })).rejects.toMatchObject({ status: 400 });
  for (const [source, message] of [
    ["Gateway", "job"],
    ["Gateway", "request"],
    ["Worker", "job done"],
  ]) {
    await until(() => cloud.logs(source, message).some((entry) => entry.requestId === requestId), 5);
  }
  const { heartbeat } = (await cloud.table.rows()).find((row) => row.heartbeat);
  const logged = JSON.stringify([cloud.lines, cloud.machines.executions]);
  for (const secret of [SECRET_TEXT, cloud.client.apiKey, HUB_TOKEN, heartbeat.token])
    expect(logged).not.toContain(secret);
  expect(hub.requests.filter(({ path }) => path).map(({ authorization }) => authorization)).toContain(
    `Bearer ${HUB_TOKEN}`,
  );
});

test("a schedule's input mirrors a listing, page by page and past a gated model, and writes the report", async () => {
  const execution = await cloud.fire("nightly");
  await execution.ended;
  expect(execution.status).toBe("SUCCEEDED");
  const report = await reportOf(execution);
  expect(report).toMatchObject({ copied: 23, skipped: 1, failed: 0 });
  expect(report.models.map(({ model }) => model)).toEqual([...LISTED, "listed/gated", "listed/large"]);
  expect(await cloud.cli("verify", "listed/large", LISTED[21])).toMatchObject({ code: 0 });
  const { Contents = [] } = await cloud.s3.client.listObjectsV2({ Bucket: cloud.s3.bucket });
  expect(
    Contents.filter(
      ({ Key }) => !/^team\/models\/(blobs|checksums|manifests|refs|claims|graphs|runs|reports)\//.test(Key),
    ),
  ).toEqual([]);
});

test("mirror --cloud follows a run, which goes on past a failure and keeps to a total size", async () => {
  hub.push("fresh/a", { "README.md": "a".repeat(600) });
  hub.push("fresh/b", { "README.md": "b".repeat(600) });
  const list = join(newFolder(), "models.txt");
  writeFileSync(list, ["fresh/a", "fresh/missing", LISTED[0], "fresh/b"].join("\r\n"));
  const { code, stdout, stderr } = await cloud.cli(
    "mirror",
    "--cloud",
    "--list",
    list,
    "--max-total-size",
    "1kB",
    "--json",
  );
  expect(JSON.parse(stdout).models.map(({ result }) => result)).toEqual(["copied", "failed", "unchanged", "skipped"]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("1 of the models failed")]);
  const execution = cloud.machines.executions.find(({ input }) => input.includes('"models"'));
  expect(execution.status).toBe("FAILED");
  expect(await reportOf(execution)).toEqual(JSON.parse(stdout));
});

test("mirror --cloud gives the reason when a listing cannot be had", async () => {
  hub.intercept = ({ path }, response) => path === "/api/models" && response.writeHead(404).end();
  const { code, stderr } = await cloud.cli("mirror", "--cloud", "--author", "listed");
  hub.intercept = () => false;
  expect([code, stderr]).toEqual([1, expect.stringContaining("The Hub did not give the listing")]);
});

test("status shows the URL, the workers, a running mirror and the cost", async () => {
  hub.push("acme/slow", { "README.md": "slow" });
  const held = Promise.withResolvers();
  hub.intercept = ({ file, bytes }, response) => file && held.promise.then(() => response.end(bytes));
  const headers = { authorization: `Bearer ${cloud.client.apiKey}` };
  const waiting = fetch(`${cloud.url}/hub/api/models/acme/slow`, { headers });
  await until(() => cloud.machines.executions.some(({ status }) => status === "RUNNING"));
  const { stdout } = await cloud.cli("status");
  held.resolve();
  expect(stdout.split("\n")).toEqual([
    `URL      ${cloud.url}/v1`,
    "Store    s3://existing-bucket/team/models/",
    expect.stringMatching(/^Workers {2}default \(builtin\): ready, started \d min ago; 0 jobs, acme\/tiny@main$/),
    "Mirrors  acme/slow, started 0 min ago",
    "Cost     $0.25 an hour for m6id.xlarge, at on-demand prices and before ECS's fee",
    expect.stringMatching(/^Budget {3}0\.\d of 100 GPU hours used, until \d{4}-\d\d-01$/),
    "",
  ]);
  expect((await waiting).status).toBe(200);
  expect(await cloud.cli("status", "--stack", "Other")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no stack "Other"'),
  });
});

test("an administrator sees the workers, and starts, sees and cancels a download, whose execution then ends", async () => {
  const headers = { authorization: `Bearer ${cloud.client.apiKey}` };
  const call = async (path, body) =>
    (await fetch(cloud.url + path, { method: body ? "POST" : "GET", headers, body })).json();
  expect((await call("/workers")).pools).toMatchObject([{ name: "default", workers: [{ state: "ready" }] }]);

  const weights = Buffer.concat([hub.files["model.safetensors"], Buffer.from("unwanted")]);
  hub.push("acme/unwanted", { ...hub.files, "model.safetensors": weights });
  const held = Promise.withResolvers();
  hub.intercept = ({ file, bytes }, response) =>
    file === "model.safetensors" && held.promise.then(() => response.end(bytes));
  const body = JSON.stringify({ model: "acme/unwanted" });
  expect(await call("/downloads", body)).toEqual({ model: "acme/unwanted" });
  expect((await call("/downloads")).data).toMatchObject([{ model: "acme/unwanted", waiting: 0 }]);
  expect(await call("/downloads/cancel", body)).toEqual({ waiting: 0 });
  held.resolve();
  const execution = cloud.machines.executions.at(-1);
  await execution.ended;
  hub.intercept = () => false;
  expect([execution.status, (await call("/downloads")).data]).toEqual(["SUCCEEDED", []]);
  expect((await call("/v1/models")).data.map(({ id }) => id)).not.toContain("acme/unwanted");

  const isStored = async () => (await call("/check?model=acme/unwanted")).stored;
  expect(await isStored()).toBe(false);
  await call("/downloads", body);
  await cloud.machines.executions.at(-1).ended;
  expect(await isStored()).toBe(true);
});

test("push --cloud gives the deployment a model and its revisions, about which neither a request nor a mirror asks the Hub", async () => {
  const folder = savedEarlier(writeTinyModel("llama", newFolder()));
  expect(await cloud.cli("push", folder, "team/tuned", "--cloud")).toMatchObject({ code: 0 });
  expect((await chat({ model: "team/tuned", max_tokens: 2, ignore_eos: true })).usage.completion_tokens).toBe(2);
  await expect(chat({ model: "team/tuned@v2" })).rejects.toMatchObject({ status: 404 });

  const list = join(newFolder(), "models.txt");
  writeFileSync(list, "Team/Tuned");
  const { stdout } = await cloud.cli("mirror", "--cloud", "--list", list, "--force", "--json");
  expect(JSON.parse(stdout).models).toMatchObject([{ result: "skipped" }]);

  const run = async (...args) => {
    const result = await cloud.cli(...args, "--cloud");
    expect(result).toMatchObject({ code: 0 });
    return result.stdout;
  };
  const revisions = async () => JSON.parse(await run("revisions", "team/tuned", "--json"));
  const second = savedEarlier(writeTinyModel("llama", newFolder(), { "README.md": "Tuned again." }));
  expect(await run("push", second, "team/tuned")).toMatch(/^pushed team\/tuned@v2: /);
  expect(await run("restore", "team/tuned@v1")).toMatch(/^restored team\/tuned@v3: /);
  const [v3, v2, v1] = await revisions();
  expect([v3.commit, v2.revision]).toEqual([v1.commit, "v2"]);
  // A revision may still be compiling.
  await Promise.all(cloud.machines.executions.map(({ ended }) => ended));
  await run("remove", "team/tuned@v2", "--force");
  expect(await revisions()).toEqual([v3, v1]);
  expect(hub.requests.filter(({ path }) => /team\/tuned/i.test(path))).toEqual([]);
});

test("doctor --aws names a missing bootstrap and each pool's quota, with the fix", async () => {
  delete cloud.account.stacks.CDKToolkit;
  cloud.account.vcpuQuota = 4;
  cloud.lambda.limits.concurrency = 10;
  const pools = { big: { instanceTypes: ["g6e.12xlarge"], spot: true, models: ["big/*"] }, default: {} };
  mkdirSync(join(cloud.folder, "home"), { recursive: true });
  writeFileSync(join(cloud.folder, "home/cdk.json"), JSON.stringify({ context: { pilotlight: { pools } } }));
  const { code, stdout } = await cloud.cli("doctor", "--aws", "--json");
  expect(code).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject([
    { subject: "docker", verdict: "fail" },
    { subject: "credentials", verdict: "ok" },
    { subject: "bootstrap", verdict: "fail", text: expect.stringContaining("npx cdk bootstrap") },
    { subject: "pool big", verdict: "fail", text: expect.stringContaining("L-3819A6DF --desired-value 144") },
    { subject: "pool default", verdict: "warn", text: expect.stringContaining("room for 1 of 2 workers") },
    { subject: "concurrency", verdict: "warn" },
    { subject: "alarms", verdict: "warn", text: expect.stringContaining("alarmEmail") },
  ]);
});

test.each([
  ["GatewayRole", "s3:PutObject", "arn:aws:s3:::existing-bucket/team/models/blobs/x"],
  ["GatewayRole", "s3:GetObject", "arn:aws:s3:::existing-bucket/private/x"],
  [
    "GatewayRole",
    "secretsmanager:GetSecretValue",
    "arn:aws:secretsmanager:us-east-1:123456789012:secret:hub-token-AbCdEf",
  ],
  ["GatewayRole", "ecs:StopTask", "arn:aws:ecs:us-east-1:123456789012:task/other-cluster/1"],
  ["TaskRole", "s3:PutObject", "arn:aws:s3:::existing-bucket/team/models/blobs/x"],
  ["TasksRole", "s3:DeleteObject", "arn:aws:s3:::existing-bucket/team/models/blobs/x"],
  ["RelayRole", "s3:GetObject", "arn:aws:s3:::existing-bucket/team/models/blobs/x"],
])("the evaluator refuses %s the action %s on %s", async (name, action, resource) => {
  const role = cloud.stack.all("IAM::Role").find(({ id }) => id.includes(name));
  expect(await cloud.iam.verdictOn(role.id, { action, resource })).toBe("ImplicitlyDenied");
});
