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
  newSlots: { type: "int32", shape: ["sequences", "keyHeads", 1, "headSize"] },
  scoresBySequence: { type: "int32", shape: ["sequences", "heads", "longest"] },
  scoresByPage: { type: "int32", shape: ["pages", "keyHeads", "group"] },
  mask: { type: "float32", shape: ["sequences", 1, "slots"] },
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
      shape: ["cacheRows", headSize],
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

  /** Any number of tokens of one sequence. Few nodes and the best arithmetic, but the past is copied twice. */
  #fused(packed: Value, cache: Value, scale: number): Value {
    const graph = this.#graph;
    const { heads, keyHeads, headSize } = this.#shape;
    const tokens = graph.reshape(packed, [1, -1, (heads + 2 * keyHeads) * headSize]);
    const past = [port("pastKeys"), port("pastValues")].map((rows) => graph.op("Gather", [cache, rows]));
    const [attended] = graph.opWithOutputs(
      3,
      "com.microsoft.GroupQueryAttention",
      [tokens, "", "", ...past, port("lastPosition"), port("length")],
      { num_heads: heads, kv_num_heads: keyHeads, scale: { float: scale } },
    );
    return graph.reshape(attended, [-1, heads * headSize]);
  }

  /**
   * One token of each of many sequences. No sequence is padded to another's length, and gathering
   * the pages costs next to nothing, since it leaves them in the processor's cache for the products.
   * Only the scores, which are small, are regrouped by sequence for the softmax.
   */
  #pageByPage(packed: Value, cache: Value, scale: number): Value {
    const graph = this.#graph;
    const { heads, keyHeads, headSize } = this.#shape;
    const blocks = graph.reshape(cache, [-1, BLOCK_TOKENS, headSize]);
    const pagesWith = (fresh: Value, pages: AttentionPort) =>
      graph.op("ScatterElements", [graph.op("Gather", [blocks, port(pages)]), port("newSlots"), fresh], { axis: 2 });
    const regroup = (scores: Value, order: AttentionPort) =>
      graph.op("Gather", [graph.reshape(scores, [-1, BLOCK_TOKENS]), port(order)]);

    const parts = [graph.reshape(packed, [0, 0, 1, headSize]), graph.integers([heads, keyHeads, keyHeads])];
    const [queries, keys, values] = graph.opWithOutputs(3, "Split", parts, { axis: 1 });
    const grouped = graph.reshape(queries, [0, keyHeads, heads / keyHeads, headSize]);
    const pageScores = graph.op(
      "com.microsoft.FusedMatMul",
      [graph.op("Gather", [grouped, port("pageOwners")]), pagesWith(keys, "keyPages")],
      { transB: 1, alpha: { float: scale } },
    );
    const scores = graph.reshape(regroup(pageScores, "scoresBySequence"), [0, 0, -1]);
    const weights = graph.op("Softmax", [graph.op("Add", [scores, port("mask")])]);
    const pageResults = graph.op("MatMul", [regroup(weights, "scoresByPage"), pagesWith(values, "valuePages")]);
    return graph.op("MatMul", [port("ownership"), graph.reshape(pageResults, [-1, heads * headSize])]);
  }
}
