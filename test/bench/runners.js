// A runner takes a trial, and returns the seconds that its timed part took.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { createInterface } from "node:readline";
import { range } from "../support/data/random.js";

/** Special tokens have no text, so one that came first would hide from the client when decoding began. */
const NO_SPECIAL_TOKENS = Object.fromEntries(range(17).map((token) => [token, -100]));

/** Times one stream of exactly `max_tokens`, as its client sees it. */
export async function timeStream({ url }, path, fields) {
  const streaming = { stream: true, stream_options: { include_usage: true } };
  const body = JSON.stringify({ logit_bias: NO_SPECIAL_TOKENS, ...fields, ...streaming, ignore_eos: true });
  // The client shares the model's cores, and `fetch` would take more of them.
  const [response] = await once(request(url + path, { method: "POST" }).end(body), "response");
  let firstAt;
  let text = "";
  for await (const piece of response.setEncoding("utf8")) {
    if (!firstAt && /"(text|content)":"[^"]|"finish_reason":"/.test(piece)) firstAt = performance.now();
    text += piece;
  }
  const endAt = performance.now();

  const chunks = [...text.matchAll(/^data: (\{.*)$/gm)].map(([, json]) => JSON.parse(json));
  const usage = chunks.at(-1)?.usage;
  if (usage?.completion_tokens !== fields.max_tokens) throw new Error(`Pilotlight did not finish: ${text.slice(-400)}`);
  return { firstAt, endAt, chunks, usage };
}

/** Times one completion. Only a prompt that was `seen` may come from the prefix cache. */
export async function complete(server, model, prompt, newTokens, { temperature = 0, seen = false } = {}) {
  const fields = { model, prompt, max_tokens: newTokens, temperature };
  const { firstAt, endAt, chunks, usage } = await timeStream(server, "/v1/completions", fields);
  if (usage.prompt_tokens_details.cached_tokens > 0 && !seen)
    throw new Error("A prompt was answered from the prefix cache.");
  return { firstAt, endAt, text: chunks.map(({ choices }) => choices[0]?.text).join("") };
}

export function pilotlight(server, model) {
  return async ({ prompts, newTokens, timesPrompt, temperature }) => {
    const startAt = performance.now();
    const streams = await Promise.all(
      prompts.map((prompt) => complete(server, model, prompt, newTokens, { temperature })),
    );
    return (Math.max(...streams.map(({ endAt }) => endAt)) - (timesPrompt ? startAt : streams[0].firstAt)) / 1000;
  };
}

/** Starts a peer program, which answers each line with a line of JSON. It ends when its input does. */
export function startPeer(command, args, signal) {
  const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  signal.addEventListener("abort", () => child.stdin.end());
  return {
    pid: child.pid,
    async ask(line) {
      child.stdin.write(`${line}\n`);
      const { value, done } = await lines.next();
      if (done) throw new Error(`The peer ${command} ${args[0]} ended.`);
      return JSON.parse(value);
    },
  };
}

/** A runner whose program reads each trial as JSON. */
export function peer(command, args, signal) {
  const { ask } = startPeer(command, args, signal);
  return (trial) => ask(JSON.stringify(trial));
}
