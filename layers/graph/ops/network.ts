import type { Precision } from "../../core/precision.ts";
import { type DeviceTraits, type Target, TRAITS } from "../target.ts";
import { toFloat16 } from "../weights/float16.ts";
import { type Quantization, quantize } from "../weights/quantize.ts";
import { standardize } from "../weights/standardize.ts";
import { computed, type LowRank, stacked, transposed, type Weight } from "../weights/weight.ts";
import type { GraphBuilder, Value } from "./builder.ts";
import { packedInputs } from "./packed-inputs.ts";

/** A linear layer's `[outputs, inputs]` matrix, or a norm's scale, and any bias. */
export interface Parameters {
  weight: Weight;
  bias?: Weight;
}

/** Fuses projections of one input, such as Q, K and V, into one matmul whose outputs are concatenated. */
export function fused(projections: Parameters[]): Parameters {
  const biases = projections.flatMap(({ bias }) => bias ?? []);
  return {
    weight: stacked(projections.map(({ weight }) => weight)),
    bias: biases.length > 0 ? stacked(biases) : undefined,
  };
}

/** What a matrix is for, which decides how finely it is quantized. */
export type Role = "layer" | "head";

function isQuantized(precision: Precision): boolean {
  return precision === "q8" || precision === "q4";
}

/** Embeddings and the LM head lose the most to quantization, so they keep 8 bits in small blocks. */
const EMBEDDING_QUANTIZATION: Quantization = { bits: 8, blockSize: 32 };

/**
 * Larger blocks are faster. But activations are quantized in the same blocks, where the residual stream's outliers
 * swamp their neighbours, so only a down projection (more inputs than outputs) gets the largest.
 */
function linearQuantization(precision: Precision, [outputs, inputs]: number[]): Quantization {
  // At 4 bits, blocks of 64 are about 5% faster, but raise GPT-2's KL divergence by more than half.
  if (precision === "q4") return { bits: 4, blockSize: 32 };
  return { bits: 8, blockSize: inputs > outputs ? 128 : 64 };
}

/** Makes MatMulNBits quantize its activations to int8 too, for an integer matmul. A GPU keeps them as floats. */
const ACCURACY_LEVEL_INT8 = 4;

const ENCODERS = { float32: (values: Float32Array) => values, float16: toFloat16 };

const ACTIVATIONS = {
  silu: (graph, x) => graph.op("com.microsoft.QuickGelu", [x], { alpha: { float: 1 } }),
  relu: (graph, x) => graph.op("Relu", [x]),
  relu2: (graph, x) => graph.op("Mul", [graph.op("Relu", [x]), x]),
  gelu: (graph, x) => graph.op("com.microsoft.Gelu", [x]),
  quick_gelu: (graph, x) => graph.op("com.microsoft.QuickGelu", [x], { alpha: { float: 1.702 } }),
  gelu_new: (graph, x) => graph.op("com.microsoft.FastGelu", [x]),
  gelu_fast: (graph, x) => graph.op("com.microsoft.FastGelu", [x]),
  gelu_pytorch_tanh: (graph, x) => graph.op("com.microsoft.FastGelu", [x]),
} satisfies Record<string, (graph: GraphBuilder, x: Value) => Value>;

export type Activation = keyof typeof ACTIVATIONS;
export const ACTIVATION_NAMES = Object.keys(ACTIVATIONS) as Activation[];

/** The layers that models are built from, as ONNX Runtime operators. Values are `[tokens, width]`. */
export class Network {
  protected readonly graph: GraphBuilder;
  protected readonly floats: DeviceTraits["floats"];
  protected readonly precision: Precision;
  protected readonly prequantized: boolean;
  /** FP8 takes four times its size as floats, so q4, which is never a default, trades its exact values for memory. */
  readonly #roundsFp8: boolean;
  readonly #accuracyLevel: number;
  readonly #standardized = new Map<Weight, ReturnType<typeof standardize>>();

  constructor(graph: GraphBuilder, target: Target, floats = TRAITS[target.device].floats) {
    const { precision, prequantized = false } = target;
    this.graph = graph;
    this.precision = prequantized && precision === "q4" ? "q8" : precision;
    this.prequantized = prequantized;
    this.#roundsFp8 = prequantized && precision === "q4";
    this.#accuracyLevel = target.device === "cpu" ? ACCURACY_LEVEL_INT8 : 0;
    this.floats = floats;
  }

  add(a: Value, b: Value): Value {
    return this.graph.op("Add", [a, b]);
  }

  multiply(a: Value, b: Value): Value {
    return this.graph.op("Mul", [a, b]);
  }

  activate(x: Value, activation: Activation): Value {
    return ACTIVATIONS[activation](this.graph, x);
  }

  sigmoid(x: Value): Value {
    return this.graph.op("Sigmoid", [x]);
  }

  /** Splits each token's channels into parts of these widths. */
  splitChannels(x: Value, widths: number[]): Value[] {
    return this.graph.opWithOutputs(widths.length, "Split", [x, this.graph.integers(widths)], { axis: -1 });
  }

  /** `activation(gate) × input`, as in SwiGLU. `packed` is the gate and the input, concatenated. */
  gatedActivation(packed: Value, activation: Activation): Value {
    const [gate, input] = this.graph.opWithOutputs(2, "Split", [packed], { axis: -1, num_outputs: 2 });
    return this.multiply(this.activate(gate, activation), input);
  }

  /** A soft cap: `limit × tanh(x / limit)`. */
  softCap(x: Value, limit: number): Value {
    const squashed = this.graph.op("Tanh", [this.multiply(x, this.scalar(1 / limit))]);
    return this.multiply(squashed, this.scalar(limit));
  }

  rmsNorm(x: Value, weight: Weight, epsilon: number): Value {
    const scale = this.unquantized(weight);
    const attributes = { epsilon: { float: epsilon } };
    // Fuses the residual add into the norm: each node costs microseconds, and a small model's step has a thousand.
    const sum = this.graph.popNode("Add", x);
    if (!sum) return this.graph.op("SimplifiedLayerNormalization", [x, scale], attributes);
    const normed = `${x}/normed`;
    const operator = "com.microsoft.SkipSimplifiedLayerNormalization";
    this.graph.append({ operator, inputs: [...sum.inputs, scale], outputs: [normed, "", "", x], attributes });
    return normed;
  }

  layerNorm(x: Value, { weight, bias }: Parameters, epsilon: number): Value {
    const inputs = [x, this.unquantized(weight), ...(bias ? [this.unquantized(bias)] : [])];
    return this.graph.op("LayerNormalization", inputs, { epsilon: { float: epsilon } });
  }

  linear(x: Value, parameters: Parameters): Value {
    return this.#matmul(x, parameters, "layer");
  }

  /** For a matmul that is too small to gain from quantization, or on which every token depends. */
  unquantizedLinear(x: Value, parameters: Parameters): Value {
    return this.#matmul(x, parameters);
  }

  /**
   * An embedding lookup. On the CPU the table is memory-mapped, so only the rows in use are loaded.
   * A GPU keeps it in fp16: CUDA's quantized gather has not always assumed the same zero point as other providers.
   */
  embed(indices: Value, table: Weight): Value {
    const canQuantize = this.floats === "float32" && table.shape[1] % EMBEDDING_QUANTIZATION.blockSize === 0;
    if (!isQuantized(this.precision) || !canQuantize || this.#keepsValues(table)) {
      return this.graph.op("Gather", [this.unquantized(table), indices]);
    }
    return this.quantizedEmbed(indices, table);
  }

  protected quantizedEmbed(indices: Value, table: Weight): Value {
    const { bits, blockSize } = EMBEDDING_QUANTIZATION;
    const [codes, scales] = this.#quantized(table, EMBEDDING_QUANTIZATION, table.shape);
    const attributes = { bits, block_size: blockSize };
    return this.graph.op("com.microsoft.GatherBlockQuantized", [codes, indices, scales], attributes);
  }

  /** The matmul that gives the logits. Below fp32 its columns are standardized first: see `standardize`. */
  lmHead(x: Value, weight: Weight, bias?: Weight): Value {
    if (this.precision === "fp32" || this.#keepsValues(weight)) return this.#matmul(x, { weight, bias });
    const { means, deviations, standard } = this.standardized(weight);
    const scaled = this.multiply(x, this.unquantized(deviations));
    const varying = this.#matmul(scaled, { weight: standard, bias }, "head");
    return this.add(varying, this.#matmul(x, { weight: means }));
  }

  /** Adds a weight to the graph unquantized, in the network's float type. */
  unquantized(weight: Weight): Value {
    const encode = ENCODERS[this.floats];
    const [value] = this.graph.weights([{ type: this.floats, shape: weight.shape }], async function* () {
      for await (const chunk of weight.chunks()) yield [encode(chunk)];
    });
    return value;
  }

  protected standardized(weight: Weight): ReturnType<typeof standardize> {
    const parts = this.#standardized.get(weight) ?? standardize(weight);
    this.#standardized.set(weight, parts);
    return parts;
  }

  protected scalar(value: number): Value {
    return this.unquantized(computed([], () => Float32Array.of(value)));
  }

  protected gemm(x: Value, weight: Value, bias: Value): Value {
    return this.graph.op("Gemm", [x, weight, bias], { transB: 1 });
  }

  /** Nothing is quantized twice. Where no operator takes the checkpoint's own codes, their values stay floats. */
  #keepsValues({ prequantized = false, packed }: Weight): boolean {
    return prequantized && (packed !== undefined || !this.#roundsFp8);
  }

  /** Without a `role`, it is not quantized. */
  #matmul(x: Value, { weight, bias }: Parameters, role?: Role): Value {
    const { packed, parts } = weight;
    const staysPacked = this.precision !== "fp32";
    if (parts && staysPacked) {
      const products = parts.map((part) => this.#matmul(x, { weight: part }, role));
      const product = this.graph.op("Concat", products, { axis: -1 });
      return bias ? this.add(product, this.unquantized(bias)) : product;
    }

    const quantizes = role && isQuantized(this.precision) && !packed && !this.#keepsValues(weight);
    if (quantizes) return this.quantizedMatmul(x, { weight, bias }, role);

    const biasInput = bias ? this.unquantized(bias) : "";
    if (packed && staysPacked) {
      const { input, codes, zeroPoints } = packedInputs(this.graph, x, packed);
      const inputs = [input, codes, this.unquantized(packed.scales), zeroPoints, "", biasInput];
      const product = this.#matmulNBits(inputs, weight.shape, packed);
      return packed.update ? this.add(product, this.#lowRankMatmul(x, packed.update)) : product;
    }
    return this.gemm(x, this.unquantized(weight), biasInput);
  }

  protected quantizedMatmul(x: Value, { weight, bias }: Parameters, role: Role): Value {
    const biasInput = bias ? this.unquantized(bias) : "";
    const quantization = role === "head" ? EMBEDDING_QUANTIZATION : linearQuantization(this.precision, weight.shape);
    const [outputs, inputs] = weight.shape;
    const { bits, blockSize } = quantization;
    const codeShape = [outputs, Math.ceil(inputs / blockSize), (blockSize * bits) / 8];
    const [codes, scales] = this.#quantized(weight, quantization, codeShape);
    return this.#matmulNBits([x, codes, scales, "", "", biasInput], weight.shape, quantization);
  }

  #lowRankMatmul(x: Value, { left, right }: LowRank): Value {
    const narrow = this.graph.op("MatMul", [x, this.unquantized(transposed(right))]);
    return this.graph.op("MatMul", [narrow, this.unquantized(transposed(left))]);
  }

  #matmulNBits(values: Value[], [outputs, inputs]: number[], { bits, blockSize }: Quantization): Value {
    return this.graph.op("com.microsoft.MatMulNBits", values, {
      K: inputs,
      N: outputs,
      bits,
      block_size: blockSize,
      accuracy_level: this.#accuracyLevel,
    });
  }

  #quantized(weight: Weight, quantization: Quantization, codeShape: number[]): Value[] {
    const [rows, columns] = weight.shape;
    const encode = ENCODERS[this.floats];
    const codesTensor = { type: "uint8" as const, shape: codeShape };
    const scalesTensor = { type: this.floats, shape: [rows, Math.ceil(columns / quantization.blockSize)] };
    return this.graph.weights([codesTensor, scalesTensor], async function* () {
      for await (const chunk of weight.chunks()) {
        const [codes, scales] = quantize(chunk, columns, quantization);
        yield [codes, encode(scales)];
      }
    });
  }
}
