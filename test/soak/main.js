// docs/operations.md says what this does, and has its figures.

import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { parseArgs } from "node:util";
import { range } from "../support/data/random.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { scrape } from "../support/servers/metrics.js";
import { startServer, until } from "../support/servers/server.js";
import { slowDownloads } from "../support/servers/slow-download.js";
import { LoadGenerator } from "./load-generator.js";
import { installModels, MODELS } from "./models.js";
import { recordBaseline } from "./requests.js";
import { prepareScenarios } from "./scenarios.js";

const ROUNDS = 20;
const WARM_UP_ROUNDS = 5;
const QUEUE = 64;
const MAX_GROWTH = 1.1;
const ADMIN_KEY = randomUUID();

const { values: flags } = parseArgs({
  options: { minutes: { type: "string", default: "20" }, precision: { type: "string", default: "q8" } },
});
const roundSeconds = (60 * Number(flags.minutes)) / ROUNDS;
if (!(roundSeconds > 0)) throw new Error(`--minutes is "${flags.minutes}". Use a number above 0.`);

// A new process hides a leak, so one model is killed only during the warm-up.
const { longLived, restarted, llamaCpp, withDraft } = MODELS;
function victimOf(round) {
  if (round % 2 === 1) return restarted;
  return round < WARM_UP_ROUNDS ? longLived : llamaCpp;
}

/** The models whose processes last, and so must not grow. */
const WATCHED = [longLived, withDraft, MODELS.embedder, MODELS.reranker, MODELS.transcriber];

const metricsOf = (server) => scrape(`${server.url}/key/${ADMIN_KEY}`);

/** Traffic with a burst, and in two rounds of three a killed model. The idle server's metrics are then read. */
async function runRound(server, load, round) {
  const traffic = load.run(roundSeconds);
  const memory = minMemory(server, traffic);
  await setTimeout((1000 * roundSeconds) / 3);
  await load.burst(2 * QUEUE);
  const victim = victimOf(round);
  if (round % 3 !== 1) {
    load.killed.add(victim);
    process.kill(server.logs("loading model").findLast(({ model }) => model === victim).modelPid, "SIGKILL");
  }
  await traffic;
  await server.client.completions.create({ model: victim, prompt: "a" });
  load.killed.clear();

  // A model reports its usage a moment after its last step.
  const held = (metric) => metric("queue_used") + metric("cache_used_blocks");
  await until(async () => held(await metricsOf(server)) === 0, 10).catch(() => {});
  return { held: held(await metricsOf(server)), megabytes: await memory };
}

/** The least resident memory during the traffic: garbage raises the peaks, and only a leak the minimum. */
async function minMemory(server, traffic) {
  const least = {};
  const note = (field, bytes = Infinity) => {
    least[field] = Math.min(least[field] ?? Infinity, Math.round(bytes / 1e6));
  };
  do {
    const metric = await metricsOf(server);
    note("server", metric("server_resident_bytes"));
    for (const model of WATCHED) note(model, metric("model_resident_bytes", { model }));
  } while (await Promise.race([traffic, setTimeout(1000, "going on")]));
  return least;
}

/** Compares the memory of the last five rounds with the five after the warm-up. */
function memoryGrowth(rounds, field) {
  const sizes = rounds.slice(WARM_UP_ROUNDS).map((round) => round.megabytes[field]);
  const [early, late] = [Math.min(...sizes.slice(0, 5)), Math.min(...sizes.slice(-5))];
  return { measured: `${early} MB, then ${late} MB`, met: Number.isFinite(early) && late <= MAX_GROWTH * early };
}

/** Adds a named key, and gives the server's address with that key in its path. */
async function urlWithNewKey({ client, url }, name) {
  const { key } = await client.post(`${url}/keys`, { body: { name } });
  return `${url}/key/${key}`;
}

async function soak(server, download) {
  const urls = await Promise.all(["first", "second"].map((name) => urlWithNewKey(server, name)));
  const load = new LoadGenerator(urls, await recordBaseline(urls[0]), await prepareScenarios(server, download));
  const { system_fingerprint } = await server.client.completions.create({ model: longLived, prompt: "a" });
  console.log(`The built-in engine runs ${system_fingerprint}.`);
  const rounds = [];
  for (const round of range(ROUNDS)) {
    rounds.push(await runRound(server, load, round));
    console.log(JSON.stringify({ round: round + 1, ...rounds[round], ...load.outcomes, faults: load.faults.length }));
  }

  const metric = await metricsOf(server);
  const happened = (count = 0) => ({ measured: count, met: count > 0 });
  const never = (count) => ({ measured: count, met: count === 0 });
  const checks = {
    "answers that were right": happened(load.outcomes.answered),
    "wrong texts, hangs and other faults": never(load.faults.length),
    "idle periods with a KV block or a queue slot still held": never(rounds.filter(({ held }) => held !== 0).length),
    "429s, each with Retry-After": happened(load.outcomes.queue_full),
    "clients that hung up": happened(load.outcomes["gave up"]),
    "processes killed": happened(metric("model_unloads_total", { reason: "ended" })),
    "requests that died with one": happened(load.outcomes.model_crashed),
    "preemptions in the long-lived model": happened(metric("preemptions_total", { model: longLived })),
    "prompt tokens from the cache": happened(metric("cached_tokens_total")),
    "draft tokens accepted": happened(metric("accepted_draft_tokens_total", { model: withDraft })),
  };
  for (const [name, count] of Object.entries(load.successes)) checks[`right: ${name}`] = happened(count);
  for (const name of ["server", ...WATCHED]) checks[`memory: ${name}`] = memoryGrowth(rounds, name);
  for (const fault of load.faults.slice(0, 10)) console.error(JSON.stringify(fault));
  console.table(checks);
  console.log(`${metric("generated_tokens_total")} tokens. The slowest reply took ${Math.round(load.slowestMs)} ms.`);
  return Object.values(checks).every(({ met }) => met);
}

const home = mkdtempSync(join(tmpdir(), "pilotlight-soak-"));
const hub = await startFakeHub();
const { args, env } = installModels(home, hub);
const server = await startServer({
  home,
  args: ["--device", "cpu", "--precision", flags.precision, "--threads", "1", ...args],
  // The KV cache is small, so that sequences are preempted.
  env: {
    ...env,
    PILOTLIGHT_API_KEY: ADMIN_KEY,
    PILOTLIGHT_MAX_QUEUE: String(QUEUE),
    PILOTLIGHT_KV_CACHE_TOKENS: "2048",
  },
});
try {
  process.exitCode = (await soak(server, slowDownloads(hub))) ? 0 : 1;
} finally {
  await server.stop();
  hub.close();
  rmSync(home, { recursive: true });
}
