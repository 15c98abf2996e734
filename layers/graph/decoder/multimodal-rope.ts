// Multimodal RoPE (M-RoPE): a token has a position in time, in height and in width, and each pair of channels rotates by
// one of them. The fused attention operators rotate by a token's index, so this rotates before them.

import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { Tensors } from "../runtime.ts";
import { type Target, TRAITS } from "../target.ts";
import type { DecoderShape, Rope } from "./decoder.ts";
import type { Span } from "./decoder-session.ts";

export type RopePosition = [time: number, height: number, width: number];

/** How a picture's tokens lie, row by row, from the position that a text token would have in their place. */
export interface TokenGrid {
  width: number;
  time: number;
  /** How far the position has moved on after them. */
  extent: number;
}

/** Gives the function that rotates a layer's queries and keys, which are `[1, tokens, width]`. */
export function multimodalRotation(
  graph: GraphBuilder,
  { frequencies, gain }: Rope,
  { heads, kvHeads, ropeAxes = [] }: DecoderShape,
  { device, activations }: Target,
): (x: Value) => Value {
  const floats = activations ?? TRAITS[device].floats;
  const positions = graph.input({ name: "ropePositions", type: "float32", shape: ["count", 3] });
  const axes = graph.integers(frequencies.map((_, pair) => ropeAxes[pair] ?? 0));
  const angles = graph.op("Mul", [graph.op("Gather", [positions, axes], { axis: 1 }), graph.floats(frequencies)]);
  const tables = ["Cos", "Sin"].map((wave) => {
    const table = graph.op("Mul", [graph.op(wave, [angles]), graph.floats([gain])]);
    return floats === "float32" ? table : graph.cast(table, floats);
  });
  // The tables have a row for each token of the pass, so the operator counts its positions from 0.
  const inputs = [graph.integers([0]), ...tables];
  const attributes = { num_heads: heads + kvHeads, rotary_embedding_dim: 2 * frequencies.length };
  return (x) => graph.op("com.microsoft.RotaryEmbedding", [x, ...inputs], attributes);
}

export function multimodalRopeFeeds(spans: Span[]): Tensors {
  const positions = spans.flatMap(({ start, tokens, ropePositionAt }) =>
    tokens.flatMap((_, index) => ropePositionAt?.(start + index) ?? new Array<number>(3).fill(start + index)),
  );
  return { ropePositions: { data: Float32Array.from(positions), shape: [positions.length / 3, 3] } };
}
