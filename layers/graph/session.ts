import { join } from "node:path";
import type { OnnxValue } from "onnxruntime-node";
import { messageOf } from "../core/errors.ts";
import { GRAPH_FILE, UNREADABLE_OUTPUT, updatedName } from "./builder.ts";

// ONNX Runtime reports to its makers unless this is set before it loads, hence the late import.
process.env.ORT_DISABLE_TELEMETRY = "1";
// The package's public class checks and wraps each of a step's 130 tensors again, so we use the binding beneath it.
const { binding, initOrt } = await import("onnxruntime-node/dist/binding.js");

export interface Tensor {
  data: Int32Array | BigInt64Array | Float32Array | Uint8Array;
  shape: number[];
}

export type Tensors = Record<string, Tensor>;

/** Runs a compiled graph, which reads `inputs` and fills `outputs` in place. It blocks the thread until it is done. */
export type Run = (inputs: Tensors, outputs: Tensors) => void;

/** Takes the graph's state: the tensors that every run both reads and updates. */
export type Session = (state: Tensors) => Run;

export async function openSession(folder: string, threads: number | undefined): Promise<Session> {
  initOrt();
  const session = new binding.InferenceSession();
  session.loadModel(join(folder, GRAPH_FILE), {
    executionProviders: ["cpu"],
    intraOpNumThreads: threads ?? 0,
    // The builder writes fused operators itself, so the optimizer would only delay the start.
    graphOptimizationLevel: "disabled",
    // Shapes change with every pass, and a memory plan would be kept for each.
    enableMemPattern: false,
    logSeverityLevel: 4,
  });

  return (state) => {
    const feeds: Record<string, OnnxValue> = {};
    const fetches: Record<string, OnnxValue | null> = { [UNREADABLE_OUTPUT]: null };
    for (const name in state) feeds[name] = fetches[updatedName(name)] = nativeOf(state[name]);
    return (inputs, outputs) => {
      for (const name in inputs) feeds[name] = nativeOf(inputs[name]);
      for (const name in outputs) fetches[name] = nativeOf(outputs[name]);
      withoutCopies(() => session.run(feeds, fetches, {}));
    };
  };
}

/**
 * The runtime writes straight into the memory that it is given. But the binding then copies every output into
 * a new array, and for a cache that takes longer than the step did. It cannot be told not to, so a graph's first
 * output is of a kind that it cannot copy: it gives up there, with the work done.
 */
function withoutCopies(run: () => void): void {
  try {
    run();
  } catch (error) {
    if (messageOf(error) === "Non tensor type is temporarily not supported.") return;
    throw error;
  }
  throw new Error("This version of onnxruntime-node copies the whole cache in every step. Install the pinned one.");
}

/** The fields of a tensor that the binding reads. */
function nativeOf({ data, shape }: Tensor): OnnxValue {
  return { type: typeOf(data), data, dims: shape, location: "cpu" } as unknown as OnnxValue;
}

function typeOf(data: Tensor["data"]): OnnxValue["type"] {
  if (data instanceof Float32Array) return "float32";
  if (data instanceof Int32Array) return "int32";
  return data instanceof BigInt64Array ? "int64" : "bool";
}
