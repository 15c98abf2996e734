// The commands for keys, usage and loaded models, beside real servers. USAGE_REQUESTS=10000 runs the load at its full size.

import { statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startTinyHub } from "../cloud/tiny-hub.js";
import { exhaust, MixedLoad } from "../support/contracts/usage.js";
import { range } from "../support/data/random.js";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { scratchFolders } from "../support/scratch.js";
import { runCli, startServer } from "../support/servers/server.js";
import { addKey, bearing, teamIn } from "../support/servers/team.js";

const REQUESTS = Number(process.env.USAGE_REQUESTS ?? 420);
const MODELS = { text: "acme/tiny", embedding: "acme/embedder" };

const newFolder = scratchFolders();
const home = newFolder();
const { keys } = teamIn(join(home, "store"));
const cli = (...args) => runCli(args, { home });
const jsonOf = async (...args) => JSON.parse((await cli(...args, "--json")).stdout);

let hub;
beforeAll(async () => {
  hub = await startTinyHub(newFolder(), [MODELS.text]);
  hub.push(MODELS.embedding, writeTinyEncoder("bert", newFolder()));
});
afterAll(() => hub.close());

async function serve(env) {
  const server = await startServer({ home, env: { HF_ENDPOINT: hub.url, PILOTLIGHT_DEVICE: "cpu", ...env } });
  onTestFinished(() => server.stop());
  return server;
}

test("ps, warm and stop find the running server and its key by themselves, and say when none runs", async () => {
  const own = newFolder();
  const run = (...args) => runCli(args, { home: own });
  const env = { HF_ENDPOINT: hub.url, PILOTLIGHT_DEVICE: "cpu", PILOTLIGHT_API_KEY: "known-to-the-server-alone" };
  const server = await startServer({ home: own, env });
  onTestFinished(() => server.stop());
  expect(statSync(join(own, "store", "servers")).mode & 0o077).toBe(0);

  expect((await run("warm", MODELS.text)).stdout).toBe("acme/tiny is loaded, and held until stopped.\n");
  const hold = JSON.parse((await run("warm", MODELS.embedding, "--for", "1h30m", "--json")).stdout);
  expect(hold).toMatchObject({ held: true, seconds: 5400 });
  const [text, embedding] = JSON.parse((await run("ps", "--json")).stdout);
  expect(text).toMatchObject({ model: MODELS.text, state: "ready", device: "cpu", jobs: 0, held: true });
  expect(Math.min(text.memoryBytes, text.residentBytes)).toBeGreaterThan(0);
  expect(Date.parse(embedding.heldUntil)).toBeGreaterThan(Date.now() + 3_600_000);
  expect((await run("stop", "ACME/Tiny")).stdout).toBe("Unloaded acme/tiny.\n");
  expect((await run("ps")).stdout).toMatch(/^MODEL .*\nacme\/embedder +cpu +builtin .* held until [\d :-]+\n$/);

  for (const [args, message] of [
    [["warm", MODELS.text, "--for", "2"], /--for is "2"/],
    [["warm", "acme/absent"], /acme\/absent/],
    [["ps", "--port", "1"], `Use --port with ${new URL(server.url).port}.`],
  ]) {
    expect(await run(...args)).toMatchObject({ code: 1, stderr: expect.stringMatching(message) });
  }
  await server.stop("SIGKILL");
  expect(await run("ps")).toMatchObject({ code: 1, stderr: expect.stringMatching(/No server is running.*serve/) });
});

test("keys are added, listed and revoked while a server runs, and bad input gets one line", async () => {
  const { url, output } = await serve();
  const statusWith = async (key) => (await fetch(`${url}/v1/models`, bearing(key))).status;
  expect(await statusWith()).toBe(200);

  const limits = ["--models", "acme/*", "--models", "gpt2", "--tokens-per-day", "500", "--concurrency", "2"];
  const added = await jsonOf("keys", "add", "Web", ...limits, "--expires", "2999-01-01");
  expect(added).toEqual({ name: "Web", key: expect.any(String) });
  expect([await statusWith(), await statusWith(added.key)]).toEqual([401, 200]);
  expect(statSync(join(home, "store", "keys")).mode & 0o077).toBe(0);
  expect(await jsonOf("keys", "list")).toEqual([
    {
      name: "Web",
      admin: false,
      models: ["acme/*", "gpt2"],
      tokensPerDay: 500,
      concurrency: 2,
      createdAt: expect.any(String),
      expiresAt: "2999-01-01T00:00:00.000Z",
    },
  ]);

  for (const [args, message] of [
    [["add", "web"], /already/],
    [["add", "x", "--concurrency", "1.5"], /--concurrency is "1.5"/],
    [["add", "x", "--expires", "2001-01-01"], /--expires is/],
    [["add", "x", "--expires", "999999999d"], /--expires is/],
    [["add", "x", "--models", "acme/tiny@v1"], /--models is/],
    [["revoke", "../store"], /not a key's name/],
    [["revoke", "x"], /no key named x/],
  ]) {
    const { code, stdout, stderr } = await cli("keys", ...args);
    expect([code, stdout, stderr.trim().split("\n")]).toEqual([1, "", [expect.stringMatching(message)]]);
  }

  await cli("keys", "revoke", "web");
  expect([await statusWith(), await statusWith(added.key)]).toEqual([401, 401]);
  expect(output.stderr).not.toContain(added.key);
});

test("after mixed requests, hang-ups and a kill -9, usage is the sum of the replies and of what was cancelled", async () => {
  const secrets = {
    ann: await addKey(keys, "ann"),
    bob: await addKey(keys, "bob", { tokensPerDay: 1e9 }),
    cat: await addKey(keys, "cat", { concurrency: 1000, models: ["acme/*"] }),
  };
  const load = new MixedLoad(secrets, MODELS);
  const outcomes = new Set();
  for (const _ of range(2)) {
    const server = await serve();
    await load.send(server.url, REQUESTS / 2, 16, () => server.logs("job"));
    for (const { outcome } of server.logs("job")) outcomes.add(outcome);
    // A job is logged just before it is recorded, so the server is first seen to have gone on.
    await fetch(`${server.url}/health`);
    await server.stop("SIGKILL");
  }
  expect(outcomes).toEqual(new Set(["done", "cancelled"]));
  expect(await jsonOf("usage")).toEqual(load.rows);
  expect((await cli("usage")).stdout).toMatch(
    /^KEY +MODEL +REQUESTS +INPUT TOKENS +OUTPUT TOKENS\nann +acme\/embedder/,
  );
});

test("two servers share a daily limit, one key's prompts are cached for it alone, and a shutdown loses no usage", async () => {
  const [one, two] = await Promise.all([serve({ PILOTLIGHT_SHUTDOWN_SECONDS: "0" }), serve()]);
  const limited = await addKey(keys, "limited", { tokensPerDay: 500 });
  const counts = await Promise.all([one, two].map(({ url }) => exhaust(url, limited, MODELS.text, 3)));
  expect(counts[0] + counts[1]).toBeGreaterThanOrEqual(50);
  expect(counts[0] + counts[1]).toBeLessThan(50 + 6);

  const [dan, eve, fay] = await Promise.all(["dan", "eve", "fay"].map((name) => addKey(keys, name)));
  const complete = (key, fields) =>
    one.client.completions.create({ model: MODELS.text, prompt: range(200), max_tokens: 1, ...fields }, bearing(key));
  const cachedFor = async (key) => (await complete(key)).usage.prompt_tokens_details.cached_tokens;
  expect([await cachedFor(dan), await cachedFor(eve), await cachedFor(dan)]).toEqual([0, 0, 192]);

  const stream = await complete(fay, { max_tokens: 16_000, ignore_eos: true, stream: true });
  await stream[Symbol.asyncIterator]().next();
  await one.stop();
  const row = (await jsonOf("usage")).find(({ key }) => key === "fay");
  expect([row.inputTokens, row.outputTokens > 0, row.outputTokens < 16_000]).toEqual([200, true, true]);
});
