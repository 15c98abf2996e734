import { describe, expect, onTestFinished, test, vi } from "vitest";
import { seededNoise } from "../../layers/engine/diffusion/noise.ts";
import { hadamardRotate } from "../../layers/graph/cpu/hadamard.ts";
import { RotatedResidual } from "../../layers/graph/cpu/rotated-residual.ts";
import { openCopyingSession } from "../../layers/graph/cpu/session.ts";
import { hasVnni } from "../../layers/graph/cpu/vnni.ts";
import { GraphBuilder } from "../../layers/graph/ops/builder.ts";
import { Network } from "../../layers/graph/ops/network.ts";
import { TRAITS } from "../../layers/graph/target.ts";
import { rowsOf } from "../../layers/graph/weights/rows.ts";
import { computed, stacked } from "../../layers/graph/weights/weight.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { range } from "../support/data/random.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { compile, meanDivergence } from "../support/engine/engine.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
const length = (vector) => Math.sqrt(dot(vector, vector));

test.each([1, 7, 64, 96, 128, 576])(
  "rotating %i channels keeps lengths, spreads each channel, and undoes itself",
  (width) => {
    const identity = Float32Array.from({ length: width * width }, (_, index) => index % (width + 1) === 0);
    const matrix = hadamardRotate(identity.slice(), width);
    expect(largestDifference(rowsOf(matrix, width).map(length), Array(width).fill(1))).toBeLessThan(1e-5);
    expect(matrix.every((value) => value ** 2 <= 2.0001 / width)).toBe(true);
    // Down the columns now, which also shows that the matrix is symmetric.
    expect(hadamardRotate(matrix, width, width).every((value, index) => Math.abs(value - identity[index]) < 1e-5)).toBe(
      true,
    );
  },
);

describe.each([96, 126, 576, 896, 2048])("a layer %i wide, under a Hadamard rotation", (width) => {
  const HIDDEN = 48;
  const noise = seededNoise(width);
  const normScale = noise(width).map((value) => 1 + value / 4);
  const [first, second] = [
    { weight: noise(HIDDEN * width).map((value) => value / Math.sqrt(width)), bias: noise(HIDDEN) },
    { weight: noise(width * HIDDEN).map((value) => value / Math.sqrt(HIDDEN)), bias: noise(width) },
  ];
  const tokens = {
    ordinary: noise(width),
    "one huge channel": noise(width).fill(5000, 3, 4),
    constant: new Float32Array(width).fill(0.01),
    zero: new Float32Array(width),
  };

  function exact(x) {
    const project = (input, { weight, bias }) =>
      rowsOf(weight, input.length).map((row, at) => dot(row, input) + bias[at]);
    const normed = x.map((value, channel) => (value * normScale[channel]) / Math.sqrt(dot(x, x) / width + 1e-6));
    return project(project(normed, first), second);
  }

  /** Gives what the layer adds to each token. */
  async function compiled() {
    const graph = new GraphBuilder(TRAITS.cpu.opset);
    const net = new Network(graph, { device: "cpu", precision: "q8" });
    const stored = (values, shape = [values.length]) => computed(shape, () => values.slice());
    const parameters = ({ weight, bias }, inputs) => ({
      weight: stacked(rowsOf(weight, inputs).map((row) => stored(row, [1, inputs]))),
      bias: stored(bias),
    });
    const stream = new RotatedResidual(net, graph, width);
    const given = graph.input({ name: "x", type: "float32", shape: [1, "count", width] });
    const x = stream.enter(given);
    const { read, write } = stream.preNorm(x, stored(normScale), 1e-6);
    const sum = stream.leave(net.add(x, write(read(parameters(first, width)), parameters(second, HIDDEN))));
    graph.output({ name: "added", type: "float32" }, graph.op("Sub", [sum, given]));
    const folder = newFolder();
    await graph.save(folder);
    const session = openCopyingSession(folder, 1);
    return (rows) => {
      const data = Float32Array.from(rows.flatMap((row) => [...row]));
      return rowsOf(session({ x: { data, shape: [1, rows.length, width] } }).added.data, width);
    };
  }

  test("gives every kind of token what plain arithmetic does, to within 2%", async () => {
    const added = (await compiled())(Object.values(tokens));
    for (const [index, [kind, token]] of Object.entries(tokens).entries()) {
      const expected = exact(token);
      const error = range(width).map((channel) => added[index][channel] - expected[channel]);
      expect(length(error) / length(expected), kind).toBeLessThan(0.02);
    }
  });

  test("rounds a token in the same way alone and among others", async () => {
    const run = await compiled();
    const [[alone], [among]] = [run([tokens.ordinary]), run(Object.values(tokens))];
    expect(largestDifference(alone, among)).toBeLessThan(1e-4);
  });
});

// These are too narrow to be rotated unasked.
test.each(["llama-biased-fp16", "qwen3", "qwen3_5", "nemotron_h"])(
  "a tiny %s, rotated, is within 0.01 nats of fp32",
  async (name) => {
    const suits = vi.spyOn(RotatedResidual, "suits").mockReturnValue(true);
    onTestFinished(() => suits.mockRestore());
    const { files } = await openFolder(name, writeTinyModel(name, newFolder()));
    const [exact, rotated] = [await compile(files, "fp32", newFolder()), await compile(files, "q8", newFolder())];
    const { prompt } = readRecord(`tiny-${name}`);
    expect(suits).toHaveBeenCalledOnce();
    expect(meanDivergence(exact.logits(prompt), rotated.logits(prompt))).toBeLessThan(0.01);
    expect(rotated.newSession(1).run([{ tokens: [1, 2], start: 0, blockTables: [[0]], scored: 0 }])).toEqual([[]]);
  },
);

test("signed weights give the very same logits if the processor has VNNI, and others if not", async () => {
  const suits = vi.spyOn(RotatedResidual, "suits").mockReturnValue(true);
  onTestFinished(() => suits.mockRestore());
  const { files } = await openFolder("tiny", writeTinyModel("llama-biased-fp16", newFolder()));
  const { prompt } = readRecord("tiny-llama-biased-fp16");
  const logitsWith = async (vnni) =>
    (await compile(files, "q8", newFolder(), { vnni })).logits(prompt, 1, { lead: 160 });
  const [signed, unsigned] = [await logitsWith(true), await logitsWith(false)];
  const areEqual = signed.every((row, position) => largestDifference(row, unsigned[position]) === 0);
  // Other processors are exact either way, and keep unsigned weights.
  expect(areEqual && process.arch === "x64").toBe(hasVnni());
});

test("a width of one block, or that is slow to rotate, or whose sums could overflow, is left as it is", () => {
  expect([2880, 16_384, 64, 4099, 65_536].map(RotatedResidual.suits)).toEqual([true, true, false, false, false]);
});
