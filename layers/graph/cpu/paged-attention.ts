// Attention over a paged cache, on the CPU. attention-feeds.ts makes the indices that steer it.
//
// A layer's keys and its values are state: the graph writes the new rows where they belong, and then reads them
// with the rest. kv-cache.ts holds the memory.

import type { GraphBuilder, Value } from "../builder.ts";
import {
  type AttentionOptions,
  type AttentionShape,
  attentionAttributes,
  cacheNames,
  scaleOf,
  windowOf,
} from "../decoder.ts";
import type { Network } from "../network.ts";
import type { Port } from "../onnx.ts";
import { TRAITS } from "../target.ts";

export const BLOCK_TOKENS = TRAITS.cpu.blockTokens;

const PORTS = {
  // A pass is of one token alone, of one token each of many sequences, or else of one sequence's tokens.
  alone: { type: "bool", shape: [] },
  paged: { type: "bool", shape: [] },
  // For the fused kernel.
  lastPosition: { type: "int32", shape: [1] },
  length: { type: "int32", shape: [] },
  // For the products page by page.
  newRows: { type: "int64", shape: ["sequences", "keyHeads", 3] },
} satisfies Record<string, Omit<Port, "name">>;

/**
 * A page is one block as seen by one sequence: a shared block makes a page for each.
 * Windowed layers have these ports over again, for the pages that a window reaches.
 */
const PAGE_PORTS = {
  tiles: { type: "int32", shape: ["pages", "keyHeads"] },
  pageOwners: { type: "int32", shape: ["pages"] },
  scoresBySequence: { type: "int32", shape: ["sequences", "keyHeads", "group", "longest"] },
  scoresByPage: { type: "int32", shape: ["pages", "keyHeads", "group"] },
  mask: { type: "float32", shape: ["sequences", 1, 1, "slots"] },
  ownership: { type: "float32", shape: [1, "sequences", "pages"] },
} satisfies Record<string, Omit<Port, "name">>;

export type AttentionPort = keyof typeof PORTS;
export type PagePort = keyof typeof PAGE_PORTS;

const port = (name: AttentionPort): Value => name;

/** Each reach that a model's layers may have: the whole context, and its window if it has one. */
export function windowsOf({ window }: AttentionShape): (number | undefined)[] {
  return window ? [undefined, window] : [undefined];
}

export function withinWindow(name: string, window: number | undefined): string {
  return window ? `${name}/windowed` : name;
}

/** The output that shares its memory with the input `name`. */
export function updatedName(name: string): string {
  return `${name}/updated`;
}

export interface Rotation {
  /** Rotates `[tokens, query, key and value heads, head size]`. */
  apply(byHead: Value): Value;
  /** With these the fused kernel rotates by itself. They stay on disk but for the positions that are used. */
  tables?: Value[];
  interleaved: number;
}

export class PagedAttention {
  readonly #net: Network;
  readonly #graph: GraphBuilder;
  readonly #shape: AttentionShape;
  /**
   * Sinks that take no share of the softmax. Having any turns the fused kernel from its tiled method to its plain one,
   * which is faster for one token of a long context, but would hold all the scores of a prompt's chunk at once.
   */
  readonly #emptySinks: Value;
  #layerCount = 0;

  constructor(net: Network, graph: GraphBuilder, shape: AttentionShape) {
    this.#net = net;
    this.#graph = graph;
    this.#shape = shape;
    this.#emptySinks = graph.factors(new Array(shape.heads).fill(-1e30));
    for (const [name, type] of Object.entries(PORTS)) graph.input({ name, ...type });
    for (const window of windowsOf(shape)) {
      for (const [name, { type, shape: sizes }] of Object.entries(PAGE_PORTS)) {
        // The runtime reuses memory between values whose sizes have the same names.
        const ownSizes = sizes.map((size) => (typeof size === "string" ? withinWindow(size, window) : size));
        graph.input({ name: withinWindow(name, window), type, shape: ownSizes });
      }
    }
  }

  attend(packed: Value, options: AttentionOptions, rotation?: Rotation): Value {
    const graph = this.#graph;
    const { keyHeads, headSize } = this.#shape;
    const cache = cacheNames(this.#layerCount++).map((name) =>
      graph.input({ name, type: "float32", shape: [1, keyHeads, "capacity", headSize] }),
    );
    const pageByPage = () => this.#pageByPage(this.#byHead(packed, rotation), cache, options);
    const fused = (sinks?: Value) => this.#fused(packed, cache, options, rotation, sinks);
    const [attended, ...updated] = graph.choose(
      port("alone"),
      () => fused(this.#emptySinks),
      () => graph.choose(port("paged"), pageByPage, fused),
    );
    for (const [half, name] of cache.entries())
      graph.output({ name: updatedName(name), type: "float32" }, updated[half]);
    return attended;
  }

  /** Any number of tokens of one sequence, whose blocks are at the front of the cache. Nothing is copied. */
  #fused(packed: Value, cache: Value[], options: AttentionOptions, rotation?: Rotation, sinks = ""): Value[] {
    const graph = this.#graph;
    if (rotation && !rotation.tables) {
      const rotated = graph.op("Reshape", [this.#byHead(packed, rotation), graph.op("Shape", [packed])]);
      return this.#fused(rotated, cache, options, undefined, sinks);
    }
    const tables = rotation?.tables ?? ["", ""];
    return graph.opWithOutputs(
      3,
      "com.microsoft.GroupQueryAttention",
      [packed, "", "", ...cache, port("lastPosition"), port("length"), ...tables, "", "", sinks],
      {
        ...attentionAttributes(this.#shape, options),
        do_rotary: rotation ? 1 : 0,
        rotary_interleaved: rotation?.interleaved ?? 0,
      },
    );
  }

  #byHead(packed: Value, rotation?: Rotation): Value {
    const { heads, keyHeads, headSize } = this.#shape;
    const byHead = this.#graph.reshape(packed, [-1, heads + 2 * keyHeads, headSize]);
    return rotation?.apply(byHead) ?? byHead;
  }

  /**
   * One token of each of many sequences. No sequence is padded to another's length, and each small
   * product finds its page in the processor's cache, where the gather has just put it.
   * Only the scores, which are small, are regrouped by sequence for the softmax.
   */
  #pageByPage(byHead: Value, cache: Value[], options: AttentionOptions): Value[] {
    const graph = this.#graph;
    const { heads, keyHeads, headSize, scoreCap } = this.#shape;
    const pagePort = (name: PagePort) => withinWindow(name, windowOf(this.#shape, options));
    const gather = (source: Value, indices: PagePort) => graph.op("Gather", [source, pagePort(indices)]);
    const regroup = (scores: Value, order: PagePort) => gather(graph.reshape(scores, [-1, BLOCK_TOKENS]), order);
    const pagesOf = (lanes: Value) => gather(graph.reshape(lanes, [-1, BLOCK_TOKENS, headSize]), "tiles");

    const sizes = graph.integers([heads, keyHeads, keyHeads]);
    const [ungrouped, ...rows] = graph.opWithOutputs(3, "Split", [byHead, sizes], { axis: 1 });
    const [keys, values] = cache.map((lanes, half) => graph.op("ScatterND", [lanes, port("newRows"), rows[half]]));

    const queries = gather(graph.reshape(ungrouped, [0, keyHeads, heads / keyHeads, headSize]), "pageOwners");
    const pageScores = graph.op("com.microsoft.FusedMatMul", [queries, pagesOf(keys)], {
      transB: 1,
      alpha: { float: scaleOf(this.#shape, options) },
    });
    const capped = scoreCap ? this.#net.cap(pageScores, scoreCap) : pageScores;
    const scores = graph.reshape(regroup(capped, "scoresBySequence"), [0, 0, 0, -1]);
    const weights = graph.op("Softmax", [graph.op("Add", [scores, pagePort("mask")])]);
    const pageResults = graph.op("MatMul", [regroup(weights, "scoresByPage"), pagesOf(values)]);
    return [graph.op("MatMul", [pagePort("ownership"), graph.reshape(pageResults, [0, -1])]), keys, values];
  }
}
