import { CpuDecoder } from "../cpu/decoder.ts";
import { type AttentionShape, type DecoderShape, type LayerAttention, type Rope, scaleOf } from "../decoder/decoder.ts";
import type { Mixture } from "../decoder/experts.ts";
import { attentionGroups, groupPort } from "../decoder/layer-state.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { Activation, Parameters, Role } from "../ops/network.ts";
import type { Projections } from "../ops/residual.ts";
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

/** A narrower model loses the most to rounding, and is small anyway. At q4 it gets a bit more where others get the least. */
const NARROW_WIDTH = 1024;

/** At q4. An LM head that is tied to the embeddings is stored once, with the head's bits. */
const HEAD_BITS = 6;

const leastBits = ({ shape: [, width] }: Weight): Bits => (width < NARROW_WIDTH ? 5 : 4);

interface Matrix {
  matrix: Value;
  attributes: Record<"outputs" | "inputs" | "bits", number>;
}

/** A decoder whose quantized matmuls and attention are our own operators. */
export class NativeDecoder extends CpuDecoder {
  readonly #matrices = new Map<Weight, Matrix>();
  /** The tables of the tokens' lookups, by their results. */
  readonly #lookups = new Map<Value, Weight>();
  readonly #expertUps = new Set<Weight>();
  readonly #angles = new Map<Rope, Value[]>();

  constructor(graph: GraphBuilder, shape: DecoderShape, target: Target) {
    super(graph, shape, target);
    for (const { state, layers } of attentionGroups(shape, TRAITS.cpu)) {
      for (const table of PLAN_TABLES) graph.input({ name: groupPort(table, state), type: "int32" });
      for (const layer of layers) graph.input({ name: cachePort(layer), type: "float16" });
    }
  }

  protected override quantizedMatmul(x: Value, { weight, bias }: Parameters, role: Role): Value {
    const { matrix, attributes } = this.#matrixOf(weight, role === "head" ? HEAD_BITS : this.#layerBits(weight));
    return this.graph.op("pilotlight.QuantizedMatMul", [x, matrix, bias ? this.unquantized(bias) : ""], attributes);
  }

  override gatedActivation(packed: Value, activation: Activation): Value {
    if (activation !== "silu") return super.gatedActivation(packed, activation);
    return this.graph.op("pilotlight.SwiGLU", [packed]);
  }

  override mixExperts(projections: Projections, routerLogits: Value, mixture: Mixture): Value {
    for (const { up } of mixture.experts) this.#expertUps.add(up.weight);
    return super.mixExperts(projections, routerLogits, mixture);
  }

  protected override quantizedEmbed(indices: Value, table: Weight): Value {
    if (indices !== this.tokens) return super.quantizedEmbed(indices, table);
    const { means, deviations, standard } = this.standardized(table);
    const rows = `embeddings${this.#lookups.size}`;
    this.#lookups.set(rows, standard);
    return this.add(this.multiply(rows, this.unquantized(deviations)), this.unquantized(means));
  }

  /** Only now is it known whether a table is the LM head's too. The runtime sorts the nodes. */
  override finish(logits: Value): void {
    for (const [rows, table] of this.#lookups) {
      const { matrix, attributes } = this.#matrixOf(table, leastBits(table));
      const operator = "pilotlight.QuantizedGather";
      this.graph.append({ operator, inputs: [this.tokens, matrix], outputs: [rows], attributes });
    }
    super.finish(logits);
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

  /**
   * At q4. An MLP's gate and up projections are half of a model, and the half that rounding harms least. Keys and values
   * that several heads share are small, and are harmed most.
   */
  #layerBits(weight: Weight): Bits {
    const [outputs, inputs] = weight.shape;
    const { heads, kvHeads, headSize } = this.shape;
    if (outputs === (heads + 2 * kvHeads) * headSize) return kvHeads < heads ? 6 : 5;
    return this.#expertUps.has(weight) || outputs > 2 * inputs ? leastBits(weight) : 5;
  }

  #matrixOf(weight: Weight, bitsAtQ4: Bits): Matrix {
    const known = this.#matrices.get(weight);
    if (known) return known;
    const [outputs, inputs] = weight.shape;
    const bits = this.precision === "q4" ? bitsAtQ4 : 8;
    const tensor = { type: "uint8" as const, shape: [matrixBytes(weight.shape, bits)] };
    const [matrix] = this.graph.weights([tensor], () => quantizedChunks(weight, bits));
    const made = { matrix, attributes: { outputs, inputs, bits } };
    this.#matrices.set(weight, made);
    return made;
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
