import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { InferenceSession } from "onnxruntime-node";
import { PilotlightError } from "../../core/errors.ts";
import { isOutOfMemory } from "../../system/out-of-memory.ts";
import { GRAPH_FILE } from "../ops/builder.ts";
import { encodeExtraInitializers, type Initializer } from "../ops/onnx.ts";
import { feedsOf, newSession, SESSION_OPTIONS, type Tensor, type Tensors } from "../runtime.ts";
import type { Gpu } from "../target.ts";

export interface GpuSession {
  /** Runs a compiled graph, and gives copies of its outputs. It blocks the thread until the device is done. */
  (inputs: Tensors): Record<string, Tensor["data"]>;
  close(): void;
}

/** Opens the graph in `folder`, with `state` among its initializers. */
export async function openGpuSession(folder: string, device: Gpu, state: Initializer[]): Promise<GpuSession> {
  const { buffer, length } = new Uint8Array(
    Buffer.concat([await readFile(join(folder, GRAPH_FILE)), encodeExtraInitializers(state)]),
  );
  const session = newSession();
  try {
    session.loadModel(buffer, 0, length, gpuOptions(folder, device));
  } catch (cause) {
    if (!isOutOfMemory(cause)) throw cause;
    const message = "The GPU has too little free memory for the model. Set PILOTLIGHT_MEMORY_MB to what it has.";
    throw new PilotlightError("out_of_memory", message, { cause });
  }

  const fetches = Object.fromEntries(session.outputMetadata.map(({ name }) => [name, null]));
  const run = (inputs: Tensors) => {
    const outputs = Object.entries(session.run(feedsOf(inputs), fetches, {}));
    return Object.fromEntries(outputs.map(([name, { data }]) => [name, data as Tensor["data"]]));
  };
  return Object.assign(run, { close: () => session.dispose() });
}

export function gpuOptions(folder: string, device: Gpu): InferenceSession.SessionOptions {
  return {
    ...SESSION_OPTIONS,
    executionProviders: [device],
    intraOpNumThreads: 1,
    extra: {
      session: {
        model_external_initializers_file_folder_path: folder,
        // An operator that the device lacks would otherwise run on the CPU, slowly and unnoticed.
        disable_cpu_ep_fallback: "1",
        // The arena doubles as it grows, so weights taken from it could waste nearly their own size.
        use_device_allocator_for_initializers: "1",
      },
    },
  };
}
