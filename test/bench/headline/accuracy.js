// Each side's mean KL divergence from PyTorch at fp32, in nats, over the whole vocabulary.

import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { logSumExp } from "../../../dist/layers/engine/sampling/logits.js";
import { range } from "../../support/data/random.js";
import { execute, made, NODE_LLAMA_CPP } from "../install-peers.js";
import { startLlama } from "../llama-cpp.js";

const WINDOW_TOKENS = 512;
/** Prose and code from llama.cpp's source, whose release is pinned. */
const TEXTS = ["CONTRIBUTING.md", "examples/simple/simple.cpp"];

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

export async function measureDivergence({ model, peers, gguf, graphFolder, threads }) {
  const windows = referenceOf(peers, model);
  const theirs = await llamaDivergences(peers, gguf, windows, threads);
  const args = [here("our-divergences.js"), model.folder, graphFolder, threads, JSON.stringify(windows)];
  const ours = JSON.parse(execFileSync(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] }));
  return { ours: mean(ours), theirs: mean(theirs), unit: "nats" };
}

/** Each window's `tokens`, and the `path` of its log probabilities. They are computed once. */
export function referenceOf(peers, { folder, stem }) {
  const texts = TEXTS.map((name) => join(peers.source, name));
  const reference = made(`${stem}-reference-${NODE_LLAMA_CPP}`, (path) =>
    execute(peers.python, here("reference.py"), folder, path, String(WINDOW_TOKENS), ...texts),
  );
  const windows = JSON.parse(readFileSync(join(reference, "windows.json"), "utf8"));
  return windows.map((tokens, index) => ({ tokens, path: join(reference, `${index}.f32`) }));
}

/** llama.cpp's divergence in each window. It is computed once, and kept beside the reference. */
export async function llamaDivergences(peers, gguf, windows, threads) {
  const kept = join(windows[0].path, "..", `${basename(gguf)}.json`);
  if (existsSync(kept)) return JSON.parse(readFileSync(kept, "utf8"));

  const done = new AbortController();
  const llama = startLlama(peers, gguf, threads, done.signal);
  const logitsPath = `${kept}.logits`;
  const divergences = [];
  try {
    for (const { tokens, path } of windows) {
      await llama.open({ tokens: tokens.length, attention: "flash" });
      await llama.writeLogits(tokens, logitsPath);
      const [exact, logits] = [readRows(path, tokens.length), readRows(logitsPath, tokens.length)];
      divergences.push(mean(exact.map((row, position) => divergence(row, logits[position]))));
    }
  } finally {
    done.abort();
    rmSync(logitsPath, { force: true });
  }
  writeFileSync(kept, JSON.stringify(divergences));
  return divergences;
}

export const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

export function readRows(path, count) {
  const bytes = readFileSync(path);
  const values = new Float32Array(bytes.buffer, bytes.byteOffset, bytes.length / Float32Array.BYTES_PER_ELEMENT);
  const width = values.length / count;
  return range(count).map((row) => values.subarray(row * width, (row + 1) * width));
}

export function divergence(exactLogprobs, logits) {
  if (logits.length !== exactLogprobs.length) throw new Error("The vocabularies differ in size.");
  const logSum = logSumExp(logits);
  let total = 0;
  for (let token = 0; token < logits.length; token++) {
    total += Math.exp(exactLogprobs[token]) * (exactLogprobs[token] - (logits[token] - logSum));
  }
  return total;
}
