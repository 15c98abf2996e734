import { GraphBuilder, type Value } from "../ops/builder.ts";
import { Network, type Parameters } from "../ops/network.ts";
import type { Port } from "../ops/onnx.ts";
import { type DeviceTraits, type Target, TRAITS } from "../target.ts";
import { computed, type Weight } from "../weights/weight.ts";

export interface ConvTarget extends Target {
  /** Overrides the device's float type, for a network whose activations overflow fp16. */
  floats?: DeviceTraits["floats"];
}

export interface ConvolutionOptions {
  /** One stride for all axes, or one for each. */
  stride?: number | number[];
  /** Zeros before each axis, and then after each. Absent means half of the kernel, rounded down, on both sides. */
  padding?: number[];
}

export interface AttentionOptions {
  heads: number;
  /** Absent means `1 / sqrt(headSize)`. */
  scale?: number;
  /** `[1, heads or 1, queries, keys]`, added to the scores. All scores are then in memory, so use it for text only. */
  bias?: Value;
}

/** Every device implements these operators at the GPUs' opset. */
export const CONV_OPSET = TRAITS.cuda.opset;

/** The bias of a masked position: far below any score, and still within fp16 when added to one. */
const MASKED = -30_000;

/**
 * The layers of vision and diffusion networks, on any device, at a batch size of 1. A value is either tokens,
 * `[count, width]`, or a feature map, `[1, channels, ...axes]`. Their sizes are dynamic.
 */
export class ConvNetwork extends Network {
  readonly #device: Target["device"];

  constructor(graph: GraphBuilder, target: ConvTarget) {
    super(graph, target, target.floats);
    this.#device = target.device;
  }

  /** An input is fed as float32, whatever the network computes in. */
  input(name: string, shape: Port["shape"]): Value {
    return this.graph.convert(this.graph.input({ name, type: "float32", shape }), "float32", this.floats);
  }

  indices(name: string, shape: Port["shape"]): Value {
    return this.graph.input({ name, type: "int32", shape });
  }

  /** An output is fetched as float32. Other layers may read the value too. */
  output(name: string, value: Value): void {
    this.graph.output({ name, type: "float32" }, this.graph.cast(value, "float32"));
  }

  constant(weight: Weight): Value {
    return this.unquantized(weight);
  }

  scale(x: Value, factor: number): Value {
    return factor === 1 ? x : this.multiply(x, this.scalar(factor));
  }

  /** A 0 keeps the size of that axis, and -1 takes what is left. */
  reshape(x: Value, shape: number[]): Value {
    return this.graph.reshape(x, shape);
  }

  /** Joins feature maps along their channels, or tokens along their width. */
  concatenate(values: Value[]): Value {
    return this.graph.op("Concat", values, { axis: 1 });
  }

  /** Splits the same axis into equal parts. */
  split(x: Value, parts: number): Value[] {
    return this.graph.opWithOutputs(parts, "Split", [x], { axis: 1, num_outputs: parts });
  }

  /** The weight is `[outputs, inputs, ...kernel]`, with a kernel of any rank. It is never quantized. */
  convolve(x: Value, { weight, bias }: Parameters, { stride = 1, padding }: ConvolutionOptions = {}): Value {
    const kernel = weight.shape.slice(2);
    const samePadding = kernel.map((size) => Math.floor(size / 2));
    return this.graph.op("Conv", [x, this.unquantized(weight), ...(bias ? [this.unquantized(bias)] : [])], {
      kernel_shape: kernel,
      strides: typeof stride === "number" ? kernel.map(() => stride) : stride,
      pads: padding ?? [...samePadding, ...samePadding],
    });
  }

  /** Nearest-neighbour upsampling, by a factor for each axis of a feature map. */
  upsample(x: Value, factors: number[]): Value {
    const attributes = { mode: "nearest", coordinate_transformation_mode: "asymmetric", nearest_mode: "floor" };
    return this.graph.op("Resize", [x, "", this.graph.floats([1, 1, ...factors])], attributes);
  }

  /** Crops a 2D feature map to the size of `like`, from the top left. */
  crop(x: Value, like: Value): Value {
    const { graph } = this;
    const [starts, ends] = [graph.integers([0, 0]), graph.op("Shape", [like], { start: 2 })];
    return graph.op("Slice", [x, starts, ends, graph.integers([2, 3])]);
  }

  /** `x` is a 2D feature map. */
  groupNorm(x: Value, { weight, bias }: Required<Parameters>, groups: number, epsilon: number): Value {
    const { graph } = this;
    const [ones, zeros] = [1, 0].map((value) =>
      this.unquantized(computed([groups], () => new Float32Array(groups).fill(value))),
    );
    const byGroup = graph.reshape(x, [1, groups, -1]);
    const normed = graph.op("InstanceNormalization", [byGroup, ones, zeros], { epsilon: { float: epsilon } });
    const [scale, shift] = [weight, bias].map((part) => this.unquantized({ ...part, shape: [...part.shape, 1, 1] }));
    return this.add(this.multiply(this.#shapedAs(normed, x), scale), shift);
  }

  /** Flattens a feature map into a token for each position, in row-major order. */
  tokensOf(map: Value): Value {
    return this.graph.op("Transpose", [this.graph.op("Flatten", [map], { axis: 2 })], { perm: [1, 0] });
  }

  /** The inverse of `tokensOf`, into the shape of `like`. */
  featureMapOf(tokens: Value, like: Value): Value {
    return this.#shapedAs(this.graph.op("Transpose", [tokens], { perm: [1, 0] }), like);
  }

  /** One fused operator, which holds a tile of the scores at a time. Keys may be more or fewer than queries. */
  attend(queries: Value, keys: Value, values: Value, { heads, scale, bias }: AttentionOptions): Value {
    const { graph } = this;
    // WebGPU sums in the type that it is given, and fp16 is several percent off after 10,000 keys.
    const floats = this.#device === "webgpu" && !bias ? "float32" : this.floats;
    const batches = [queries, keys, values].map((tokens) =>
      graph.op("Unsqueeze", [graph.convert(tokens, this.floats, floats), graph.integers([0])]),
    );
    const attended = graph.op("com.microsoft.MultiHeadAttention", bias ? [...batches, "", "", bias] : batches, {
      num_heads: heads,
      ...(scale === undefined ? {} : { scale: { float: scale } }),
    });
    return graph.convert(graph.op("Flatten", [attended], { axis: 2 }), floats, this.floats);
  }

  /** A causal mask, as a bias for `attend`. */
  causalBias(tokens: number): Value {
    const biasAt = (index: number) => (index % tokens > Math.floor(index / tokens) ? MASKED : 0);
    const values = () => new Float32Array(tokens ** 2).map((_, index) => biasAt(index));
    return this.unquantized(computed([1, 1, tokens, tokens], values));
  }

  #shapedAs(x: Value, like: Value): Value {
    return this.graph.op("Reshape", [x, this.graph.op("Shape", [like])]);
  }
}

/** A graph for `openConvSession`. */
export function buildConvNetwork(target: ConvTarget, describe: (net: ConvNetwork) => void): GraphBuilder {
  const graph = new GraphBuilder(CONV_OPSET);
  describe(new ConvNetwork(graph, target));
  return graph;
}
