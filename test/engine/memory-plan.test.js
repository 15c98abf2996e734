import { totalmem } from "node:os";
import { expect, test } from "vitest";
import { memoryOf, onCpu, totalBytesOf } from "../../layers/engine/load/footprint.ts";
import {
  leastDraftBytes,
  planDraftMemory,
  planEncoderDecoderMemory,
  planMemory,
} from "../../layers/engine/load/memory-plan.ts";

/** Qwen2.5-7B, whose keys and values take 57,344 bytes a token at fp16. */
const SHAPE = { layers: 28, heads: 28, kvHeads: 4, headSize: 128, vocabularySize: 152_064, contextTokens: 32_768 };
const WEIGHTS_BYTES = 15e9;

const plan = (options, shape = SHAPE) => planMemory(shape, WEIGHTS_BYTES, { device: "cuda", ...options });

test("on a GPU the cache takes half of the memory that is left", () => {
  const { blockCount, footprint } = plan({ memoryBytes: 22e9 });
  expect(footprint.kvCacheBytes).toBe(blockCount * 256 * 57_344);
  expect(footprint.kvCacheBytes / (22e9 - WEIGHTS_BYTES - footprint.overheadBytes)).toBeCloseTo(0.5, 2);
});

test("it is no larger than the default's limit or than the running sequences could fill, unless it is set", () => {
  expect(plan({ memoryBytes: 140e9 }).blockCount).toBe(262_144 / 256);
  expect(plan({ memoryBytes: 140e9 }, { ...SHAPE, contextTokens: 512 }).blockCount).toBe(128 * 2);
  expect(plan({ memoryBytes: 140e9, kvCacheTokens: 1_000_000 }).blockCount).toBe(3907);
});

test("a model that leaves no room still has a block, so that its need can be told", () => {
  expect(plan({ memoryBytes: 8e9 }).blockCount).toBe(1);
});

test("on the CPU it holds 16,384 tokens as floats, or what fits a quarter of the memory", () => {
  expect(plan({ device: "cpu", memoryBytes: 64e9 }).footprint.kvCacheBytes).toBe(16_384 * 2 * 57_344);
  expect(plan({ device: "cpu", memoryBytes: 4 * 640 * 2 * 57_344 }).blockCount).toBe(10);
});

test("a model with an encoder counts its sources' keys, and runs fewer at once where memory is short", () => {
  const flanT5Large = { layers: 24, heads: 16, kvHeads: 16, headSize: 64, contextTokens: 1024 };
  const contextBytes = 1024 * 196_608;
  const planned = (memoryBytes) => planEncoderDecoderMemory(flanT5Large, 1e9, { device: "cpu", memoryBytes });
  expect(planned(64e9)).toMatchObject({ maxRunning: 16, footprint: { kvCacheBytes: 2 * 16 * contextBytes } });
  expect(planned(6e9)).toMatchObject({ maxRunning: 4, footprint: { kvCacheBytes: 2 * 4 * contextBytes } });
});

test("a model on the CPU takes none of a card's memory, but shares that of another GPU", () => {
  const [cuda, webgpu] = ["cuda", "webgpu"].map((device) => ({ device, precision: "fp16", memoryBytes: 1e15 }));
  expect(memoryOf(onCpu(cuda))).not.toBe(memoryOf(cuda));
  expect(onCpu(cuda).memoryBytes).toBeLessThanOrEqual(totalmem() / 2);
  expect(memoryOf(onCpu(webgpu))).toBe(memoryOf(webgpu));
  expect(onCpu(webgpu)).toEqual({ device: "cpu", precision: "fp32", memoryBytes: 1e15 });
});

const slidingIn = (count, tokens) => ({
  ...SHAPE,
  states: Array.from({ length: 28 }, (_, layer) => (layer < count ? { kind: "window", tokens } : { kind: "full" })),
});
const LAYER_BLOCK_BYTES = (256 * 57_344) / 28;
/** For each of 128 sequences, its newest block and two before it, and four for a prefill chunk. */
const WINDOW_BLOCKS = 128 * 3 + 4;

test("layers with a window get no more than a batch of windows, and what is set still bounds the context", () => {
  expect(plan({ memoryBytes: 140e9, kvCacheTokens: 1024 * 256 }, slidingIn(24, 512))).toMatchObject({
    maxSequenceTokens: 1024 * 256,
    footprint: { kvCacheBytes: (4 * 1024 + 24 * WINDOW_BLOCKS) * LAYER_BLOCK_BYTES },
  });
  const small = { memoryBytes: 140e9, kvCacheTokens: 4096 };
  expect(plan(small, slidingIn(24, 512))).toEqual(plan(small));
});

test("the memory that windows save goes to the layers with full attention", () => {
  const [full, mixed] = [SHAPE, slidingIn(24, 512)].map((shape) => plan({ memoryBytes: 30e9 }, shape));
  expect(mixed.footprint.kvCacheBytes / full.footprint.kvCacheBytes).toBeCloseTo(1, 2);
  expect(mixed.blockCount).toBeGreaterThan(1.5 * full.blockCount);
});

test("if every layer has a window, a cache that holds one sets no limit to the context", () => {
  const planned = (kvCacheTokens) => plan({ memoryBytes: 140e9, kvCacheTokens }, slidingIn(28, 512));
  expect([512, 768].map((tokens) => planned(tokens).maxSequenceTokens)).toEqual([512, Infinity]);
  expect(planned(undefined).blockCount).toBe(128 * 3);
});

test("a draft model's cache is as long as its target's, or as long as fits beside it, and the footprint has both", () => {
  /** Qwen3-0.6B, whose keys and values take twice as much as the target's. */
  const draft = { ...SHAPE, kvHeads: 8 };
  const both = (options) => planDraftMemory(draft, 1e9, plan(options), { device: "cuda", ...options });

  const { blockCount, footprint } = both({ memoryBytes: 140e9 });
  expect(blockCount).toBe(1024);
  expect(footprint).toMatchObject({ weightsBytes: 16e9, kvCacheBytes: 262_144 * 3 * 57_344 });

  const tight = both({ memoryBytes: 24e9 });
  const { weightsBytes, kvCacheBytes, overheadBytes } = tight.footprint;
  expect(tight.blockCount).toBeGreaterThan(16);
  expect(weightsBytes + kvCacheBytes + overheadBytes).toBeLessThan(24e9);
});

test.each(["cpu", "cuda"])("on %s the cache leaves room for a vision encoder and a draft model", (device) => {
  const visionBytes = 2e9;
  for (const memoryBytes of [22e9, 23e9, 24e9, 26e9]) {
    const options = { device, memoryBytes: device === "cpu" ? memoryBytes - 3e9 : memoryBytes };
    const target = planMemory(SHAPE, WEIGHTS_BYTES, options, visionBytes + leastDraftBytes(SHAPE, 1e9, options));
    target.footprint.overheadBytes += visionBytes;
    const { footprint, maxSequenceTokens } = planDraftMemory(SHAPE, 1e9, target, options);
    expect(totalBytesOf(footprint)).toBeLessThanOrEqual(options.memoryBytes);
    expect(maxSequenceTokens).toBeGreaterThanOrEqual(1024);
  }
});

test("a cache is not cut to a useless length to make its model fit", () => {
  const memoryBytes = WEIGHTS_BYTES + 320e6;
  expect(totalBytesOf(plan({ device: "cpu", memoryBytes }).footprint)).toBeGreaterThan(memoryBytes);
});

test("a model with an encoder runs no more at once than its weights leave room for", () => {
  const shape = { layers: 24, heads: 16, kvHeads: 16, headSize: 64, contextTokens: 1024 };
  const { maxRunning, footprint } = planEncoderDecoderMemory(shape, 10e9, { device: "cpu", memoryBytes: 12e9 });
  expect(maxRunning).toBeGreaterThan(1);
  expect(totalBytesOf(footprint)).toBeLessThanOrEqual(12e9);
});
