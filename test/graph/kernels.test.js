// Our own CPU kernels against the definitions of what they compute. conformance.test.js runs every architecture on them.

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { buildDecoder } from "../../layers/graph/device/build-decoder.ts";
import { fastestBuild, loadAddon, runnableBuilds } from "../../layers/graph/native/addon.ts";
import { planAttention } from "../../layers/graph/native/attention-plan.ts";
import { NativeDecoderSession, openKernelSession } from "../../layers/graph/native/decoder-session.ts";
import { matrixBytes, quantizedChunks } from "../../layers/graph/native/matrix.ts";
import { GraphBuilder } from "../../layers/graph/ops/builder.ts";
import { list } from "../../layers/graph/runtime.ts";
import { TRAITS } from "../../layers/graph/target.ts";
import { rowsOf } from "../../layers/graph/weights/rows.ts";
import { computed } from "../../layers/graph/weights/weight.ts";
import { attendsWithSinksAndNarrowValues } from "../support/contracts/attention.js";
import { range, uniform } from "../support/data/random.js";
import { largestDifference } from "../support/data/records.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const TARGET = { device: "cpu", precision: "q8", native: true };
const BITS = [4, 5, 6, 8];

/** By Box and Muller's method. */
function normal(seed, count) {
  const [radii, angles] = [uniform(`${seed} radii`, count), uniform(`${seed} angles`, count)];
  return Float32Array.from(radii, (u, at) => Math.sqrt(-2 * Math.log(1 - u)) * Math.cos(2 * Math.PI * angles[at]));
}

const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
const norm = (values) => Math.sqrt(dot(values, values));
const relativeError = (given, exact) => norm(exact.map((value, at) => value - given[at])) / norm(exact);

/** Gives the matrix's rows as it holds them, and its product with any activations. */
async function quantizedMatrix(values, inputs, bits, bias) {
  const outputs = values.length / inputs;
  const graph = new GraphBuilder(TRAITS.cpu.opset);
  // The rows arrive one at a time, so they must be gathered into panels.
  const weight = { shape: [outputs, inputs], chunks: () => rowsOf(values, inputs) };
  const tensor = { type: "uint8", shape: [matrixBytes(weight.shape, bits)] };
  const [matrix] = graph.weights([tensor], () => quantizedChunks(weight, bits));
  const apply = (operator, ...names) => graph.op(`pilotlight.${operator}`, names, { outputs, inputs, bits });
  const [x, indices] = [graph.input({ name: "x", type: "float32" }), graph.input({ name: "indices", type: "int32" })];
  graph.output({ name: "y", type: "float32" }, apply("QuantizedMatMul", x, matrix, bias ? graph.floats(bias) : ""));
  graph.output({ name: "rows", type: "float32" }, apply("QuantizedGather", indices, matrix));
  const folder = newFolder();
  await graph.save(folder);

  const session = openKernelSession(folder, { threads: 1 });
  function run(data, wanted = []) {
    const tokens = data.length / inputs;
    const y = { data: new Float32Array(tokens * outputs), shape: [tokens, outputs] };
    const rows = { data: new Float32Array(wanted.length * inputs), shape: [wanted.length, inputs] };
    session({ x: { data, shape: [tokens, inputs] }, indices: list(wanted) }, { y, rows });
    return { y: y.data, rows: rows.data };
  }
  return { times: (data) => run(data).y, rows: (wanted = range(outputs)) => run(new Float32Array(), wanted).rows };
}

test("tokens of several sequences read the blocks that they share in one task", () => {
  const spans = [8, 9, 10].map((own) => ({ tokens: [1], start: 300, blockTables: [[0, 1, 2, 3, own]] }));
  const { partitions, blocks } = planAttention(spans, 0, { kind: "full" });
  expect(blocks).toEqual([0, 1, 2, 3, 8, 9, 10]);
  expect(partitions.slice(0, 5)).toEqual([0, 0, 4, 0, 3]);
  expect(partitions).toHaveLength(4 * 5);
});

describe.runIf(runnableBuilds().length > 0)("on Linux with AVX2", () => {
  test("every build that this processor runs gives the answer of the one for AVX2, and the fastest is used", () => {
    const answers = runnableBuilds().map((build) => loadAddon(build).knownAnswer());
    expect(new Set(answers).size).toBe(1);
    expect(answers[0]).not.toBe(0);
    expect(fastestBuild()).toBe(runnableBuilds()[0]);
  });

  // Of normal values, the best uniform grids of 16, 32 and 64 levels lose 0.107, 0.059 and 0.032 (Max, 1960).
  test.each([
    [4, 0.107],
    [5, 0.059],
    [6, 0.032],
  ])(
    "at %i bits, weights with outliers lose under 0.7 of the %f that one grid would of normal ones",
    async (bits, loss) => {
      const values = normal("weights", 48 * 512).map((value, at) => (at % 97 === 0 ? 20 * value : value));
      expect(relativeError((await quantizedMatrix(values, 512, bits)).rows(), values)).toBeLessThan(0.7 * loss);
    },
  );

  test.each([1e-20, 1, 1e20])("at 8 bits, a weight near %d moves by half a step of its block at most", async (size) => {
    const values = normal("weights", 16 * 128).map((value) => value * size);
    const held = rowsOf((await quantizedMatrix(values, 128, 8)).rows(), 64);
    for (const [index, block] of rowsOf(values, 64).entries()) {
      // The step is rounded up to a bfloat16.
      const step = (Math.max(...block.map(Math.abs)) / 127) * (1 + 2 ** -7);
      expect(largestDifference(held[index], block)).toBeLessThanOrEqual(step / 2);
    }
  });

  test("a product of any shape is that of the weights as they are held, whatever else is in its batch", async () => {
    const sizes = fc.record({
      outputs: fc.integer({ min: 1, max: 40 }),
      inputs: fc.oneof(fc.integer({ min: 16, max: 200 }), fc.constantFrom(256, 384, 512)),
      tokens: fc.oneof(fc.integer({ min: 1, max: 14 }), fc.constant(101)),
      bits: fc.constantFrom(...BITS),
    });
    const property = fc.asyncProperty(sizes, async ({ outputs, inputs, tokens, bits }) => {
      const bias = range(outputs);
      const matrix = await quantizedMatrix(normal("weights", outputs * inputs), inputs, bits, bias);
      const [x, held] = [normal("x", tokens * inputs), rowsOf(matrix.rows(), inputs)];
      const results = rowsOf(matrix.times(x), outputs);
      for (const [token, row] of rowsOf(x, inputs).entries()) {
        const exact = held.map((weights, output) => dot(weights, row) + bias[output]);
        // Activations have 16 bits, or else 8. A rotated row's padding is held too, and is not zero.
        expect(largestDifference(results[token], exact) / norm(row)).toBeLessThan(bits === 8 ? 2e-4 : 0.05);
        expect(matrix.times(row)).toEqual(results[token]);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 30 });
  });

  test.each(BITS)("at %i bits, no sum overflows where the activations line up with the weights", async (bits) => {
    // Under the rotation, a lone value becomes 256 of one size. Its signs are all alike in the first channel.
    const spikes = Float32Array.from({ length: 32 * 256 }, (_, at) => Number(at % 256 === at >> 8));
    const matrix = await quantizedMatrix(spikes, 256, bits);
    const identity = range(32 * 32).map((at) => Number(at % 33 === 0));
    expect(largestDifference(matrix.times(spikes), identity)).toBeLessThan(0.1);
  });

  test.each(BITS)("at %i bits, zeros give zeros, and a NaN or an infinity spoils only its own token", async (bits) => {
    const matrix = await quantizedMatrix(normal("weights", 64), 64, bits);
    const x = new Float32Array(3 * 64).fill(Number.NaN, 70, 71).fill(Infinity, 130, 131);
    expect([...matrix.times(x)]).toEqual([0, Number.NaN, Number.NaN]);
    expect(norm((await quantizedMatrix(new Float32Array(64), 64, bits)).rows())).toBeLessThan(1e-20);
  });

  test("a row past the matrix is an error", async () => {
    const matrix = await quantizedMatrix(normal("weights", 3 * 64), 64, 8);
    for (const row of [-1, 3]) expect(() => matrix.rows([row])).toThrow("row >= 0 && row < shape.outputs");
  });

  const open = (folder, shape, blockCount) =>
    new NativeDecoderSession(openKernelSession(folder, { threads: 2 }), shape, { blockCount });

  // The keys and values are up to 2, and fp16 moves each by up to a thousandth.
  attendsWithSinksAndNarrowValues(
    {
      target: TARGET,
      open: (folder, shape) => open(folder, shape, 4),
      passes: [[30], [1], [1, { crowded: true }]],
      tolerance: 2e-3,
    },
    newFolder,
  );

  describe("attention over a long context", () => {
    const [SIZE, TOKENS] = [6, 4300];
    const shape = { layers: 1, heads: 1, kvHeads: 1, headSize: SIZE, vocabularySize: SIZE, contextTokens: TOKENS };
    // Multiples of 1/64 are exact in fp16. The last row is all NaN.
    const values = normal("qkv", (TOKENS + 1) * 3 * SIZE).map((value) => Math.round(value * 64) / 64);
    const table = rowsOf(values.fill(Number.NaN, TOKENS * 3 * SIZE), 3 * SIZE);
    const blocks = range(68).reverse();

    function expectedAfter(tokens) {
      const query = table[tokens.at(-1)].subarray(0, SIZE);
      const weights = tokens.map((token) => Math.exp(dot(query, table[token].subarray(SIZE)) / Math.sqrt(SIZE)));
      const total = weights.reduce((sum, weight) => sum + weight);
      const channel = (at) => tokens.map((token) => table[token][2 * SIZE + at]);
      return range(SIZE).map((at) => dot(weights, channel(at)) / total);
    }

    async function newSession() {
      const folder = newFolder();
      const weight = computed([TOKENS + 1, 3 * SIZE], () => values);
      await buildDecoder(shape, TARGET, (net) => net.scored(net.attend(net.embed(net.tokens, weight), {}))).save(
        folder,
      );
      return open(folder, shape, 70);
    }

    test("merges its partitions, which two sequences may share", async () => {
      const session = await newSession();
      const [rows] = session.run([{ tokens: range(TOKENS), start: 0, blockTables: [blocks], scored: TOKENS }]);
      for (const position of [255, 256, 1000, 4095, 4096, TOKENS - 1]) {
        expect(largestDifference(rows[position].values, expectedAfter(range(position + 1)))).toBeLessThan(1e-5);
      }

      const forks = [68, 69].map((own) => {
        session.copyBlock(blocks[10], own, 0);
        return { tokens: [own], start: 650, blockTables: [[...blocks.slice(0, 10), own]], scored: 1 };
      });
      for (const [index, [{ values: given }]] of session.run(forks).entries()) {
        expect(largestDifference(given, expectedAfter([...range(650), 68 + index]))).toBeLessThan(1e-5);
      }
    });

    test("is not spoiled by a NaN that another sequence left in its block, and refuses a block past the cache", async () => {
      const session = await newSession();
      const span = (tokens, block = 0) => ({ tokens, start: 0, blockTables: [[block]], scored: 1 });
      session.run([span(new Array(64).fill(TOKENS))]);
      const [[{ values: given }]] = session.run([span([1, 2, 3])]);
      expect(largestDifference(given, expectedAfter([1, 2, 3]))).toBeLessThan(1e-5);
      expect(() => session.run([span([1], 70)])).toThrow("< block_count");
    });
  });
});
