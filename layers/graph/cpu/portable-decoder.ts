import type { DecoderShape, LayerAttention, Rope } from "../decoder/decoder.ts";
import { HEAD_MULTIPLE, PAIR_MULTIPLE, ropeTables } from "../decoder/rope-tables.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { Residual } from "../ops/residual.ts";
import type { Target } from "../target.ts";
import { computed } from "../weights/weight.ts";
import { CpuDecoder, UNREADABLE_OUTPUT } from "./decoder.ts";
import { PagedAttention, type Rotation } from "./paged-attention.ts";
import { RotatedResidual } from "./rotated-residual.ts";

/** A longer context's RoPE tables would take hundreds of megabytes. */
const MAX_TABLE_POSITIONS = 131_072;

/** A decoder of ONNX Runtime's own operators, for fp32 and for processors that our kernels are not built for. */
export class PortableDecoder extends CpuDecoder {
  readonly #attention: PagedAttention;
  readonly #vnni: boolean;
  readonly #rotations = new Map<Rope, Rotation>();

  constructor(graph: GraphBuilder, shape: DecoderShape, target: Target) {
    super(graph, shape, target);
    graph.output({ name: UNREADABLE_OUTPUT, type: "float32", sequence: true }, graph.op("SequenceEmpty", []));
    this.#vnni = target.vnni ?? false;
    this.#attention = new PagedAttention(this, graph, shape);
  }

  override residual(width: number): Residual {
    const isRotated = this.precision === "q8" && !this.prequantized && RotatedResidual.suits(width);
    return isRotated ? new RotatedResidual(this, this.graph, width, this.#vnni) : super.residual(width);
  }

  protected attention(qkv: Value, layer: LayerAttention): Value {
    const { rope } = layer;
    if (rope && !this.#rotations.has(rope)) this.#rotations.set(rope, this.#newRotation(rope, layer.shape));
    return this.#attention.attend(qkv, layer, rope && this.#rotations.get(rope));
  }

  #newRotation(rope: Rope, shape: DecoderShape): Rotation {
    const { headSize, contextTokens } = shape;
    const pairs = rope.frequencies.length;
    const interleaved = Number(rope.interleaved ?? false);
    const angles = this.#anglesOf(rope, shape);
    const fuses = headSize % HEAD_MULTIPLE === 0 && pairs % PAIR_MULTIPLE === 0 && contextTokens <= MAX_TABLE_POSITIONS;
    return {
      interleaved,
      tables: fuses ? ropeTables(rope, contextTokens, pairs).map((table) => this.unquantized(table)) : undefined,
      apply: (byHead) =>
        this.graph.op("RotaryEmbedding", [byHead, ...angles], {
          num_heads: 1,
          rotary_embedding_dim: 2 * pairs,
          interleaved,
        }),
    };
  }

  /**
   * RoPE's cosines and sines for a pass, head by head.
   * The value heads get an angle of zero, which lets one node rotate a layer's queries, keys and values together.
   */
  #anglesOf({ frequencies, gain }: Rope, { heads, kvHeads }: DecoderShape): Value[] {
    const { graph } = this;
    const perHead = (rotated: number[], unrotated: number[]) => {
      const rows = Array.from({ length: heads + 2 * kvHeads }, (_, head) =>
        head < heads + kvHeads ? rotated : unrotated,
      );
      return this.unquantized(computed([rows.length, rotated.length], () => Float32Array.from(rows.flat())));
    };
    const positions = graph.cast(graph.reshape(this.positions, [-1, 1, 1]), "float32");
    const angles = this.multiply(positions, perHead(frequencies, new Array(frequencies.length).fill(0)));
    const gains = perHead([gain], [1]);
    return [this.multiply(graph.op("Cos", [angles]), gains), this.multiply(graph.op("Sin", [angles]), gains)];
  }
}
