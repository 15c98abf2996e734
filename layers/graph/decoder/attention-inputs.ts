// The devices' attention operators take queries, keys and values of one head size, side by side, and one kind of RoPE.
// This brings a layer that has more options than that into their form.

import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { Target } from "../target.ts";
import { computed } from "../weights/weight.ts";
import type { AttentionOptions, Decoder, DecoderShape } from "./decoder.ts";
import { longRotation } from "./long-rope.ts";
import { multimodalRotation } from "./multimodal-rope.ts";

export class AttentionInputs {
  readonly #net: Decoder;
  readonly #graph: GraphBuilder;
  /** Each layer's queries, keys and values before RoPE, for the layers that share them. */
  readonly #qkvs: Value[] = [];
  readonly #queryGains = new Map<AttentionOptions["queryGain"], Value>();
  readonly #target: Target;
  #rotation: ((x: Value) => Value) | undefined;

  constructor(net: Decoder, graph: GraphBuilder, target: Target) {
    this.#target = target;
    this.#net = net;
    this.#graph = graph;
  }

  /** `shape` has the layer's own heads. `source` is the layer whose keys and values it shares, if any. */
  qkvOf(given: Value, options: AttentionOptions, shape: DecoderShape, layer: number, source?: number): Value {
    const net = this.#net;
    const { rope, queryGain, valueSize } = options;
    const { heads, kvHeads, headSize } = shape;
    const [queryWidth, keyWidth] = [heads * headSize, kvHeads * headSize];

    let qkv = given;
    if (source !== undefined) {
      // The operators always write to the KV cache, so this layer writes there again what its source did.
      const [, keysAndValues] = net.splitChannels(this.#qkvs[source], [queryWidth, 2 * keyWidth]);
      qkv = net.concatChannels([given, keysAndValues]);
    } else if (valueSize) {
      const [rest, values] = net.splitChannels(given, [queryWidth + keyWidth, kvHeads * valueSize]);
      qkv = net.concatChannels([rest, this.resizeHeads(values, kvHeads, valueSize, headSize)]);
    }
    this.#qkvs[layer] = qkv;

    if (queryGain) {
      const [queries, rest] = net.splitChannels(qkv, [queryWidth, 2 * keyWidth]);
      qkv = net.concatChannels([net.multiply(queries, this.#byPosition(queryGain, shape)), rest]);
    }
    if (rope && (rope.longFrequencies || shape.ropeAxes)) {
      this.#rotation ??= shape.ropeAxes
        ? multimodalRotation(this.#graph, rope, shape, this.#target)
        : longRotation(net, this.#graph, rope, shape);
      const [rest, values] = net.splitChannels(qkv, [queryWidth + keyWidth, keyWidth]);
      const rotated = this.#rotation(this.#graph.reshape(rest, [1, -1, queryWidth + keyWidth]));
      qkv = net.concatChannels([net.asTokens(rotated, queryWidth + keyWidth), values]);
    }
    return qkv;
  }

  /** Pads each head with zeros, or cuts it short. */
  resizeHeads(x: Value, heads: number, from: number, to: number): Value {
    const graph = this.#graph;
    if (from === to) return x;
    const byHead = graph.reshape(x, [-1, from]);
    const resized = to > from ? this.#pad(byHead, to - from) : this.#net.splitChannels(byHead, [to, from - to])[0];
    return this.#net.asTokens(resized, heads * to);
  }

  #pad(x: Value, zeros: number): Value {
    const graph = this.#graph;
    const pad = (floats: Value) => graph.op("Pad", [floats, graph.integers([0, 0, 0, zeros])]);
    // CUDA pads no bf16.
    return this.#target.activations === "bfloat16" ? graph.cast(pad(graph.cast(x, "float32")), "bfloat16") : pad(x);
  }

  #byPosition(gain: (position: number) => number, { contextTokens }: DecoderShape): Value {
    const table = computed([contextTokens, 1], () => new Float32Array(contextTokens).map((_, at) => gain(at)));
    const gains = this.#queryGains.get(gain) ?? this.#net.embed(this.#net.positions, table);
    this.#queryGains.set(gain, gains);
    return gains;
  }
}
