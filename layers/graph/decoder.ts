import type { Precision } from "../core/settings.ts";
import { GraphBuilder, type Value } from "./builder.ts";
import { Network } from "./network.ts";
import { ELEMENT_TYPES } from "./onnx.ts";
import { type AttentionShape, PagedAttention } from "./paged-attention.ts";
import { computed } from "./weight.ts";

export interface DecoderShape extends AttentionShape {
  layers: number;
  vocabularySize: number;
  contextTokens: number;
}

/** Rotary position embedding: the angle that each pair of channels turns for each position. */
export interface Rope {
  frequencies: number[];
  /** Multiplies the rotated queries and keys. */
  gain: number;
}

/** The cosines and sines for the positions of this pass. */
export type Rotation = [cosines: Value, sines: Value];

/** A network that predicts the next token, for a flat list of tokens from any number of sequences. */
export class Decoder extends Network {
  readonly tokens: Value;
  readonly positions: Value;
  readonly #scoredRows: Value;
  readonly #shape: DecoderShape;
  readonly #attention: PagedAttention;

  private constructor(graph: GraphBuilder, shape: DecoderShape, precision: Precision) {
    super(graph, precision);
    this.tokens = graph.input({ name: "tokens", type: "int32", shape: ["count"] });
    this.positions = graph.input({ name: "positions", type: "int32", shape: ["count"] });
    this.#scoredRows = graph.input({ name: "scoredRows", type: "int32", shape: ["scored"] });
    this.#shape = shape;
    this.#attention = new PagedAttention(graph, shape);
  }

  static build(shape: DecoderShape, precision: Precision, logitsOf: (net: Decoder) => Value): GraphBuilder {
    const graph = new GraphBuilder();
    const net = new Decoder(graph, shape, precision);
    graph.output({ name: "logits", type: "float32" }, logitsOf(net));
    return graph;
  }

  /**
   * Computed for each pass, since a table for a long context would take tens of megabytes.
   * The values' heads turn by no angle, which lets one node rotate a layer's packed projections.
   */
  rotation({ frequencies, gain }: Rope): Rotation {
    const { graph } = this;
    const { heads, keyHeads } = this.#shape;
    const perHead = (turning: number[], still: number[]) => {
      const rows = Array.from({ length: heads + 2 * keyHeads }, (_, head) =>
        head < heads + keyHeads ? turning : still,
      );
      return this.exact(computed([rows.length, turning.length], () => Float32Array.from(rows.flat())));
    };
    const positions = graph.op("Cast", [graph.reshape(this.positions, [-1, 1, 1])], { to: ELEMENT_TYPES.float32.id });
    const angles = this.multiply(positions, perHead(frequencies, new Array(frequencies.length).fill(0)));
    const gains = perHead([gain], [1]);
    return [this.multiply(graph.op("Cos", [angles]), gains), this.multiply(graph.op("Sin", [angles]), gains)];
  }

  /** Causal self-attention, given each token's queries, keys and values side by side. */
  attend(packed: Value, { rotation, scale }: { rotation?: Rotation; scale?: number }): Value {
    const { heads, keyHeads, headSize } = this.#shape;
    const byHead = this.graph.reshape(packed, [0, heads + 2 * keyHeads, headSize]);
    const rotated = rotation ? this.graph.op("RotaryEmbedding", [byHead, ...rotation], { num_heads: 1 }) : byHead;
    return this.#attention.attend(rotated, scale ?? headSize ** -0.5);
  }

  /** Keeps only the tokens whose logits are wanted: of a prompt, usually the last. */
  scored(x: Value): Value {
    return this.graph.op("Gather", [x, this.#scoredRows]);
  }
}
