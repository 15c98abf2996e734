import { mkdir } from "node:fs/promises";
import { withCacheScratchPath } from "../../system/atomic.ts";
import type { AttentionShape, Decoder, DecoderShape } from "../decoder/decoder.ts";
import type { DecoderSession, Logits, Span } from "../decoder/decoder-session.ts";
import { type AttentionState, cacheGroups, freedBlocks, shapeIn, stateOf } from "../decoder/layer-state.ts";
import { drawsRightly } from "../gpu/draws-probe.ts";
import { PROBE_ATTENTION, probeWindow } from "../gpu/window-probe.ts";
import type { Value } from "../ops/builder.ts";
import { type Target, TRAITS } from "../target.ts";
import { computed, elementCount, type Weight } from "../weights/weight.ts";
import { buildDecoder } from "./build-decoder.ts";
import { openDecoder } from "./open-decoder.ts";

const WIDTH = 128;
/** A trained model's residual stream reaches thousands, whose squares overflow fp16. */
const RESIDUAL = 1024;
const SHORTLIST = 4;
const SCORED_ROWS = 60;
const DRAWN_ROWS = 12;
/** Enough for the longest sequence in the smallest blocks. */
const BLOCKS_PER_SEQUENCE = 9;
const SMALL_ATTENTION: AttentionShape & Pick<DecoderShape, "states"> = { heads: 4, kvHeads: 2, headSize: 16 };
/** A model's own window and soft cap would never be reached, so a device that ignored them would pass. */
const SHORT_WINDOW: AttentionState = { kind: "window", tokens: 40 };
const LOW_CAP = 1;

/** The logits spread over several units. Rounding moves them by hundredths, and a lost KV cache by whole ones. */
const TOLERANCE = 0.2;
/** bf16 rounds eight times as coarsely as fp16, and moves them by a tenth. */
const BFLOAT16_TOLERANCE = 0.4;

type Forward = (net: Decoder, shape: DecoderShape) => Value;

/**
 * Runs a small decoder, with attention of the given shape, on the target and at fp32 on the CPU.
 * Throws if the device is missing, lacks an operator, loses its KV cache between passes or computes anything else.
 */
export async function checkKnownAnswer(target: Target, scratchFolder: string, attention = SMALL_ATTENTION) {
  const slides = attention.states?.some(({ kind }) => kind === "window");
  // One sequence crosses into a new block while it decodes, and a sliding window then frees its first.
  const longPrompt = (slides ? 2 : 1) * TRAITS[target.device].blockTokens - 1;
  const contextTokens = longPrompt + 8;
  const tolerance = target.activations === "bfloat16" ? BFLOAT16_TOLERANCE : TOLERANCE;

  async function check(shape: DecoderShape, logitsOf: Forward, failure: string): Promise<void> {
    const answerOf = (tried: Target) =>
      withCacheScratchPath(scratchFolder, async (folder) => {
        await mkdir(folder);
        await buildDecoder(shape, tried, (net) => logitsOf(net, shape)).save(folder);
        return answer(shape, tried, longPrompt, folder);
      });
    const given = await answerOf(target);
    const known = await answerOf({ device: "cpu", precision: "fp32" });
    const error = Math.max(...given.map((row, index) => errorOf(row, known[index].values)));
    if (!(error < tolerance)) throw new Error(`${failure}: a known answer is off by ${error.toPrecision(2)}.`);
  }

  if (slides) {
    const vocabularySize = PROBE_ATTENTION.headSize;
    const shape = { ...PROBE_ATTENTION, layers: 1, states: [SHORT_WINDOW], vocabularySize, contextTokens };
    await check(shape, probeWindow, "It computes the model's sliding_window wrongly, so use --device cpu");
  }
  const { heads, kvHeads, headSize } = attention;
  const scoreCap = attention.scoreCap && LOW_CAP;
  const withModelsHeads = (state: AttentionState) => ({
    ...attention.states?.find(({ kind }) => kind === state.kind),
    ...state,
  });
  const states = [withModelsHeads({ kind: "full" }), withModelsHeads(slides ? SHORT_WINDOW : { kind: "full" })];
  const shape = { heads, kvHeads, headSize, states, scoreCap, layers: 2, vocabularySize: 1000, contextTokens };
  await check(shape, forward, "It computes wrongly");
}

/** The logits of three ragged passes, each of which needs what those before it left in the KV cache. */
async function answer(shape: DecoderShape, target: Target, longPrompt: number, folder: string): Promise<Logits[]> {
  const session: DecoderSession = await openDecoder(folder, shape, {
    ...target,
    blockCount: 2 * BLOCKS_PER_SEQUENCE,
    threads: 1,
  });

  const blocksOf = (sequence: number) =>
    Array.from({ length: BLOCKS_PER_SEQUENCE }, (_, index) => 2 * index + sequence).reverse();
  const span = (sequence: number, start: number, length: number): Span => ({
    tokens: Array.from({ length }, (_, index) => ((start + index) * 37 + sequence * 101) % shape.vocabularySize),
    start,
    blockTables: cacheGroups(shape, session.traits).map(({ state }) =>
      blocksOf(sequence).slice(freedBlocks(state, start, session.traits.blockTokens)),
    ),
    scored: Math.min(length, SCORED_ROWS),
    shortlist: sequence === 0 ? SHORTLIST : undefined,
  });
  const passes = [
    [span(0, 0, longPrompt), span(1, 0, 3)],
    [span(0, longPrompt, 1), span(1, 3, 2)],
    [span(0, longPrompt + 1, 1), span(1, 5, 1)],
  ];
  const copied = (row: Logits) => ({ ...row, values: row.values.slice() });
  try {
    const rows = passes.flatMap((spans) => session.run(spans).flat().map(copied));
    if (target.device !== "cpu" && !drawsRightly(session, span(1, 0, DRAWN_ROWS)))
      throw new Error("It samples wrongly.");
    return rows;
  } finally {
    session.close?.();
  }
}

function forward(net: Decoder, shape: DecoderShape): Value {
  const { layers, vocabularySize } = shape;
  let seed = 0;
  const linear = (x: Value, outputs: number, inputs: number, gain = 1) =>
    net.linear(x, { weight: noise(++seed, [outputs, inputs], (2 * gain) / Math.sqrt(inputs)) });
  const norm = (x: Value) => net.rmsNorm(x, noise(++seed, [WIDTH], 2), 1e-5);

  let x = net.embed(net.tokens, noise(++seed, [vocabularySize, WIDTH], RESIDUAL));
  for (let layer = 0; layer < layers; layer++) {
    const { heads, kvHeads, headSize } = shapeIn(shape, stateOf(shape, layer));
    const frequencies = Array.from({ length: headSize / 2 }, (_, pair) => 0.8 ** pair);
    const rope = headSize % 16 === 0 ? { frequencies, gain: 1 } : undefined;
    const attended = net.attend(linear(norm(x), (heads + 2 * kvHeads) * headSize, WIDTH), { rope });
    x = net.add(x, linear(attended, WIDTH, heads * headSize, RESIDUAL));
    x = net.add(x, linear(net.gatedActivation(linear(norm(x), 2 * WIDTH, WIDTH), "silu"), WIDTH, WIDTH, RESIDUAL));
  }
  return net.lmHead(norm(net.scored(x)), noise(++seed, [vocabularySize, WIDTH], 2 / Math.sqrt(WIDTH)));
}

/** Random weights of sixteen levels, with both extremes in every block, so that even 4 bits hold them exactly. */
function noise(seed: number, shape: number[], extreme: number): Weight {
  return computed(shape, () => {
    let state = seed;
    return new Float32Array(elementCount(shape)).map((_, index) => {
      state = Math.imul(state, 1_664_525) + 1_013_904_223;
      const level = [-8, 7][index % 32] ?? Math.max(-7, state >> 28);
      return (level / 8) * extreme;
    });
  });
}

/** How far the logits are from the known ones. A shortlist that lacks one of the largest is off by the gap. */
function errorOf({ values, tokens }: Logits, known: Float32Array): number {
  const errors = values.map((value, index) => Math.abs(value - known[tokens?.[index] ?? index]));
  const largest = (logits: Float32Array) => logits.toSorted().slice(-SHORTLIST);
  const theirs = largest(known);
  return Math.max(...errors, ...largest(values).map((value, rank) => Math.abs(value - theirs[rank])));
}
