import type { GraphBuilder, Value } from "../ops/builder.ts";
import { Network } from "../ops/network.ts";
import { type Attribute, ELEMENT_TYPES } from "../ops/onnx.ts";
import { type Projections, plainResidual, type Residual } from "../ops/residual.ts";
import { type Target, TRAITS } from "../target.ts";
import type { Weight } from "../weights/weight.ts";
import { AttentionInputs } from "./attention-inputs.ts";
import { clampedSwiglu, type Mixture, mixExperts } from "./experts.ts";
import { type LatentInputs, type LatentSizes, latentAttention } from "./latent-attention.ts";
import { type LayerState, type Layers, shapeIn, stateOf } from "./layer-state.ts";
import { RecurrentLayer } from "./recurrent-layer.ts";
import { route } from "./router.ts";

export interface AttentionShape {
  heads: number;
  kvHeads: number;
  headSize: number;
  /** A soft cap on every layer's attention scores. */
  scoreCap?: number;
}

export interface DecoderShape extends AttentionShape, Layers {
  vocabularySize: number;
  contextTokens: number;
  /** The token that an encoder-decoder model's decoder starts from. */
  startToken?: number;
  /** The width of the embeddings that replace a multimodal model's placeholder tokens. */
  inputEmbedsWidth?: number;
  /** With DeepStack, those embeddings end in a feature for each of this many first layers, which is added after it. */
  deepstackLayers?: number;
  /** With multimodal RoPE, the axis of a `RopePosition` that each pair of channels rotates by. */
  ropeAxes?: number[];
  /** With LongRoPE, the longest sequence that uses the short frequencies. A longer one uses the long ones throughout. */
  shortRopeTokens?: number;
  hasExperts?: boolean;
  /** Whether the trained models' activations pass what fp16 can hold. */
  overflowsFp16?: boolean;
  /** Whether 16 bits are too few for its queries and keys, whatever their range. */
  needsFp32Attention?: boolean;
}

/** Rotary position embedding (RoPE). */
export interface Rope {
  /** The angle that each pair of channels rotates by, per position. Channels past these pairs are not rotated. */
  frequencies: number[];
  /** LongRoPE's, for a sequence past the shape's `shortRopeTokens`. A model has at most one such RoPE. */
  longFrequencies?: number[];
  /** Multiplies the rotated queries and keys. */
  gain: number;
  /** A pair is two adjacent channels, as in GPT-J, and not one from each half of the head. */
  interleaved?: boolean;
}

export interface AttentionOptions {
  /** Layers that give the same object share its RoPE tables, and must have the same heads. */
  rope?: Rope;
  scale?: number;
  /** Multiplies the queries at each position. Layers that give the same function share its table. */
  queryGain?: (position: number) => number;
  /** Attention sinks: for each head, a score that joins the softmax and has no value. */
  sinks?: Weight;
  /** The channels of each head of the values, and so of the result, if they are fewer than the keys have. */
  valueSize?: number;
}

/** One layer's attention: what the model asks for, with the layer's state and the names of its KV cache tensors. */
export interface LayerAttention extends Pick<AttentionOptions, "rope" | "scale"> {
  /** With this layer's own heads. */
  shape: DecoderShape;
  state: LayerState;
  cache: Value[];
  /** The layer whose KV cache it attends to: its own, or its source. */
  cachedLayer: number;
  sinks?: Value;
}

export function cacheNames(layer: number): string[] {
  return [`keys${layer}`, `values${layer}`];
}

export function layerBytesPerToken({ kvHeads, headSize }: DecoderShape, { device, native }: Target): number {
  return 2 * kvHeads * headSize * ELEMENT_TYPES[native ? "float16" : TRAITS[device].floats].bytes;
}

/** The attributes that every device's fused attention operator takes. */
export function attentionAttributes(layer: LayerAttention): Record<string, Attribute> {
  const { shape } = layer;
  return {
    num_heads: shape.heads,
    kv_num_heads: shape.kvHeads,
    scale: { float: scaleOf(shape, layer) },
    softcap: { float: shape.scoreCap ?? 0 },
    local_window_size: layer.state.kind === "window" ? layer.state.tokens : -1,
  };
}

export function scaleOf({ headSize }: AttentionShape, { scale }: { scale?: number }): number {
  return scale ?? headSize ** -0.5;
}

const DEEP_MODEL_LAYERS = 24;

/** A network that predicts the next token, for a flat list of tokens from any number of sequences. */
export abstract class Decoder extends Network {
  readonly tokens: Value;
  readonly positions: Value;
  protected readonly shape: DecoderShape;
  readonly #scoredRows: Value;
  readonly #attentionInputs: AttentionInputs;
  #deepstack: Value[] = [];
  #nextLayer = 0;

  constructor(graph: GraphBuilder, shape: DecoderShape, target: Target) {
    super(graph, target, target.activations);
    this.tokens = graph.input({ name: "tokens", type: "int32", shape: ["count"] });
    this.positions = graph.input({ name: "positions", type: "int32", shape: ["count"] });
    this.#scoredRows = graph.input({ name: "scoredRows", type: "int32", shape: ["scored"] });
    this.shape = shape;
    this.#attentionInputs = new AttentionInputs(this, graph, target);
  }

  /** In a multimodal model, each row is picked from the tokens' own embeddings or from the given `inputEmbeds`. */
  override embed(indices: Value, table: Weight): Value {
    const { graph, floats } = this;
    const { inputEmbedsWidth, deepstackLayers = 0 } = this.shape;
    const own = this.lookUp(indices, table);
    if (!inputEmbedsWidth || indices !== this.tokens) return own;
    const embeds = graph.input({ name: "inputEmbeds", type: "float32", shape: ["embeds", inputEmbedsWidth] });
    const rows = graph.input({ name: "embeddingRows", type: "int32", shape: ["count"] });
    const given = floats === "float32" ? embeds : graph.cast(embeds, floats);
    const pick = (ofText: Value, ofPictures: Value) =>
      graph.op("Gather", [graph.op("Concat", [ofText, ofPictures], { axis: 0 }), rows]);
    if (deepstackLayers === 0) return pick(own, given);

    const [, width] = table.shape;
    const [embeddings, ...features] = this.splitChannels(given, new Array(1 + deepstackLayers).fill(width));
    const zeros = this.scale(own, 0);
    this.#deepstack = features.map((feature) => this.asTokens(pick(zeros, feature), width));
    return pick(own, embeddings);
  }

  /** The first layer and the last two lose the most at 4 bits. In a shallow model they would be too much of it. */
  protected override get inSensitiveLayer(): boolean {
    const layers = this.shape.layers + (this.shape.sharedLayers?.length ?? 0);
    return layers >= DEEP_MODEL_LAYERS && (this.#nextLayer <= 1 || this.#nextLayer >= layers - 1);
  }

  protected lookUp(indices: Value, table: Weight): Value {
    return super.embed(indices, table);
  }

  /** Looks the tokens up in a second table, whose rows no `inputEmbeds` replace. */
  embedIds(table: Weight): Value {
    return this.embed(this.shape.inputEmbedsWidth ? this.graph.op("Identity", [this.tokens]) : this.tokens, table);
  }

  /** What DeepStack adds to the residual stream after a layer, once the tokens are embedded. */
  deepstackAfter(layer: number): Value | undefined {
    return this.#deepstack[layer];
  }

  /** The residual stream of a model that meets the conditions of `Residual`. A device may keep it rotated. */
  residual(_width: number): Residual {
    return plainResidual(this);
  }

  /**
   * The next layer's causal self-attention, given each token's queries, keys and values side by side.
   * One of the shape's `sharedLayers` gives only its queries, and the RoPE of its source.
   */
  attend(given: Value, options: AttentionOptions): Value {
    const { rope, scale, sinks, valueSize } = options;
    const layer = this.#nextLayer++;
    const source = this.shape.sharedLayers?.[layer - this.shape.layers];
    const state = stateOf(this.shape, source ?? layer);
    const shape = shapeIn(this.shape, state);
    const attended = this.attention(this.#attentionInputs.qkvOf(given, options, shape, layer, source), {
      shape,
      state,
      scale,
      rope: rope?.longFrequencies || shape.ropeAxes ? undefined : rope,
      sinks: sinks && this.unquantized(sinks),
      cache: cacheNames(layer),
      cachedLayer: source ?? layer,
    });
    return valueSize ? this.#attentionInputs.resizeHeads(attended, shape.heads, shape.headSize, valueSize) : attended;
  }

  /** The next layer's multi-head latent attention. The shape has one key head, of the rotary channels and the latent. */
  attendLatent(inputs: LatentInputs, sizes: LatentSizes, options: AttentionOptions): Value {
    const attend = (qkv: Value) => this.attend(qkv, { ...options, valueSize: sizes.latentSize });
    return latentAttention(this, this.graph, inputs, sizes, attend);
  }

  /** The next layer, if it is recurrent. */
  recurrentLayer(): RecurrentLayer {
    const layer = this.#nextLayer++;
    const state = stateOf(this.shape, layer);
    if (state.kind !== "recurrent") throw new Error(`Layer ${layer} declares no recurrent state.`);
    return new RecurrentLayer(this, this.graph, state, layer);
  }

  protected abstract attention(qkv: Value, layer: LayerAttention): Value;

  /** Sends each token to the experts that its router's logits choose, and sums their weighted outputs. */
  mixExperts(projections: Projections, routerLogits: Value, mixture: Mixture): Value {
    if (!this.shape.hasExperts) throw new Error("The shape declares no experts.");
    return mixExperts(this.graph, projections, route(this, this.graph, routerLogits, mixture.routing), mixture);
  }

  clampedSwiglu(x: Value, alpha: number, limit: number): Value {
    return clampedSwiglu(this, this.graph, x, alpha, limit);
  }

  /** Declares the graph's outputs. */
  abstract finish(logits: Value): void;

  /** Applies an RMS norm to each query head and each key head, and leaves the values. */
  qkNorm(qkv: Value, scales: { query: Weight; key: Weight }, epsilon: number): Value {
    const { graph } = this;
    const { heads, kvHeads, headSize } = this.shape;
    const byHead = graph.reshape(qkv, [-1, heads + 2 * kvHeads, headSize]);
    const sizes = graph.integers([heads, kvHeads, kvHeads]);
    const [queries, keys, values] = graph.opWithOutputs(3, "Split", [byHead, sizes], { axis: 1 });
    const normed = [this.rmsNorm(queries, scales.query, epsilon), this.rmsNorm(keys, scales.key, epsilon), values];
    return this.asTokens(graph.op("Concat", normed, { axis: 1 }), (heads + 2 * kvHeads) * headSize);
  }

  /** An RMS norm of each run of channels that is as long as `scale`, such as a head. */
  rmsNormInGroups(x: Value, width: number, scale: Weight, epsilon: number): Value {
    return this.asTokens(this.rmsNorm(this.graph.reshape(x, [-1, scale.shape[0]]), scale, epsilon), width);
  }

  concatChannels(parts: Value[]): Value {
    return parts.length === 1 ? parts[0] : this.graph.op("Concat", parts, { axis: -1 });
  }

  scale(x: Value, factor: number): Value {
    return factor === 1 ? x : this.multiply(x, this.scalar(factor));
  }

  /** Reshapes to this device's layout of hidden states. A GPU's attention must know the width before it runs. */
  asTokens(x: Value, width: number): Value {
    return this.graph.reshape(x, [-1, width]);
  }

  /** Keeps only the tokens whose logits are wanted: of a prompt, usually the last. */
  scored(x: Value): Value {
    return this.graph.op("Gather", [x, this.#scoredRows], { axis: -2 });
  }
}
