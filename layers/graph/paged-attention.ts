// Attention over a paged cache, on the CPU. attention-feeds.ts makes the indices that steer it.
//
// The binding copies every output back to JavaScript, so the cache is an input that the graph only
// reads, and the graph returns just the new keys and values. A layer's cache is rows of one head's
// size, ordered by block, then by head (the keys' heads, then the values'), then by token.

import type { GraphBuilder, Value } from "./builder.ts";
import type { Port } from "./onnx.ts";

/** Smaller blocks would match prefixes more finely, but make decoding at long context a tenth slower. */
export const BLOCK_TOKENS = 64;

export interface AttentionShape {
  heads: number;
  keyHeads: number;
  headSize: number;
}

/** A page is one block as seen by one sequence: a shared block makes a page for each. */
const PORTS = {
  paged: { type: "bool", shape: [] },
  // For the fused kernel.
  pastKeys: { type: "int32", shape: [1, "keyHeads", "past"] },
  pastValues: { type: "int32", shape: [1, "keyHeads", "past"] },
  lastPosition: { type: "int32", shape: [1] },
  length: { type: "int32", shape: [] },
  // For the products page by page.
  keyPages: { type: "int32", shape: ["pages", "keyHeads"] },
  valuePages: { type: "int32", shape: ["pages", "keyHeads"] },
  pageOwners: { type: "int32", shape: ["pages"] },
  scoresBySequence: { type: "int32", shape: ["sequences", "keyHeads", "group", "longest"] },
  scoresByPage: { type: "int32", shape: ["pages", "keyHeads", "group"] },
  mask: { type: "float32", shape: ["sequences", 1, 1, "slots"] },
  slotsAndOne: { type: "int64", shape: [2] },
  ownership: { type: "float32", shape: ["sequences", "pages"] },
} satisfies Record<string, Omit<Port, "name">>;

export type AttentionPort = keyof typeof PORTS;

const port = (name: AttentionPort): Value => name;

export function cacheName(layer: number): string {
  return `cache${layer}`;
}

export class PagedAttention {
  readonly #graph: GraphBuilder;
  readonly #shape: AttentionShape;
  readonly #newRows: Value[] = [];

  constructor(graph: GraphBuilder, shape: AttentionShape) {
    this.#graph = graph;
    this.#shape = shape;
    for (const [name, type] of Object.entries(PORTS)) graph.input({ name, ...type });
  }

  /** From `[tokens, query, key and value heads, head size]` to `[tokens, heads × head size]`. */
  attend(packed: Value, scale: number): Value {
    const graph = this.#graph;
    const { heads, keyHeads, headSize } = this.#shape;
    const cache = graph.input({
      name: cacheName(this.#newRows.length),
      type: "float32",
      shape: ["cacheTiles", BLOCK_TOKENS, headSize],
    });
    const [start, end, axis] = [heads, heads + 2 * keyHeads, 1].map((value) => graph.integers([value]));
    this.#newRows.push(graph.op("Slice", [packed, start, end, axis]));
    return graph.choose(
      port("paged"),
      () => this.#pageByPage(packed, cache, scale),
      () => this.#fused(packed, cache, scale),
    );
  }

  /** What belongs in the cache: `[tokens, layers × key and value heads, head size]`. */
  newRows(): Value {
    return this.#graph.op("Concat", this.#newRows, { axis: 1 });
  }

  /** Many tokens of one sequence. Arithmetic dominates, so copying the past for the fused kernel costs little. */
  #fused(packed: Value, cache: Value, scale: number): Value {
    const graph = this.#graph;
    const { heads, keyHeads, headSize } = this.#shape;
    const tokens = graph.reshape(packed, [1, -1, (heads + 2 * keyHeads) * headSize]);
    const rows = graph.reshape(cache, [-1, headSize]);
    const past = [port("pastKeys"), port("pastValues")].map((indices) => graph.op("Gather", [rows, indices]));
    const [attended] = graph.opWithOutputs(
      3,
      "com.microsoft.GroupQueryAttention",
      [tokens, "", "", ...past, port("lastPosition"), port("length")],
      { num_heads: heads, kv_num_heads: keyHeads, scale: { float: scale } },
    );
    return graph.reshape(attended, [-1, heads * headSize]);
  }

  /**
   * One token of each of many sequences. No sequence is padded to another's length, and each small
   * product finds its page in the processor's cache, where the gather has just put it.
   * Only the scores, which are small, are regrouped by sequence for the softmax.
   */
  #pageByPage(packed: Value, cache: Value, scale: number): Value {
    const graph = this.#graph;
    const { heads, keyHeads, headSize } = this.#shape;
    const gather = (source: Value, indices: AttentionPort) => graph.op("Gather", [source, port(indices)]);
    const regroup = (scores: Value, order: AttentionPort) => gather(graph.reshape(scores, [-1, BLOCK_TOKENS]), order);
    const score = (queries: Value, keys: Value) =>
      graph.op("com.microsoft.FusedMatMul", [queries, keys], { transB: 1, alpha: { float: scale } });

    const parts = [graph.reshape(packed, [0, 0, 1, headSize]), graph.integers([heads, keyHeads, keyHeads])];
    const [ungrouped, key, value] = graph.opWithOutputs(3, "Split", parts, { axis: 1 });
    const queries = graph.reshape(ungrouped, [0, keyHeads, heads / keyHeads, headSize]);
    const pageScores = score(gather(queries, "pageOwners"), gather(cache, "keyPages"));
    const pastScores = graph.op("Add", [
      graph.reshape(regroup(pageScores, "scoresBySequence"), [0, 0, 0, -1]),
      port("mask"),
    ]);

    // The token itself is not in the cache yet, so it joins its past just for the softmax.
    const weights = graph.op("Softmax", [graph.op("Concat", [pastScores, score(queries, key)], { axis: 3 })]);
    const [pastWeights, ownWeight] = graph.opWithOutputs(2, "Split", [weights, port("slotsAndOne")], { axis: 3 });

    const flat = (results: Value) => graph.reshape(results, [0, -1]);
    const pageResults = flat(graph.op("MatMul", [regroup(pastWeights, "scoresByPage"), gather(cache, "valuePages")]));
    return graph.op("Gemm", [port("ownership"), pageResults, flat(graph.op("Mul", [ownWeight, value]))]);
  }
}
