// The headline: real models on the CPU, beside llama.cpp.

import { statSync } from "node:fs";
import { cpus } from "node:os";
import { basename, join } from "node:path";
import { graphsFolder } from "../../../dist/layers/formats/cached-graph.js";
import { startServer } from "../../support/servers/server.js";
import { home, realModel } from "../cpu.js";
import { installPeers } from "../install-peers.js";
import { timeStream } from "../runners.js";
import { geometricMean } from "../speed.js";
import { measureDivergence } from "./accuracy.js";
import { CACHE_TOKENS } from "./cases.js";
import { measureMemory } from "./memory.js";
import { measureSpeeds, SPEED_CASES } from "./speeds.js";
import { measureCachedStart, measureColdStart } from "./starts.js";

const GGUF_TYPES = { q8: "Q8_0", q4: "Q4_K_M" };
/** Each takes the run and its rounds, and gives both sides' figures. */
const OTHER_CASES = {
  kl: measureDivergence,
  fullCacheMemory: measureMemory,
  cachedStart: measureCachedStart,
  coldStart: measureColdStart,
};
export const HEADLINE_CASES = [...SPEED_CASES, ...Object.keys(OTHER_CASES)];
const DEFAULTS = {
  model: ["allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM3-3B"],
  precision: Object.keys(GGUF_TYPES),
  case: [...SPEED_CASES, "kl"],
  rounds: 3,
};

/** Prints each result as it arrives. Gives each ratio by `model/precision/case`, and their geometric mean by `case`. */
export async function benchHeadline(flags) {
  const { model: names, precision: precisions, case: cases, rounds, threads } = { ...DEFAULTS, ...flags };
  const unknown = precisions.find((precision) => !(precision in GGUF_TYPES));
  if (unknown) throw new Error(`--precision is ${unknown}: use q8 or q4.`);
  const peers = installPeers(join(home, "peers"));
  console.log(
    `${cpus()[0].model}, ${threads} threads. Each line has our figure, the peer's, and ours over the peer's.`,
  );

  const table = {};
  for (const name of names) {
    const model = await realModel(name);
    const setups = {};
    for (const precision of precisions) {
      const gguf = peers.toGguf(model, GGUF_TYPES[precision]);
      const serving = (cacheTokens) => servingOptions(precision, threads, cacheTokens);
      console.log(`\n${name} at ${precision}, beside ${GGUF_TYPES[precision]}`);
      const run = { model, peers, gguf, threads, serving };
      table[`${basename(name)}/${precision}`] = await benchRun(run, { cases, rounds: Number(rounds), setups });
    }
  }
  return summarize(table);
}

function servingOptions(precision, threads, cacheTokens) {
  return {
    home,
    args: ["--device", "cpu", "--precision", precision, "--threads", threads],
    // llama.cpp does not speculate here, and an answer to a random prompt repeats itself.
    env: { PILOTLIGHT_SPECULATION: "off", PILOTLIGHT_KV_CACHE_TOKENS: String(cacheTokens) },
  };
}

/** One model at one precision. Gives the ratio of each case. */
async function benchRun(run, { cases, rounds, setups }) {
  const ratios = {};
  function report(name, { ours, theirs, unit, detail }) {
    ratios[name] = ours / theirs;
    const figures = [ours, theirs].map((figure) => String(Number(figure.toPrecision(4))).padStart(10)).join("");
    console.log(
      `  ${name.padEnd(16)}${figures} ${unit.padEnd(9)}${ratios[name].toFixed(3)}  ${detail ?? ""}`.trimEnd(),
    );
  }

  const { graphFolder, weightsBytes } = await compile(run);
  report("weights", { ours: weightsBytes / 1e6, theirs: statSync(run.gguf).size / 1e6, unit: "MB" });
  if (cases.some((name) => SPEED_CASES.includes(name))) await measureSpeeds(run, { cases, rounds, setups }, report);
  if (SPEED_CASES.every((name) => name in ratios)) {
    ratios.mean = geometricMean(SPEED_CASES.map((name) => ratios[name]));
    console.log(`  The geometric mean of the speeds' ratios is ${ratios.mean.toFixed(3)}.`);
  }
  for (const name of cases.filter((name) => name in OTHER_CASES)) {
    report(name, await OTHER_CASES[name]({ ...run, graphFolder }, rounds));
  }
  return ratios;
}

/** Has a server of its own compile the graph, unless it is cached, so that compiling counts in no other's memory. */
async function compile({ model, serving }) {
  const server = await startServer(serving(CACHE_TOKENS));
  try {
    const { chunks } = await timeStream(server, "/v1/completions", { model: model.name, prompt: "A", max_tokens: 1 });
    const graphFolder = join(graphsFolder(join(home, "cache")), chunks[0].system_fingerprint);
    return { graphFolder, weightsBytes: server.logs("loading model").at(-1).weightsBytes };
  } finally {
    await server.stop();
  }
}

function summarize(table) {
  const runs = Object.values(table);
  const means = Object.keys(runs[0]).map((name) => [name, geometricMean(runs.map((ratios) => ratios[name]))]);
  const rounded = (entries) => entries.map(([name, ratio]) => [name, Number(ratio.toFixed(3))]);
  const rows = [...Object.entries(table).map(([run, ratios]) => [run, Object.entries(ratios)]), ["all", means]];
  console.log("\nOurs over the peer's. `all` is the geometric mean.");
  console.table(Object.fromEntries(rows.map(([run, entries]) => [run, Object.fromEntries(rounded(entries))])));

  const each = rows.slice(0, -1).flatMap(([run, entries]) => entries.map(([name, ratio]) => [`${run}/${name}`, ratio]));
  return Object.fromEntries(rounded([...means, ...each]));
}
