import { join } from "node:path";
import { GRAPH_FILE } from "./builder.ts";

// ONNX Runtime reports to its makers unless this is set before it loads, hence the late import.
process.env.ORT_DISABLE_TELEMETRY = "1";
// On the CPU its tiled attention is slower than the plain one, at the sizes of our steps.
process.env.ORT_GQA_DISABLE_FLASH_ATTENTION = "1";
const ort = await import("onnxruntime-node");

export interface Feed {
  data: Int32Array | Float32Array | Uint8Array;
  shape: number[];
}

/** Runs a compiled graph. It reads the feeds in place, and blocks the thread until it is done. */
export type Session = (feeds: Record<string, Feed>) => Promise<Record<string, Float32Array>>;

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

  return async (feeds) => {
    const inputs = Object.entries(feeds).map(([name, feed]) => [name, tensorOf(feed)]);
    const outputs = Object.entries(await session.run(Object.fromEntries(inputs)));
    return Object.fromEntries(outputs.map(([name, { data }]) => [name, data as Float32Array]));
  };
}

function tensorOf({ data, shape }: Feed) {
  if (data instanceof Uint8Array) return new ort.Tensor("bool", data, shape);
  return data instanceof Int32Array ? new ort.Tensor("int32", data, shape) : new ort.Tensor("float32", data, shape);
}
