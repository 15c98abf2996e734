import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parseSettings } from "../../layers/config/settings.ts";
import { decoderGraphOf } from "../../layers/engine/text/decoder-graph.ts";
import { openCheckpoint } from "../../layers/graph/checkpoint/open-checkpoint.ts";
import { GraphBuilder } from "../../layers/graph/ops/builder.ts";
import { Network } from "../../layers/graph/ops/network.ts";
import { modelType } from "../../layers/graph/ops/onnx.ts";
import { toFloat16 } from "../../layers/graph/weights/float16.ts";
import { mapped, materialize, rowsWhere, stacked, transposed, unstacked } from "../../layers/graph/weights/weight.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { loadEngines } from "../support/contracts/encoder-conformance.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { compile, meanDivergence } from "../support/engine/engine.js";
import { matricesOf } from "../support/models/graph-weights.js";
import { projectionsOf, recordedFile, writeTinyMxfp4, writeTinyQuantized } from "../support/models/tiny-quantized.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const { madeWith, ...FORMATS } = readRecord("quantized");

const filesOf = async (format, options) =>
  (await openFolder(format, writeTinyQuantized(format, newFolder(), options))).files;

/** The bits of each quantized matmul of a compiled graph, in order. */
function matmulsIn(folder) {
  const { nodes } = modelType().decode(readFileSync(join(folder, "graph.onnx"))).graph;
  const bitsOf = ({ type, attributes }) => Number(attributes.find(({ name }) => name === "bits")?.int ?? 0) || type;
  return nodes.filter(({ type }) => /^(MatMulNBits|MatMulInteger|QuantizedMatMul)/.test(type)).map(bitsOf);
}

const FP8_FORMATS = ["fp8-blocks", "fp8-tensor", "float-quantized", "float-quantized-blocks"];

/** Q, K and V are one matmul, and so are the gate and the up projection, unless they are packed differently. */
const MATMULS = {
  awq: [4, 4, 4, 4, 8],
  ...Object.fromEntries(FP8_FORMATS.map((format) => [format, [8]])),
  "gptq-act-order": [4, 4, 4, 4, 4, 4, 4, 8],
  "gptq-v2": [4, 4, 4, 4, 8],
  "pack-quantized": [4, 8, 4, 4, 4, 4, 8],
  "pack-quantized-asymmetric": [4, 4, 4, 4, 8],
};

test.each(Object.keys(FORMATS))("%s gives its own library's logits at fp32, and nearly at q8", async (format) => {
  const { prompt, logits } = FORMATS[format];
  const files = await filesOf(format);
  const exact = (await compile(files, "fp32", newFolder())).logits(prompt);
  const strided = exact.at(-1).filter((_, token) => token % 3 === 0);
  expect(largestDifference(strided, logits)).toBeLessThan(1e-3);

  const folder = newFolder();
  const q8 = await compile(files, "q8", folder, { prequantized: true });
  for (const chunk of [1, 100]) expect(meanDivergence(exact, q8.logits(prompt, chunk))).toBeLessThan(0.002);
  expect(matmulsIn(folder)).toEqual(MATMULS[format] ?? [8, 8, 8, 8, 8]);
});

/** The folder of the graph that a load compiles. */
async function loaded(files, precision) {
  const cache = newFolder();
  await loadEngines(files, cache, { precision });
  return join(cache, "graphs", readdirSync(join(cache, "graphs"))[0]);
}

test.each(FP8_FORMATS)("at the default precision, a graph has the very values of %s", async (format) => {
  const { precision } = parseSettings({}, []);
  const files = await filesOf(format);
  const values = await projectionsOf(await openCheckpoint(files));
  const layerIn = (folder) => Buffer.concat(matricesOf(folder, "Gemm").slice(0, 4)).toString("hex");
  expect(layerIn(await loaded(files, precision))).toBe(Buffer.from(values.buffer).toString("hex"));

  const folder = newFolder();
  await (await decoderGraphOf(files, { device: "cuda", precision, prequantized: true })).graph.save(folder);
  expect(layerIn(folder)).toBe(Buffer.from(toFloat16(values).buffer).toString("hex"));
});

test("at q4, FP8 is rounded to 8 bits, and neither rotated nor cut to 4", async () => {
  expect(matmulsIn(await loaded(await filesOf("fp8-blocks"), "q4"))).toEqual([8, 8, 8, 8, 8]);
});

test.each([
  ["gptq-act-order", { desc_act: false }, /in act-order, and config.json does not set desc_act/],
  ["gptq-act-order", { group_size: 16 }, /qzeros" as \[3,4\], where config.json implies \[6,4\]/],
  ["gptq-act-order", { group_size: 32, bits: 8 }, /qweight" as \[12,32\], where config.json implies \[24,32\]/],
  ["fp8-blocks", { weight_block_size: [128, 128] }, /scales of \[2,3\] .* do not fit its \[32,96\]/],
])("%s is refused if its config says %o", async (format, options, message) => {
  const compiling = compile(await filesOf(format, options), "q8", newFolder());
  await expect(compiling).rejects.toMatchObject({
    code: "invalid_checkpoint",
    message: expect.stringMatching(message),
  });
});

test("gpt-oss's experts reach their matmuls in MXFP4's own blocks", async () => {
  const { files } = await openFolder("gpt-oss", writeTinyMxfp4(newFolder()));
  const { prompt } = FORMATS.awq;
  const folder = newFolder();
  const exact = (await compile(files, "fp32", newFolder())).logits(prompt);
  const q8 = await compile(files, "q8", folder, { prequantized: true });
  expect(meanDivergence(exact, q8.logits(prompt))).toBeLessThan(0.01);

  const nodesOf = ({ nodes }) =>
    nodes.flatMap((node) => [node, ...node.attributes.flatMap(({ graph }) => (graph ? nodesOf(graph) : []))]);
  const nodes = nodesOf(modelType().decode(readFileSync(join(folder, "graph.onnx"))).graph);
  const blockSizes = nodes
    .filter(({ type }) => type === "MatMulNBits")
    .map(({ attributes }) => Number(attributes.find(({ name }) => name === "block_size").int));
  // Two layers of five experts have two matmuls each, and the LM head has such blocks too.
  expect(blockSizes.filter((size) => size === 32)).toHaveLength(21);
});

describe("a layer's experts in one tensor", () => {
  const record = readRecord("quantized-experts");
  async function expertsIn(method, options) {
    const folder = newFolder();
    copyFileSync(recordedFile(`${method}-experts.safetensors`), join(folder, "model.safetensors"));
    const config = { quantization_config: { quant_method: method, ...options } };
    writeFileSync(join(folder, "config.json"), JSON.stringify(config));
    return (await openCheckpoint((await openFolder(method, folder)).files)).get("experts.down_proj", [2, 64, 4]);
  }

  test.each([
    ["mxfp4", {}],
    ["fp8", { weight_block_size: [16, 2] }],
  ])("have exactly transformers' values in %s", async (method, options) => {
    expect(largestDifference(await materialize(await expertsIn(method, options)), record[method])).toBe(0);
  });

  test.each([
    ["mxfp4", {}],
    ["fp8", { weight_block_size: [16, 2] }],
  ])("are not quantized again from %s, whatever a model makes of them", async (method, options) => {
    const matrix = transposed(unstacked(await expertsIn(method, options))[0]);
    const changed = mapped(matrix, (value) => 2 * value);
    const weight = stacked([rowsWhere(changed, (row) => row > 0), changed]);
    const graph = new GraphBuilder(24);
    const net = new Network(graph, { device: "cpu", precision: "q8", prequantized: true });
    const operators = [net.linear("x", { weight }), net.lmHead("x", weight), net.embed("x", weight)];
    expect(operators.map((output) => output.split("/")[0])).toEqual(["Gemm", "Gemm", "Gather"]);
  });

  test("stay packed in MXFP4, with no value changed, when their gates are told from their inputs", async () => {
    const matrix = transposed(unstacked(await expertsIn("mxfp4"))[1]);
    const { packed } = stacked([0, 1].map((part) => rowsWhere(matrix, (row) => row % 2 === part)));
    const scales = await materialize(packed.scales);
    const values = (await materialize(packed.codes)).map((code, at) => (code - 128) * scales[Math.floor(at / 32)]);
    const expected = [0, 2, 1, 3].flatMap((row) => record.mxfp4.slice(256).filter((_, at) => at % 4 === row));
    expect(largestDifference(values, expected)).toBe(0);
  });
});
