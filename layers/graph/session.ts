import { join } from "node:path";
import type { Tensor as OrtTensor } from "onnxruntime-node";
import { messageOf } from "../core/errors.ts";
import { GRAPH_FILE, UNREADABLE_OUTPUT, updatedName } from "./builder.ts";

// ONNX Runtime reports to its makers unless this is set before it loads, hence the late import.
process.env.ORT_DISABLE_TELEMETRY = "1";
// On the CPU its tiled attention is slower than the plain one, at the sizes of our steps.
process.env.ORT_GQA_DISABLE_FLASH_ATTENTION ??= "1";
const ort = await import("onnxruntime-node");

export interface Tensor {
  data: Int32Array | BigInt64Array | Float32Array | Uint8Array;
  shape: number[];
}

export type Tensors = Record<string, Tensor>;

/** Runs a compiled graph, which reads `inputs` and fills `outputs` in place. It blocks the thread until it is done. */
export type Run = (inputs: Tensors, outputs: Tensors) => Promise<void>;

/** Takes the graph's state: the tensors that every run both reads and updates. */
export type Session = (state: Tensors) => Run;

export async function openSession(folder: string, threads: number | undefined): Promise<Session> {
  const session = await ort.InferenceSession.create(join(folder, GRAPH_FILE), {
    executionProviders: ["cpu"],
    intraOpNumThreads: threads ?? 0,
    // The builder writes fused operators itself, so the optimizer would only delay the start.
    graphOptimizationLevel: "disabled",
    // Shapes change with every pass, and a memory plan would be kept for each.
    enableMemPattern: false,
    logSeverityLevel: 4,
  });

  return (state) => {
    const feeds = wrap<never>(state, {});
    const fetches: Record<string, OrtTensor | null> = { [UNREADABLE_OUTPUT]: null };
    for (const name in state) fetches[updatedName(name)] = feeds[name];
    return (inputs, outputs) =>
      session.run(wrap<never>(inputs, feeds), wrap<null>(outputs, fetches)).then(rejectCopy, expectStop);
  };
}

/**
 * The runtime writes straight into the memory that it is given. But the binding then copies every output into
 * a new array, and for a cache that takes longer than the step did. It cannot be told not to, so a graph's first
 * output is of a kind that it cannot copy: it gives up there, with the work done.
 */
function expectStop(error: unknown): void {
  if (messageOf(error) !== "Non tensor type is temporarily not supported.") throw error;
}

function rejectCopy(): never {
  throw new Error("This version of onnxruntime-node copies the whole cache in every step. Install the pinned one.");
}

function wrap<Other>(tensors: Tensors, into: Record<string, OrtTensor | NoInfer<Other>>) {
  for (const name in tensors) {
    const { data, shape } = tensors[name];
    into[name] = data instanceof Uint8Array ? new ort.Tensor("bool", data, shape) : new ort.Tensor(data, shape);
  }
  return into;
}
