// The seconds from a server's start to its first token.

import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { freePort } from "../../support/servers/listen.js";
import { startServer, until } from "../../support/servers/server.js";
import { installLlamaServer } from "../install-peers.js";
import { medianSeconds } from "../speed.js";
import { CACHE_TOKENS, wordsOf } from "./cases.js";
import { answer } from "./our-side.js";

const PROMPT = wordsOf("start", 4);
const DOWNLOAD_MEGABYTES_PER_SECOND = 50;

/** From a cached graph, beside llama-server. A first round brings both files into the system's page cache. */
export async function measureCachedStart({ model, peers, gguf, threads, serving }, rounds) {
  const program = installLlamaServer(peers);
  const runners = {
    ours: () => ourSeconds(model, serving(CACHE_TOKENS)),
    theirs: () => llamaServerSeconds(program, gguf, threads),
  };
  return { ...(await medianSeconds(runners, rounds)), unit: "s" };
}

/** From an empty store and cache, beside the time that the model's bytes take at the Hub's rate. */
export async function measureColdStart({ model, serving }) {
  const options = serving(CACHE_TOKENS);
  const home = mkdtempSync(join(options.home, "empty-"));
  const hub = fork(new URL("slow-hub.js", import.meta.url), [JSON.stringify(model), DOWNLOAD_MEGABYTES_PER_SECOND]);
  try {
    const [url] = await once(hub, "message");
    const ours = await ourSeconds(model, { ...options, home, env: { ...options.env, HF_ENDPOINT: url } });
    const megabytes = model.files.reduce((sum, { sizeBytes }) => sum + sizeBytes / 1e6, 0);
    const detail = `the download alone is ${Math.round(megabytes)} MB at ${DOWNLOAD_MEGABYTES_PER_SECOND} MB/s`;
    return { ours, theirs: megabytes / DOWNLOAD_MEGABYTES_PER_SECOND, unit: "s", detail };
  } finally {
    hub.kill();
    rmSync(home, { recursive: true, force: true });
  }
}

async function ourSeconds(model, options) {
  const startAt = performance.now();
  const server = await startServer({ ...options, args: [...options.args, "--model", model.name] });
  const { firstAt } = await answer(server, model.name, PROMPT, 1).finally(() => server.stop());
  return (firstAt - startAt) / 1000;
}

async function llamaServerSeconds(program, gguf, threads) {
  const port = await freePort();
  const args = [
    ["--model", gguf, "--threads", threads, "--ctx-size", CACHE_TOKENS, "--host", "127.0.0.1", "--port", port],
    // By default it tries the model's size, and runs it once, before it answers.
    ["--fit", "off", "--no-warmup", "--no-webui", "--offline"],
  ];
  const request = { method: "POST", body: JSON.stringify({ prompt: PROMPT, n_predict: 1, temperature: 0 }) };

  const startAt = performance.now();
  const child = spawn(program, args.flat().map(String), { stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(child, "close");
  let log = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    log += text;
  });
  try {
    await until(async () => {
      if (child.exitCode !== null || child.signalCode) throw new Error(`llama-server ended: ${log.slice(-1000)}`);
      const response = await fetch(`http://127.0.0.1:${port}/completion`, request).catch(() => undefined);
      return (await response?.json())?.tokens_predicted === 1;
    });
    const seconds = (performance.now() - startAt) / 1000;
    if (!/(AVX2|NEON) = 1/.test(log)) throw new Error(`This llama-server has no vector kernels: ${log.slice(0, 1000)}`);
    return seconds;
  } finally {
    child.kill();
    await closed;
  }
}
