// Compiled graphs are cached and stored under BUILDER_VERSION, so a graph that changed under the same version would
// never replace the old one. This hashes the graphs of every tiny checkpoint, and compares them with a record.

import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative, sep } from "node:path";
import { beforeAll, expect, test, vi } from "vitest";
import { findCompiledGraph } from "../../layers/engine/load/graph-cache.ts";
import { loadModel } from "../../layers/engine/load-model.ts";
import { buildVisionEncoder } from "../../layers/engine/vision/vision-encoder.ts";
import { inSubfolders } from "../../layers/graph/compilable.ts";
import { fastestBuild, runnableBuilds } from "../../layers/graph/native/addon.ts";
import { BUILDER_VERSION } from "../../layers/graph/ops/builder.ts";
import { DECODERS } from "../../layers/models/decoders/registry.ts";
import { readVisionSpec } from "../../layers/models/vision/registry.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { TINY_ENCODERS, writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { TINY_MODELS, typesOf, writeTinyModel } from "../support/models/tiny-models.js";
import { TINY_PIPELINES, writeTinyPipeline } from "../support/models/tiny-pipelines.js";
import { TINY_VISION_MODELS, writeTinyVisionModel } from "../support/models/tiny-vision.js";
import { TINY_WANS, writeTinyWan } from "../support/models/tiny-wan.js";
import { TINY_WHISPERS, writeTinyWhisper } from "../support/models/tiny-whisper.js";
import { scratchFolders } from "../support/scratch.js";

// A load stops where it hands its graph to the cache, so no session is opened and no GPU is needed.
vi.mock("../../layers/engine/load/graph-cache.ts");
// The video loader checks for ffmpeg before that.
vi.mock("../../layers/engine/video/output-file.ts");
// A decoder is compiled both for our own kernels and for other processors.
vi.mock("../../layers/graph/native/addon.ts", { spy: true });

const [BUILD] = runnableBuilds();
const NATIVE = " native";

const RECORD = new URL("./graph-hashes.json", import.meta.url);
const RENEW = "run `npm run graphs:record`";
const STALE = `The record of graphs is out of date, so ${RENEW}`;
const RAISE = `A compiled graph has changed. Raise BUILDER_VERSION in layers/graph/ops/builder.ts, and then ${RENEW}`;

/** The two GPUs share their quantization code, so one precision is enough to cover what is WebGPU's own. */
const TARGETS = ["cpu fp32", "cpu q8", "cpu q4", "cuda fp16", "cuda q8", "cuda q4", "webgpu q8"];
/** To save time, only the first checkpoint of an architecture, or of a medium, is compiled for every target. */
const VARIANT_TARGETS = ["cpu q8", "cuda fp16"];

const CHECKPOINTS = [
  [TINY_MODELS, writeTinyModel],
  [TINY_ENCODERS, writeTinyEncoder],
  [TINY_VISION_MODELS, writeTinyVisionModel],
  [TINY_PIPELINES, writeTinyPipeline],
  [TINY_WANS, (name, folder) => writeTinyWan(folder, name)],
  [TINY_WHISPERS, (_, folder) => writeTinyWhisper(folder)],
];

const newFolder = scratchFolders();

/** The graph that a load would cache, and the target that it would be cached under: a loader may change the target. */
function interceptGraph(model, options) {
  return new Promise((resolve, reject) => {
    vi.mocked(findCompiledGraph).mockImplementationOnce((context, build) => {
      resolve({ target: context.options, build });
      return new Promise(() => {});
    });
    loadModel({ model, options }).catch(reject);
  });
}

/** A deferred encoder is compiled at the first picture, so no load hands it to the cache. */
async function addDeferredEncoder(graphs, name, files) {
  const spec = await readVisionSpec(files);
  if (!spec.deferredEncoder) return;
  for (const target of VARIANT_TARGETS) {
    const [device, precision] = target.split(" ");
    const build = async () => inSubfolders(await buildVisionEncoder(spec, files, { device, precision }));
    graphs.set(`${name} encoder ${target}`, build);
  }
}

async function hashOf(graph) {
  const folder = newFolder();
  await graph.save(folder, () => {});
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const paths = files.map(({ parentPath, name }) => relative(folder, join(parentPath, name)).replaceAll(sep, "/"));
  const hash = createHash("sha256");
  for (const path of paths.sort()) hash.update(path).update(readFileSync(join(folder, path)));
  return hash.digest("hex").slice(0, 16);
}

/** By checkpoint, device and precision, as in "llama cpu q8". */
const hashes = {};
let record;

beforeAll(async () => {
  for (const [checkpoints, write] of CHECKPOINTS) {
    const modelTypes = new Set();
    for (const [name, { config, refusedOn = [] }] of Object.entries(checkpoints)) {
      const targets = modelTypes.has(config?.model_type) ? VARIANT_TARGETS : TARGETS;
      modelTypes.add(config?.model_type);
      const folder = newFolder();
      write(name, folder);
      const model = await openFolder(name, folder);
      const graphs = new Map();
      for (const [device, precision] of targets.map((target) => target.split(" "))) {
        if (refusedOn.includes(device)) continue;
        for (const kernels of device === "cpu" ? [undefined, BUILD] : [undefined]) {
          vi.mocked(fastestBuild).mockReturnValue(kernels);
          const { target, build } = await interceptGraph(model, { device, precision });
          graphs.set(`${name} ${target.device} ${target.precision}${target.native ? NATIVE : ""}`, build);
        }
      }
      if (checkpoints === TINY_VISION_MODELS) await addDeferredEncoder(graphs, name, model.files);
      // Saving a tiny graph is mostly waiting for files, so a checkpoint's graphs are saved together.
      const entries = [...graphs].map(async ([key, build]) => [key, await hashOf(await build())]);
      Object.assign(hashes, Object.fromEntries(await Promise.all(entries)));
    }
  }
  record = JSON.parse(readFileSync(RECORD, "utf8"));
  // Renewing adds and drops entries freely, but replaces a hash only under a higher version.
  if (process.env.RECORD_GRAPHS && !BUILD) throw new Error("Only Linux with AVX2 can compile every graph.");
  if (process.env.RECORD_GRAPHS && BUILDER_VERSION >= record.version && unversionedChanges().length === 0) {
    record = { version: BUILDER_VERSION, hashes };
    writeFileSync(RECORD, `${JSON.stringify(record, null, 2)}\n`);
  }
});

/** The recorded graphs that have changed although the version has not been raised. */
function unversionedChanges() {
  if (BUILDER_VERSION > record.version) return [];
  return Object.keys(hashes).filter((key) => key in record.hashes && hashes[key] !== record.hashes[key]);
}

test("no compiled graph changes unless BUILDER_VERSION is raised", () => {
  expect(unversionedChanges(), RAISE).toEqual([]);
});

test("the record is of this version, and has every graph", () => {
  expect(record.version, STALE).toBe(BUILDER_VERSION);
  const compilable = Object.keys(record.hashes).filter((key) => BUILD || !key.endsWith(NATIVE));
  expect(compilable.sort(), STALE).toEqual(Object.keys(hashes).sort());
});

test("every registered decoder is in the record", () => {
  const recorded = Object.entries(TINY_MODELS).filter(([name]) => `${name} cpu fp32` in record.hashes);
  const types = recorded.flatMap(([, row]) => typesOf(row));
  const missing = Object.keys(DECODERS).filter((type) => !types.includes(type));
  expect(missing, `Add a tiny checkpoint to test/support/models/tiny-configs.js, and ${RENEW}`).toEqual([]);
});
