// Small models and random ones on the CPU, beside llama.cpp and PyTorch.

import { mkdirSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs";
import { cpus } from "node:os";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { FolderBlobs } from "../../dist/layers/store/blobs/folder.js";
import { locate } from "../../dist/layers/store/cache/local-copies.js";
import { Store } from "../../dist/layers/store/store.js";
import { range } from "../support/data/random.js";
import { runCli, startServer } from "../support/servers/server.js";
import { measureBandwidth } from "./bandwidth.js";
import { FEATURE_CASES } from "./features.js";
import { reportFootprint } from "./footprint.js";
import { installPeers } from "./install-peers.js";
import { llamaRunner, startLlama } from "./llama-cpp.js";
import { writeRandomCheckpoint } from "./random-checkpoint.js";
import { peer, pilotlight } from "./runners.js";
import { compare, geometricMean, roundedSpeeds, trialOf } from "./speed.js";

/** The shapes that have real weights. */
const MODELS = { "135M": "HuggingFaceTB/SmolLM2-135M-Instruct", experts: "ibm-granite/granite-3.1-1b-a400m-instruct" };
const PEER_CASES = ["decode", "decodeLong", "batch8", "prefill"];
/** These are written for the 135M model at q8. */
export const SMALL_MODEL_CASES = [...Object.keys(FEATURE_CASES), "footprint"];
const DEFAULTS = {
  shape: ["135M"],
  precision: ["q8"],
  case: [...PEER_CASES, ...SMALL_MODEL_CASES],
  rounds: 7,
};
/** Small enough that the run fills it, so that unused KV cache does not loosen the memory limit. */
const KV_CACHE_TOKENS = "4096";
/** V8 compiles the server's streaming code, on the model's cores, during its first few thousand tokens. Only a small model shows it. */
const WARM_UP_BATCHES = 12;

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
export const home = here("../../.cache/bench");

/** Prints its tables, and gives the ratio of each case: by `shape/precision/case` if several of those ran. */
export async function benchCpu(flags) {
  const options = { ...DEFAULTS, ...flags };
  const peers = installPeers(join(home, "peers"));
  const several = options.shape.length * options.precision.length > 1;
  const ratios = {};
  for (const shape of options.shape) {
    const model = shape in MODELS ? await realModel(MODELS[shape]) : await randomModel(shape, await realModel());
    for (const precision of options.precision) {
      const found = await benchModel(model, precision, peers, options);
      for (const name in found) ratios[several ? `${shape}/${precision}/${name}` : name] = found[name];
    }
  }
  return ratios;
}

/** Pulls the model. Its folder has the store's own blobs under their file names, so that the peers read the very same weights. */
export async function realModel(name = MODELS["135M"]) {
  const { code, stderr } = await runCli(["pull", name], { home });
  if (code !== 0) throw new Error(stderr);
  const store = new Store(new FolderBlobs(join(home, "store")));
  const { commit, files } = await store.find({ repository: name, revision: "main" });
  const folder = join(home, `model-${basename(name)}`);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
  for (const [file, blob] of locate(store, files)) symlinkSync(blob, join(folder, file));
  const kinds = { isDefault: name === MODELS["135M"], hasExperts: name === MODELS.experts };
  return { name, commit, files, folder, stem: join(home, commit), ...kinds };
}

/** The 135M model's rows are too short for most of Q4_K_M's blocks, which would leave it at over 6 bits. */
export function ggufTypeOf(precision) {
  const type = { q8: "Q8_0", q4: "Q4_0" }[precision];
  if (!type) throw new Error(`--precision is ${precision}: use q8 or q4.`);
  return type;
}

/** llama.cpp's converter takes only tokenizers that it knows, so this model extends the real one's vocabulary. */
async function randomModel(shape, real) {
  const folder = join(home, `random-cpu-${shape}`);
  const read = (name) => [name, JSON.parse(readFileSync(join(real.folder, name), "utf8"))];
  await writeRandomCheckpoint(shape, folder, Object.fromEntries(["tokenizer.json", "tokenizer_config.json"].map(read)));
  // The converter expects a Qwen 3.5 to have its heads for multi-token prediction.
  const converterFlags = shape === "hybrid" ? ["--no-mtp"] : [];
  return { name: shape, folder, stem: join(home, shape), aliases: `${shape}=${folder}`, converterFlags };
}

async function benchModel(model, precision, peers, { threads, rounds, case: cases }) {
  const options = {
    home,
    args: ["--device", "cpu", "--precision", precision, "--threads", threads],
    env: {
      // The peers do not speculate, and an answer to a random prompt repeats itself.
      PILOTLIGHT_SPECULATION: "off",
      PILOTLIGHT_KV_CACHE_TOKENS: KV_CACHE_TOKENS,
      PILOTLIGHT_ALIASES: model.aliases,
    },
  };
  const gguf = peers.toGguf(model, ggufTypeOf(precision));
  // PyTorch has no 4-bit mode, and the cases without a peer are written for the default model.
  const isDefaultConfig = model.isDefault && precision === "q8";
  const peerCases = cases.filter((name) => !SMALL_MODEL_CASES.includes(name));

  const done = new AbortController();
  const server = await startServer(options);
  try {
    const llama = (attention) => llamaRunner(startLlama(peers, gguf, threads, done.signal), attention);
    const runners = {
      pilotlight: pilotlight(server, model.name),
      llamaFlash: llama("flash"),
      llamaPlain: llama("plain"),
      ...(isDefaultConfig &&
        peerCases.length > 0 && {
          pytorch: peer(peers.python, [here("torch-peer.py"), model.folder, threads], done.signal),
        }),
    };
    console.log(`${model.name}, ${precision}, ${threads} threads, ${cpus()[0].model}, median of ${rounds} rounds`);

    for (const batch of range(model.isDefault ? WARM_UP_BATCHES : 1))
      await runners.pilotlight(trialOf("batch8", `warm-up ${batch}`));

    const ratios = {};
    const table = {};
    for (const name of peerCases) {
      console.error(`Measuring ${name}`);
      const speeds = await compare(name, runners, Number(rounds));
      ratios[name] = Number((speeds.pilotlight / Math.max(speeds.llamaFlash, speeds.llamaPlain)).toFixed(3));
      table[name] = { ...roundedSpeeds(speeds), "ours / best llama": ratios[name] };
      if (name === "decode" && !model.hasExperts)
        await reportBandwidth(speeds.pilotlight, statSync(gguf).size, Number(threads));
    }
    if (peerCases.length > 0) {
      console.log("Tokens a second:");
      console.table(table);
    }
    const mean = geometricMean(PEER_CASES.map((name) => ratios[name]));
    if (mean) console.log(`Geometric mean: ${mean.toFixed(3)}`);
    if (!isDefaultConfig) return ratios;

    for (const name of cases.filter((name) => name in FEATURE_CASES)) {
      ratios[name] = Number((await FEATURE_CASES[name](server, model.name, Number(rounds), options)).toFixed(2));
      console.log(`${name}: ${ratios[name]} times as fast as without`);
    }
    if (cases.includes("footprint")) await reportFootprint(server, options, model, gguf);
    return ratios;
  } finally {
    done.abort();
    await server.stop();
  }
}

/** The weights are taken to be as large as llama.cpp's file. */
async function reportBandwidth(tokensPerSecond, weightsBytes, threads) {
  const [used, available] = [tokensPerSecond * weightsBytes, await measureBandwidth(threads)];
  const share = Math.round((100 * used) / available);
  console.log(`decode reads ${(used / 1e9).toFixed(1)} GB/s: ${share}% of ${(available / 1e9).toFixed(1)} GB/s`);
}
