// Top-k of each row's logits on the device, so that few are copied to the host. decoder-session.ts reads the result.
//
// `TopK` over a whole vocabulary is slow: WebGPU sorts it, in 171 passes. But the k largest logits all lie in the
// k groups with the largest maxima, and those are found by two short selections.

import type { GraphBuilder, Value } from "../ops/builder.ts";
import { toFloat16 } from "../weights/float16.ts";
import { addDraws } from "./draws.ts";

export const GROUP_TOKENS = 128;

/** The padding. WebGPU does not promise to compute with infinities. */
const LOWEST_FP16 = -65_504;

export function groupCount(vocabularySize: number): number {
  return Math.ceil(vocabularySize / GROUP_TOKENS);
}

/** `logits` are fp16. */
export function addSelection(graph: GraphBuilder, logits: Value, vocabularySize: number): void {
  const wanted = graph.input({ name: "groupsWanted", type: "int64", shape: [1] });
  const wholeRows = graph.input({ name: "wholeRows", type: "int32", shape: ["whole"] });
  const outputFloats = (name: string, fp16: Value) =>
    graph.output({ name, type: "float32" }, graph.cast(fp16, "float32"));

  const count = groupCount(vocabularySize);
  const padding = count * GROUP_TOKENS - vocabularySize;
  const padded = padding > 0 ? pad(graph, logits, padding) : logits;
  const groups = graph.reshape(padded, [0, count, GROUP_TOKENS]);
  // CUDA's `ReduceMax` would need cuDNN.
  const [maxima] = graph.opWithOutputs(2, "TopK", [groups, graph.integers([1])]);
  const [, best] = graph.opWithOutputs(2, "TopK", [maxima, wanted], { axis: 1 });

  graph.output({ name: "bestGroups", type: "int64" }, best);
  outputFloats("bestLogits", graph.op("GatherND", [groups, "bestGroups"], { batch_dims: 1 }));
  outputFloats("wholeLogits", graph.op("Gather", [logits, wholeRows]));
  addDraws(graph, { logits: groups, maxima, count, size: GROUP_TOKENS });
}

function pad(graph: GraphBuilder, logits: Value, padding: number): Value {
  const [lowest] = graph.weights([{ type: "float16", shape: [] }], async function* () {
    yield [toFloat16(Float32Array.of(LOWEST_FP16))];
  });
  return graph.op("Pad", [logits, graph.integers([0, 0, 0, padding]), lowest]);
}
