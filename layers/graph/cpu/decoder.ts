import { Decoder, type DecoderShape } from "../decoder/decoder.ts";
import { isHybrid } from "../decoder/layer-state.ts";
import { SEQUENCES_PORT } from "../decoder/recurrent-layer.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import type { Target } from "../target.ts";
import type { Weight } from "../weights/weight.ts";

/** The graph's first output, which stops the binding from copying the others. See `withoutCopies` in session.ts. */
export const UNREADABLE_OUTPUT = "unreadable";

/**
 * Hidden states are `[1, tokens, width]`, as the fused attention takes them. A node costs a step some 6 µs whatever
 * it does, and reshaping around every layer's attention would take a thirtieth of a small model's time.
 */
export abstract class CpuDecoder extends Decoder {
  constructor(graph: GraphBuilder, shape: DecoderShape, target: Target) {
    super(graph, shape, target);
    if (isHybrid(shape)) graph.input(SEQUENCES_PORT);
  }

  override embed(indices: Value, table: Weight): Value {
    return this.asTokens(super.embed(indices, table), table.shape[1]);
  }

  finish(logits: Value): void {
    this.graph.output({ name: "logits", type: "float32" }, logits);
  }

  override asTokens(x: Value, width: number): Value {
    return this.graph.reshape(x, [1, -1, width]);
  }

  protected override gemm(x: Value, weight: Value, bias: Value): Value {
    const { graph } = this;
    const first = graph.integers([0]);
    return graph.op("Unsqueeze", [super.gemm(graph.op("Squeeze", [x, first]), weight, bias), first]);
  }
}
