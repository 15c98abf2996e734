import { CpuDecoder } from "../cpu/decoder.ts";
import { type AttentionShape, type DecoderShape, type LayerAttention, type Rope, scaleOf } from "../decoder/decoder.ts";
import { attentionGroups, groupPort } from "../decoder/layer-state.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { Parameters, Role } from "../ops/network.ts";
import { type Target, TRAITS } from "../target.ts";
import { computed, type Weight } from "../weights/weight.ts";
import { PLAN_TABLES } from "./attention-plan.ts";
import { type Bits, matrixBytes, quantizedChunks } from "./matrix.ts";

/** The kernel pads a head to whole vectors. */
const VECTOR_VALUES = 16;

export const cachePort = (layer: number): Value => `cache${layer}`;

/** A block's keys and values, in one layer. */
export function blockValues({ kvHeads, headSize }: AttentionShape): number {
  return 2 * kvHeads * TRAITS.cpu.blockTokens * Math.ceil(headSize / VECTOR_VALUES) * VECTOR_VALUES;
}

const [QKV, OUT, UP, DOWN, TABLE] = (process.env.BITS ?? "55456").split("").map(Number) as Bits[];

/** A decoder whose quantized matmuls and attention are our own operators. */
export class NativeDecoder extends CpuDecoder {
  /** An LM head that is tied to the embeddings is stored once. */
  readonly #matrices = new Map<Weight, Value>();
  readonly #angles = new Map<Rope, Value[]>();

  constructor(graph: GraphBuilder, shape: DecoderShape, target: Target) {
    super(graph, shape, target);
    for (const { state, layers } of attentionGroups(shape, TRAITS.cpu)) {
      for (const table of PLAN_TABLES) graph.input({ name: groupPort(table, state), type: "int32" });
      for (const layer of layers) graph.input({ name: cachePort(layer), type: "float16" });
    }
  }

  protected override quantizedMatmul(x: Value, { weight, bias }: Parameters, role: Role): Value {
    const [outputs, inputs] = weight.shape;
    const { heads, kvHeads, headSize } = this.shape;
    const bits =
      role === "head"
        ? TABLE
        : outputs === (heads + 2 * kvHeads) * headSize
          ? QKV
          : outputs === inputs
            ? OUT
            : outputs > inputs
              ? UP
              : DOWN;
    return this.#withMatrix("QuantizedMatMul", x, weight, bits, bias);
  }

  protected override quantizedEmbed(indices: Value, table: Weight): Value {
    if (indices !== this.tokens) return super.quantizedEmbed(indices, table);
    const { means, deviations, standard } = this.standardized(table);
    const rows = this.#withMatrix("QuantizedGather", indices, standard, TABLE);
    return this.add(this.multiply(rows, this.unquantized(deviations)), this.unquantized(means));
  }

  protected attention(qkv: Value, layer: LayerAttention): Value {
    const { shape, state, rope, sinks = "", cachedLayer } = layer;
    const plan = PLAN_TABLES.map((table) => groupPort(table, state));
    const angles = rope ? this.#anglesOf(rope) : ["", ""];
    return this.graph.op("pilotlight.PagedAttention", [qkv, cachePort(cachedLayer), ...plan, ...angles, sinks], {
      heads: shape.heads,
      kv_heads: shape.kvHeads,
      head_size: shape.headSize,
      interleaved: Number(rope?.interleaved ?? false),
      scale: { float: scaleOf(shape, layer) },
      score_cap: { float: shape.scoreCap ?? 0 },
    });
  }

  #withMatrix(operator: string, input: Value, weight: Weight, bitsAtQ4: Bits, bias?: Weight): Value {
    const [outputs, inputs] = weight.shape;
    const bits = this.precision === "q4" ? bitsAtQ4 : 8;
    const tensor = { type: "uint8" as const, shape: [matrixBytes(weight.shape, bits)] };
    const matrix = this.#matrices.get(weight) ?? this.graph.weights([tensor], () => quantizedChunks(weight, bits))[0];
    this.#matrices.set(weight, matrix);
    const values = [input, matrix, ...(bias ? [this.unquantized(bias)] : [])];
    return this.graph.op(`pilotlight.${operator}`, values, { outputs, inputs, bits });
  }

  /** RoPE's cosines and sines for the tokens of a pass. */
  #anglesOf(rope: Rope): Value[] {
    const known = this.#angles.get(rope);
    if (known) return known;
    const { graph } = this;
    const frequencies = computed([rope.frequencies.length], () => Float32Array.from(rope.frequencies));
    const positions = graph.cast(graph.reshape(this.positions, [-1, 1]), "float32");
    const angles = this.multiply(positions, this.unquantized(frequencies));
    const waves = ["Cos", "Sin"].map((wave) => this.scale(graph.op(wave, [angles]), rope.gain));
    this.#angles.set(rope, waves);
    return waves;
  }
}
