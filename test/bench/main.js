// The flags and the method are in docs/performance.md.

import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { benchCpu, SMALL_MODEL_CASES } from "./cpu.js";
import { benchDiffusionStep } from "./diffusion-step.js";
import { FEATURE_CASES } from "./features.js";
import { benchGguf } from "./gguf.js";
import { benchGpu } from "./gpu.js";
import { benchHeadline, HEADLINE_CASES } from "./headline/main.js";
import { benchEmbed, benchRerank } from "./retrieval.js";
import { benchSpeech } from "./speech.js";
import { benchStalls } from "./stalls.js";
import { benchTranscription } from "./transcription.js";

const { values: flags } = parseArgs({
  options: {
    json: { type: "boolean" },
    device: { type: "string", default: "cpu" },
    rounds: { type: "string" },
    case: { type: "string", multiple: true },
    shape: { type: "string", multiple: true },
    precision: { type: "string", multiple: true },
    // For the CPU.
    model: { type: "string", multiple: true },
    threads: { type: "string", default: String(Math.min(4, availableParallelism())) },
    // For a GPU, and for diffusion.
    python: { type: "string" },
    compiled: { type: "boolean" },
  },
});
if (process.platform !== "linux") throw new Error("The benchmark needs Linux.");
/** The cases that need no peer for text. Only `stalls` is among the default cases. */
const STANDALONE = {
  stalls: benchStalls,
  diffusionStep: benchDiffusionStep,
  speech: benchSpeech,
  gguf: benchGguf,
  embed: benchEmbed,
  rerank: benchRerank,
  transcription: benchTranscription,
};
if (flags.model && (flags.shape || flags.device !== "cpu"))
  throw new Error("--model goes with no --shape or --device.");
const isWhole = flags.device === "cpu" && !flags.case && (flags.shape || !(flags.model || flags.precision));
const standalone = flags.case?.filter((name) => name in STANDALONE) ?? (isWhole ? ["stalls"] : []);
const texts = flags.case?.filter((name) => !(name in STANDALONE));

const ratios = {};
/** Runs these cases, or with none named, the benchmark's own default ones. */
async function run(bench, cases) {
  if (cases?.length !== 0) Object.assign(ratios, await bench({ ...flags, ...(cases && { case: cases }) }));
}

if (flags.device !== "cpu") await run(benchGpu, texts);
else if (flags.shape) await run(benchCpu, texts);
else {
  const known = [...HEADLINE_CASES, ...SMALL_MODEL_CASES, ...Object.keys(STANDALONE)];
  const unknown = texts?.find((name) => !known.includes(name));
  if (unknown) throw new Error(`--case is ${unknown}: use one of ${known.join(", ")}.`);
  const among = (names) => texts?.filter((name) => names.includes(name));
  await run(benchHeadline, among(HEADLINE_CASES));
  await run(benchCpu, among(SMALL_MODEL_CASES) ?? (isWhole ? Object.keys(FEATURE_CASES) : []));
}
for (const name of standalone) Object.assign(ratios, await STANDALONE[name](flags));
if (flags.json) console.log(JSON.stringify({ ratios }));
