import { type Rope, scaleOf } from "../decoder/decoder.ts";
import { ropeTables } from "../decoder/rope-tables.ts";
import { GraphBuilder, type Value } from "../ops/builder.ts";
import { type Activation, Network, type Parameters } from "../ops/network.ts";
import { type DeviceTraits, type Target, TRAITS } from "../target.ts";
import type { Weight } from "../weights/weight.ts";
import { BLOCK_CHANNELS, Int8Linear } from "./int8-linear.ts";
import { TiledAttention, type TiledShape } from "./tiled-attention.ts";

export interface EncoderShape extends TiledShape {
  layers: number;
  /** The hidden size. */
  width: number;
  vocabularySize: number;
  /** As in RoBERTa: this token's position is its id, and the others count on from there. */
  paddingToken?: number;
  /** Set if attention takes a `relativeBias`. Tokens that are further apart get the bias of this distance. */
  biasRadius?: number;
}

interface EncoderTarget extends Target {
  /** The type of activations, if not the device's own. */
  floats?: DeviceTraits["floats"];
}

export interface BatchAttentionOptions {
  scale?: number;
  rope?: Rope;
  /** Whether the layer has the shape's sliding window. */
  slides?: boolean;
  /** From `relativeBias`. */
  bias?: Value;
  /** Whether to give only the `outputRows`, as the last layer does. */
  isLast?: boolean;
}

/**
 * The network of an embedder or a reranker. Its input is the tokens of any number of sequences, packed into one list.
 * A GPU does no arithmetic on shapes, so whatever follows from the sequences' lengths is an input too.
 */
export class BatchEncoder extends Network {
  readonly tokens = this.#list("tokens");
  readonly positions = this.#list("positions");
  /** 1 in the second text of a pair, and otherwise 0. */
  readonly tokenTypes = this.#list("tokenTypes");
  readonly #outputRows = this.#list("outputRows", "outputs");
  readonly #shape: EncoderShape;
  readonly #int8: Int8Linear | undefined;
  readonly #attention: TiledAttention;
  readonly #ropeTables = new Map<Rope, Value[]>();

  constructor(graph: GraphBuilder, shape: EncoderShape, target: EncoderTarget) {
    const { device, precision, floats } = target;
    super(graph, target, precision === "fp32" ? "float32" : floats);
    this.#shape = shape;
    this.#int8 = device === "cpu" && precision === "q8" ? new Int8Linear(this, graph) : undefined;
    this.#attention = new TiledAttention(graph, shape, device, this.floats);
    graph.input({ name: "ropePositions", type: "int64", shape: ["count", 1] });
  }

  /** Never quantized: on the CPU the table is memory-mapped, so only the rows in use are loaded. */
  override embed(indices: Value, table: Weight): Value {
    return this.graph.op("Gather", [this.unquantized(table), indices]);
  }

  override linear(x: Value, parameters: Parameters): Value {
    return this.linears(x, [parameters])[0];
  }

  /** Several projections of one input, such as the queries, keys and values. */
  linears(x: Value, projections: Parameters[]): Value[] {
    if (!this.#int8) return projections.map((parameters) => super.linear(x, parameters));
    if (projections[0].weight.shape[1] % BLOCK_CHANNELS === 0) return this.#int8.project(x, projections);
    return projections.map((parameters) => this.unquantizedLinear(x, parameters));
  }

  /** At q8 a bias is added by a node of its own, which GELU can absorb. */
  override activate(x: Value, activation: Activation): Value {
    const biased = this.#int8 && activation === "gelu" ? this.graph.popNode("Add", x) : undefined;
    return biased ? this.graph.op("com.microsoft.BiasGelu", biased.inputs) : super.activate(x, activation);
  }

  /** Not fused with the addition before it: over a whole batch, the CPU's fused operator is several times slower. */
  override rmsNorm(x: Value, weight: Weight, epsilon: number): Value {
    const inputs = [x, this.unquantized(weight)];
    return this.graph.op("SimplifiedLayerNormalization", inputs, { epsilon: { float: epsilon } });
  }

  attend([queries, keys, values]: Value[], options: BatchAttentionOptions = {}): Value {
    const { scale, rope, slides, bias, isLast } = options;
    const rotate = (x: Value) => (rope ? this.#rotate(x, rope) : x);
    const layer = { scale: scaleOf(this.#shape, { scale }), tiling: slides ? "window" : "full", bias } as const;
    const attended = this.#attention.attend([rotate(queries), rotate(keys), values], layer);
    return isLast ? this.outputRows(attended) : attended;
  }

  /** The tokens whose states are wanted. After the last layer's attention, the others are of no use. */
  outputRows(x: Value): Value {
    return this.graph.op("Gather", [x, this.#outputRows]);
  }

  /** The bias of layers of full attention, with their mask. `table` is as `relative-bias.ts` describes it. */
  relativeBias(table: Weight): Value {
    const { graph } = this;
    const columns = graph.input({ name: "biasColumns", type: "int32", shape: ["fullQueries", "fullKeys"] });
    const byHead = this.unquantized({ ...table, shape: [1, ...table.shape] });
    return this.add(graph.op("Gather", [byHead, columns], { axis: 2 }), this.#attention.fullMask);
  }

  addRow(x: Value, row: Weight): Value {
    return this.add(x, this.unquantized(row));
  }

  /** An RMS norm of each of a token's `heads`. */
  rmsNormOfHeads(x: Value, heads: number, scale: Weight, epsilon: number): Value {
    const { graph } = this;
    return graph.reshape(this.rmsNorm(graph.reshape(x, [0, heads, -1]), scale, epsilon), [0, -1]);
  }

  scale(x: Value, factor: number): Value {
    return this.multiply(x, this.scalar(factor));
  }

  finish(states: Value): void {
    this.graph.output({ name: "states", type: "float32" }, this.graph.convert(states, this.floats, "float32"));
  }

  /** To the operator each token is a sequence, since a batch may have more tokens than the tables have rows. */
  #rotate(x: Value, rope: Rope): Value {
    const { graph } = this;
    const { contextTokens, headSize } = this.#shape;
    const tables =
      this.#ropeTables.get(rope) ?? ropeTables(rope, contextTokens, headSize / 2).map((one) => this.unquantized(one));
    this.#ropeTables.set(rope, tables);
    const inputs = [graph.reshape(x, [0, 1, -1]), "ropePositions", ...tables];
    return graph.reshape(graph.op("com.microsoft.RotaryEmbedding", inputs), [0, -1]);
  }

  #list(name: string, length = "count"): Value {
    return this.graph.input({ name, type: "int32", shape: [length] });
  }
}

export function buildEncoder(shape: EncoderShape, target: EncoderTarget, statesOf: (net: BatchEncoder) => Value) {
  const graph = new GraphBuilder(TRAITS[target.device].opset);
  const net = new BatchEncoder(graph, shape, target);
  net.finish(statesOf(net));
  return graph;
}
