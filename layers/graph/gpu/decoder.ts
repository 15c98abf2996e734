import { unsupported } from "../../formats/model-files.ts";
import {
  attentionAttributes,
  cacheNames,
  Decoder,
  type DecoderShape,
  type LayerAttention,
  type Rope,
} from "../decoder/decoder.ts";
import { cacheGroups, groupPort, isHybrid } from "../decoder/layer-state.ts";
import { HEAD_MULTIPLE } from "../decoder/rope-tables.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import { Network } from "../ops/network.ts";
import type { Port } from "../ops/onnx.ts";
import { type Target, TRAITS } from "../target.ts";
import type { Weight } from "../weights/weight.ts";
import { attentionFloats } from "./kv-cache.ts";
import { type Rotation, rotationOf } from "./rope.ts";
import { addSelection } from "./selection.ts";

const PORTS = {
  /** Where each sequence's tokens begin in the pass, and where the last one's end. */
  boundaries: { type: "int32", shape: ["boundaries"] },
  pastLengths: { type: "int32", shape: ["sequences"] },
  /** Bounds on the lengths. Without them, every layer would wait to read the lengths back from the device. */
  bounds: { type: "int32", shape: [3] },
} satisfies Record<string, Omit<Port, "name">>;

export type AttentionPort = keyof typeof PORTS;

const port = (name: AttentionPort): Value => name;

/** The inputs of `PagedAttention` between the sinks and the bounds. */
const UNUSED_INPUTS = new Array<Value>(4).fill("");

/** The graph names each layer's KV cache and does not declare it: kv-cache.ts does, once its size is known. */
export class GpuDecoder extends Decoder {
  readonly #rotations = new Map<Rope, Rotation>();
  readonly #attentionFloats: ReturnType<typeof attentionFloats>;
  /** Holds the tables in 16 bits, whatever the activations are. */
  readonly #narrow: Network;

  constructor(graph: GraphBuilder, shape: DecoderShape, target: Target) {
    super(graph, shape, target);
    this.#attentionFloats = attentionFloats(target);
    this.#narrow = new Network(graph, target, this.#attentionFloats);
    if (shape.hasExperts) refuse("The model has experts, which the built-in engine routes only on the CPU.");
    if (shape.needsFp32Attention) refuse("The model's attention needs fp32, and a GPU's has 16 bits.");
    if (isHybrid(shape)) refuse("The model has recurrent layers, whose state ONNX Runtime cannot keep on a GPU.");
    if (shape.scoreCap && target.device === "webgpu") {
      refuse("The model caps its attention's scores (attn_logit_softcapping), which WebGPU cannot.");
    }
    for (const [name, type] of Object.entries(PORTS)) graph.input({ name, ...type });
    for (const { state } of cacheGroups(shape, TRAITS[target.device])) {
      const sizes = ["sequences", groupPort("blocks", state)];
      graph.input({ name: groupPort("blockTable", state), type: "int32", shape: sizes });
    }
  }

  protected override lookUp(indices: Value, table: Weight): Value {
    return this.#fromNarrow(this.#narrow.embed(indices, table));
  }

  /** With no outputs for its caches, the operator writes the new keys and values into its inputs. */
  protected attention(qkv: Value, layer: LayerAttention): Value {
    const rotation = layer.rope && this.#rotationOf(layer.rope, layer.shape);
    const ordered = rotation?.order ? this.graph.op("Gather", [qkv, rotation.order], { axis: 1 }) : qkv;
    const batch = [port("boundaries"), port("pastLengths"), groupPort("blockTable", layer.state)];
    const inputs = [
      this.#toNarrow(ordered),
      "",
      "",
      ...cacheNames(layer.cachedLayer),
      ...batch,
      ...(rotation?.tables ?? ["", ""]),
    ];
    const optional = ["", layer.sinks ? this.#toNarrow(layer.sinks) : "", ...UNUSED_INPUTS, port("bounds")];
    const attended = this.graph.op("com.microsoft.PagedAttention", [...inputs, ...optional], {
      ...attentionAttributes(layer),
      do_rotary: rotation ? 1 : 0,
      rotary_interleaved: rotation?.interleaved ? 1 : 0,
    });
    return this.#fromNarrow(attended);
  }

  /** CUDA's `TopK` and `Pad` take no bf16, and fp16 holds any logit of use. */
  finish(logits: Value): void {
    const fp16 = this.floats === "float16" ? logits : this.graph.cast(logits, "float16");
    addSelection(this.graph, fp16, this.shape.vocabularySize);
  }

  #toNarrow(x: Value): Value {
    return this.floats === this.#attentionFloats ? x : this.graph.cast(x, this.#attentionFloats);
  }

  #fromNarrow(x: Value): Value {
    return this.floats === this.#attentionFloats ? x : this.graph.cast(x, this.floats);
  }

  #rotationOf(rope: Rope, shape: DecoderShape): Rotation {
    const { headSize } = shape;
    if (headSize % HEAD_MULTIPLE !== 0) {
      refuse(`The model's heads are ${headSize} wide, and a GPU rotates only multiples of ${HEAD_MULTIPLE}.`);
    }
    const rotation = this.#rotations.get(rope) ?? rotationOf(this.#narrow, this.graph, rope, shape);
    this.#rotations.set(rope, rotation);
    return rotation;
  }
}

function refuse(reason: string): never {
  throw unsupported(`${reason} Use --device cpu.`);
}
