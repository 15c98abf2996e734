// No test has a CUDA device, so this holds the decoders' graphs to the kernels that ONNX Runtime's CUDA provider has.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openCheckpoint } from "../../layers/graph/checkpoint/open-checkpoint.ts";
import { buildDecoder } from "../../layers/graph/device/build-decoder.ts";
import { attentionFloats } from "../../layers/graph/gpu/kv-cache.ts";
import { GRAPH_FILE } from "../../layers/graph/ops/builder.ts";
import { ELEMENT_TYPES, modelType } from "../../layers/graph/ops/onnx.ts";
import { TRAITS } from "../../layers/graph/target.ts";
import { readTextSpec } from "../../layers/models/text/text-spec.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { TINY_MODELS, typesOf, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const READ_FROM = { version: "1.30.0", opset: 18 };

/** The float types of each operator's kernels, as `get_all_opkernel_def()` of PyPI's onnxruntime-gpu lists them. */
const KERNELS = [
  [["float16", "bfloat16"], "PagedAttention"],
  [["float16", "float32"], "Cos CumSum Greater Pad Sin TopK"],
  [
    ["float16", "bfloat16", "float32"],
    `Add Cast Concat Div Exp FastGelu Gather GatherElements GatherND Gelu Gemm Identity LayerNormalization MatMul
    MatMulNBits Mul QuickGelu ReduceSum Relu Reshape RotaryEmbedding Sigmoid SimplifiedLayerNormalization
    SkipSimplifiedLayerNormalization Split Sub Tanh Where`,
  ],
];
const floatsOf = (operator) => KERNELS.find(([, names]) => names.split(/\s+/).includes(operator))?.[0] ?? [];

const newFolder = scratchFolders();
const nameOf = (id) => Object.keys(ELEMENT_TYPES).find((name) => ELEMENT_TYPES[name].id === Number(id));

/** Each node with the float types of its inputs, which it works out into `types` as it goes. */
function typedNodes(graph, types) {
  for (const { name, type } of graph.initializers) types.set(name, nameOf(type));
  for (const { name, type } of graph.inputs) types.set(name, nameOf(type.tensor.element));
  return graph.nodes.flatMap(({ type: operator, inputs, outputs, attributes }) => {
    const given = inputs.filter(Boolean).map((name) => types.get(name) ?? types.get(name.replace(/\d+$/, "")));
    const floats = [...new Set(given.filter((type) => type.includes("float")))];
    const results = {
      Cast: [nameOf(attributes[0]?.int)],
      Greater: ["bool"],
      If: ["float32"],
      TopK: [floats[0], "int64"],
    };
    for (const [index, name] of outputs.entries()) types.set(name, results[operator]?.[index] ?? floats[0] ?? given[0]);
    if (operator === "If") return attributes.flatMap((branch) => typedNodes(branch.graph, types));
    return floats.length > 0 ? { operator, floats } : [];
  });
}

/** The operators that CUDA has no kernel for, with their types. All of a kernel's float inputs have one type. */
async function lackingKernels(name, target, shapeChanges) {
  const { files } = await openFolder(name, writeTinyModel(name, newFolder()));
  const [{ shape, forward }, checkpoint, folder] = [
    await readTextSpec(files),
    await openCheckpoint(files),
    newFolder(),
  ];
  await buildDecoder({ ...shape, ...shapeChanges }, target, (net) => forward(net, checkpoint)).save(folder);
  const { graph } = modelType().decode(readFileSync(join(folder, GRAPH_FILE)));
  const nodes = typedNodes(graph, new Map(["keys", "values"].map((cache) => [cache, attentionFloats(target)])));
  expect(nodes).toContainEqual({ operator: "PagedAttention", floats: [attentionFloats(target)] });
  return nodes.filter(({ operator, floats }) => floats.length > 1 || !floatsOf(operator).includes(floats[0]));
}

test("the kernels were read from the runtime's version and the graphs' opset", () => {
  const { version } = createRequire(import.meta.url)("onnxruntime-node/package.json");
  expect({ version, opset: TRAITS.cuda.opset }).toEqual(READ_FROM);
});

const onCuda = Object.keys(TINY_MODELS).filter((name) => !TINY_MODELS[name].refusedOn?.includes("cuda"));

const typeOf = (name) => typesOf(TINY_MODELS[name]).findLast(Boolean);
const onePerArchitecture = onCuda.filter((name) => name === onCuda.find((other) => typeOf(other) === typeOf(name)));

test.each(onePerArchitecture)("every operator of a %s has a kernel in bf16", async (name) => {
  expect(await lackingKernels(name, { device: "cuda", precision: "q8", activations: "bfloat16" })).toEqual([]);
});

test.each([
  ["q4", undefined],
  ["fp16", "bfloat16"],
  ["q4", "float32"],
])("so has every one of a multimodal decoder, at %s and in %s", async (precision, activations) => {
  const multimodal = { ropeAxes: [0, 1, 2], inputEmbedsWidth: TINY_MODELS.llama.config.hidden_size };
  expect(await lackingKernels("llama", { device: "cuda", precision, activations }, multimodal)).toEqual([]);
});
