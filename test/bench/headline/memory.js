// Peak memory with a full KV cache.

import { execFileSync } from "node:child_process";
import { range } from "../../support/data/random.js";
import { startServer } from "../../support/servers/server.js";
import { peakMegabytes } from "../footprint.js";
import { startLlama } from "../llama-cpp.js";
import { wordsOf } from "./cases.js";
import { answer } from "./our-side.js";

/** Several, since a model's context may be shorter than the cache. */
const SEQUENCES = 4;
const SEQUENCE_TOKENS = 2048;
/** The most that llama.cpp computes at once. */
const LLAMA_CHUNK_TOKENS = 512;

export async function measureMemory(run) {
  const [ours, llama, node] = [await ourMegabytes(run), await llamaMegabytes(run), idleNodeMegabytes()];
  const detail = `llama.cpp's ${Math.round(llama)} and an idle Node's ${Math.round(node)}`;
  return { ours, theirs: llama + node, unit: "MB", detail };
}

/** The peaks of the server's process and the model's, added. */
export function servingMegabytes(server) {
  return peakMegabytes(server.pid) + peakMegabytes(server.logs("loading model").at(-1).modelPid);
}

/** Our cache takes memory as it is written, so every token is computed. */
async function ourMegabytes({ model, serving }) {
  const server = await startServer(serving(SEQUENCES * SEQUENCE_TOKENS));
  try {
    const prompts = range(SEQUENCES).map((sequence) => wordsOf(`memory/${sequence}`, SEQUENCE_TOKENS));
    for (const prompt of prompts) await answer(server, model.name, prompt, 1);
    // This fails unless the cache still holds them all.
    for (const prompt of prompts) await answer(server, model.name, prompt, 1, SEQUENCE_TOKENS);
    return servingMegabytes(server);
  } finally {
    await server.stop();
  }
}

/** llama.cpp writes all of its cache as it allocates it, so only the last chunk is computed, for its working memory. */
async function llamaMegabytes({ peers, gguf, threads }) {
  const done = new AbortController();
  try {
    const llama = startLlama(peers, gguf, threads, done.signal);
    // Flash attention needs the less memory.
    await llama.open({ tokens: SEQUENCES * SEQUENCE_TOKENS, sequences: SEQUENCES, attention: "flash" });
    await llama.skip(0, SEQUENCE_TOKENS - LLAMA_CHUNK_TOKENS);
    await llama.generate([wordsOf("memory", LLAMA_CHUNK_TOKENS)], 1);
    return peakMegabytes(llama.pid);
  } finally {
    done.abort();
  }
}

function idleNodeMegabytes() {
  return Number(execFileSync(process.execPath, ["--print", "process.memoryUsage.rss()"], { encoding: "utf8" })) / 1e6;
}
