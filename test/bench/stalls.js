// Whether one caller holds up the others: a short request behind a long prompt, and a stream beside heavy requests.

import { once } from "node:events";
import { request } from "node:http";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { randomTokens, range, uniform } from "../support/data/random.js";
import { startServer } from "../support/servers/server.js";
import { complete, timeStream } from "./runners.js";
import { median } from "./speed.js";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const LIMITS = { timesAlone: 3, gapSeconds: 1 };
const SAMPLES_PER_ROUND = 3;

const home = fileURLToPath(new URL("../../.cache/bench", import.meta.url));
const hi = { model: MODEL, messages: [{ role: "user", content: "hi" }], max_tokens: 1 };

const WORDS = "the keeper of a light went up its stairs each evening and wrote down what weather came".split(" ");
const prose = (seed, count) =>
  Array.from(uniform(seed, count), (value) => WORDS[Math.floor(value * WORDS.length)]).join(" ");
const under = (schema) => ({ ...hi, response_format: { type: "json_schema", json_schema: { name: "s", schema } } });
const patterned = (index) => [`field${index}`, { type: "string", pattern: `^[a-z]{${1 + (index % 9)}}-${index}$` }];
const many = { model: MODEL, prompt: "Once upon a time", n: 128, max_tokens: 4 };

/** Each is a path, the status that it should get, and the bodies to send at once. The first schema loads the grammars' code. */
const HEAVY = {
  "128 prompts of 7,900 words, the last too long": [
    "/v1/completions",
    400,
    { model: MODEL, prompt: range(128).map((index) => prose(`${index}`, index < 127 ? 7900 : 9000)), max_tokens: 1 },
  ],
  "/tokenize of 131,000 letters": ["/tokenize", 200, { model: MODEL, prompt: "a".repeat(131_000) }],
  "the first schema": [
    "/v1/chat/completions",
    200,
    under({ type: "object", properties: { name: { type: "string" } } }),
  ],
  "a schema of 600 patterns": [
    "/v1/chat/completions",
    200,
    under({ type: "object", properties: Object.fromEntries(range(600).map(patterned)) }),
  ],
  "two requests with n: 128": ["/v1/completions", 200, many, many],
  "a prompt of 1,500 tokens": ["/v1/completions", 200, { model: MODEL, prompt: longPrompt("heavy"), max_tokens: 1 }],
};

function longPrompt(seed) {
  return randomTokens(`stalls/${seed}`, 1500, { from: 1000, below: 20_000 });
}

/** Prints a table, and gives how many times as long a short request waits behind a long prompt as alone. */
export async function benchStalls({ threads, rounds = 7 }) {
  const server = await startServer({ home, args: ["--device", "cpu", "--threads", threads] });
  try {
    for (const _ of range(10)) await firstTokenMs(server);
    const { alone, behind } = await shortBehindLong(server, Number(rounds));
    const [usual, worst] = [median(behind), Math.max(...behind)].map((ms) => Number((ms / median(alone)).toFixed(2)));
    console.log(
      `shortBehindLong: ${usual} times the ${median(alone).toFixed(0)} ms alone (limit ${LIMITS.timesAlone})`,
    );
    console.log(`The slowest of ${behind.length} took ${worst} times as long.`);

    const table = {};
    for (const [name, [path, status, ...bodies]] of Object.entries(HEAVY)) {
      const gap = await longestGapSeconds(server, () =>
        Promise.all(bodies.map((body) => post(server, path, body, status))),
      );
      table[name] = { "longest gap, s": Number(gap.toFixed(2)), met: gap < LIMITS.gapSeconds };
    }
    console.table(table);
    return { shortBehindLong: usual };
  } finally {
    await server.stop();
  }
}

let greetings = 0;

/** Each system prompt begins otherwise, or all of the request but a token would come from the prefix cache. */
async function firstTokenMs(server) {
  const system = { role: "system", content: `${greetings++}. You are a helpful assistant, and answer in a few words.` };
  const body = { ...hi, messages: [system, ...hi.messages] };
  const startAt = performance.now();
  return (await timeStream(server, "/v1/chat/completions", body)).firstAt - startAt;
}

/** The short requests come at any point of a step, and each is answered while the long prompt is still in prefill. */
async function shortBehindLong(server, rounds) {
  const times = { alone: [], behind: [] };
  for (const round of range(rounds)) {
    const pausesMs = uniform(`pauses/${round}`, SAMPLES_PER_ROUND).map((value) => 100 + 200 * value);
    const sample = async (list) => {
      for (const pauseMs of pausesMs) list.push(await setTimeout(pauseMs).then(() => firstTokenMs(server)));
      return performance.now();
    };
    await sample(times.alone);
    const [long, sampledAt] = await Promise.all([complete(server, MODEL, longPrompt(round), 1), sample(times.behind)]);
    if (long.firstAt < sampledAt)
      throw new Error("The long prompt's prefill ended before the short requests were answered.");
  }
  return times;
}

async function post({ url }, path, body, status) {
  const response = await fetch(url + path, { method: "POST", body: JSON.stringify(body) });
  const text = await response.text();
  if (response.status !== status) throw new Error(`${path} answered ${response.status}: ${text.slice(0, 300)}`);
}

/** The longest gap between two chunks of a stream that runs from before `work` until after it. */
async function longestGapSeconds({ url }, work) {
  const body = {
    model: MODEL,
    prompt: "1, 2, 3, 4,",
    max_tokens: 8000,
    temperature: 0,
    ignore_eos: true,
    stream: true,
  };
  const [response] = await once(
    request(`${url}/v1/completions`, { method: "POST" }).end(JSON.stringify(body)),
    "response",
  );
  const times = [];
  response.setEncoding("utf8").on("data", (piece) => piece.includes("data:") && times.push(performance.now()));
  await once(response, "data");
  await work();
  await once(response, "data");
  response.destroy();
  return Math.max(...times.slice(1).map((time, index) => time - times[index])) / 1000;
}
