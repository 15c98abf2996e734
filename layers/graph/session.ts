import { join } from "node:path";
import type { Tensor } from "onnxruntime-node";
import { GRAPH_FILE } from "./builder.ts";

// ONNX Runtime reports to its makers unless this is set before it loads, hence the late import.
process.env.ORT_DISABLE_TELEMETRY = "1";
// On the CPU its tiled attention is slower than the plain one, at the sizes of our steps.
process.env.ORT_GQA_DISABLE_FLASH_ATTENTION = "1";
const ort = await import("onnxruntime-node");

export interface Feed {
  data: Int32Array | BigInt64Array | Float32Array | Uint8Array;
  shape: number[];
}

export type Feeds = Record<string, Feed>;

/** Runs a compiled graph. It reads the feeds in place, and blocks the thread until it is done. */
export type Run = (feeds: Feeds) => Promise<Record<string, Float32Array>>;

/** Takes the feeds that are the same in every run, which are then wrapped only once. */
export type Session = (constantFeeds: Feeds) => Run;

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

  return (constantFeeds) => {
    const inputs: Record<string, Tensor> = {};
    const assign = (feeds: Feeds) => {
      for (const name in feeds) inputs[name] = tensorOf(feeds[name]);
    };
    assign(constantFeeds);
    return async (feeds) => {
      assign(feeds);
      const outputs = Object.entries(await session.run(inputs));
      return Object.fromEntries(outputs.map(([name, { data }]) => [name, data as Float32Array]));
    };
  };
}

function tensorOf({ data, shape }: Feed): Tensor {
  return data instanceof Uint8Array ? new ort.Tensor("bool", data, shape) : new ort.Tensor(data, shape);
}
