// Attention over the tiles of `attention-tiles.ts`, with the operators that suit each device.

import type { Device } from "../../core/precision.ts";
import type { AttentionShape } from "../decoder/decoder.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { DeviceTraits } from "../target.ts";
import { type Tiling, tileInputs } from "./attention-tiles.ts";
import { MAX_BATCHED_TOKENS } from "./pass-size.ts";

type FloatType = DeviceTraits["floats"];

export interface TiledShape extends AttentionShape {
  contextTokens: number;
  /** Set if a token attends only to those before it. */
  isCausal?: boolean;
  /** In a sliding layer, a token attends to those at most this far away. */
  windowRadius?: number;
}

interface Layer {
  scale: number;
  tiling: Tiling;
  /** Takes the place of the mask. */
  bias?: Value;
}

export class TiledAttention {
  readonly fullMask: Value;
  readonly #windowMask: Value;
  readonly #graph: GraphBuilder;
  readonly #shape: TiledShape;
  readonly #device: Device;
  readonly #floats: FloatType;

  constructor(graph: GraphBuilder, shape: TiledShape, device: Device, floats: FloatType) {
    this.#graph = graph;
    this.#shape = shape;
    this.#device = device;
    this.#floats = floats;
    this.fullMask = this.#declare("full");
    this.#windowMask = shape.windowRadius === undefined ? "" : this.#declare("window");
    if (!shape.isCausal) return;
    graph.input({ name: "lastPositions", type: "int32", shape: ["fullTiles"] });
    graph.input({ name: "tileLength", type: "int32", shape: [1] });
  }

  /** Takes and gives packed tokens. */
  attend([queries, ...shared]: Value[], layer: Layer): Value {
    const graph = this.#graph;
    const { heads, headSize, isCausal } = this.#shape;
    const { queryRows, keyRows, places } = tileInputs(layer.tiling);
    const tiles = [graph.op("Gather", [queries, queryRows]), ...shared.map((x) => graph.op("Gather", [x, keyRows]))];
    const attended = isCausal ? this.#causal(tiles, layer) : this.#bidirectional(tiles, layer);
    return graph.op("Gather", [graph.reshape(attended, [-1, heads * headSize]), places]);
  }

  /** Only with no mask is attention's memory linear, so a sequence that is too long for a batch takes another branch. */
  #bidirectional([queries, ...shared]: Value[], layer: Layer): Value {
    const graph = this.#graph;
    const tiles = [queries, ...shared.map((x) => this.#repeatHeads(x))];
    if (layer.tiling === "window") return this.#masked(tiles, layer, this.#windowMask);
    const masked = () => this.#masked(tiles, layer, layer.bias ?? this.fullMask);
    if (layer.bias || this.#shape.contextTokens <= MAX_BATCHED_TOKENS) return masked();
    const [attended] = graph.ifElse(
      tileInputs("full").isMasked,
      () => [graph.convert(masked(), this.#floats, "float32")],
      () => [this.#unmasked(tiles, layer)],
    );
    return graph.convert(attended, "float32", this.#floats);
  }

  /** The standard operator transposes no heads, so on the CPU it is up to three times as fast. */
  #masked(tiles: Value[], { scale }: Layer, mask: Value): Value {
    if (this.#device !== "cpu") return this.#multiHead([...tiles, "", "", mask], scale);
    const { heads } = this.#shape;
    const attributes = { q_num_heads: heads, kv_num_heads: heads, scale: { float: scale } };
    return this.#graph.op("Attention", [...tiles, mask], attributes);
  }

  /** Gives fp32. WebGPU sums in the type that it is given, and over a long text fp16 would be several percent off. */
  #unmasked(tiles: Value[], { scale }: Layer): Value {
    const floats = this.#device === "webgpu" ? "float32" : this.#floats;
    const inputs = tiles.map((x) => this.#graph.convert(x, this.#floats, floats));
    return this.#graph.convert(this.#multiHead(inputs, scale), floats, "float32");
  }

  #multiHead(inputs: Value[], scale: number): Value {
    const attributes = { num_heads: this.#shape.heads, scale: { float: scale } };
    return this.#graph.op("com.microsoft.MultiHeadAttention", inputs, attributes);
  }

  /** Padding comes after a sequence's tokens, so it needs no mask. CUDA has this operator for fp16 and not for fp32. */
  #causal(tiles: Value[], { scale }: Layer): Value {
    const graph = this.#graph;
    const floats = this.#device === "cuda" ? "float16" : "float32";
    const inputs = [...tiles.map((x) => graph.convert(x, this.#floats, floats)), "", "", "lastPositions", "tileLength"];
    const attributes = { num_heads: this.#shape.heads, kv_num_heads: this.#shape.kvHeads, scale: { float: scale } };
    const [attended] = graph.opWithOutputs(3, "com.microsoft.GroupQueryAttention", inputs, attributes);
    return graph.convert(attended, floats, this.#floats);
  }

  /** Gives each query head its own copy of the key or value head that it shares. */
  #repeatHeads(tiles: Value): Value {
    const graph = this.#graph;
    const { heads, kvHeads } = this.#shape;
    if (heads === kvHeads) return tiles;
    const shared = Array.from({ length: heads }, (_, head) => Math.floor((head * kvHeads) / heads));
    const repeated = graph.op("Gather", [graph.reshape(tiles, [0, 0, kvHeads, -1]), graph.integers(shared)], {
      axis: 2,
    });
    return graph.reshape(repeated, [0, 0, -1]);
  }

  /** Declares a tiling's inputs, and gives its mask. */
  #declare(tiling: Tiling): Value {
    const graph = this.#graph;
    const { queryRows, keyRows, places, mask, isMasked } = tileInputs(tiling);
    const axes = (...names: string[]) => names.map((name) => tiling + name);
    graph.input({ name: queryRows, type: "int32", shape: axes("Tiles", "Queries") });
    graph.input({ name: keyRows, type: "int32", shape: axes("Tiles", "Keys") });
    graph.input({ name: places, type: "int32", shape: ["count"] });
    graph.input({ name: mask, type: "float32", shape: axes("MaskTiles", "MaskHeads", "MaskQueries", "MaskKeys") });
    graph.input({ name: isMasked, type: "bool", shape: [1] });
    return graph.convert(mask, "float32", this.#floats);
  }
}
