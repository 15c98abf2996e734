import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname } from "node:path";
import {
  type Floats,
  feedsOf,
  type NativeSession,
  newSession,
  SESSION_OPTIONS,
  type Tensor,
  type Tensors,
} from "../runtime.ts";
import { withPlanarConvolutions } from "./planar.ts";
import { decodeShipped, encodeShipped, type ShippedGraph } from "./shipped-graph.ts";
import { halvesOf, inWindows } from "./vocoder.ts";

/** Gives the graph's first output, which is samples. It blocks the thread until it is done. */
export type SoundSession = (inputs: Tensors) => Float32Array;

/** A graph that a repository ships, in one file, on the CPU. */
export function openSoundSession(path: string, threads: number | undefined): SoundSession {
  const session = newSession();
  session.loadModel(path, optionsFor(threads));
  return (inputs) => firstOutput(session, inputs).data;
}

/** The same, but faster if the graph ends in a vocoder. */
export function openVitsSession(path: string, threads: number | undefined): SoundSession {
  const model = decodeShipped(readFileSync(path));
  const halves = halvesOf(model.graph);
  if (!halves) return openSoundSession(path, threads);

  const config = {
    // A graph in memory could otherwise name any file under the working folder as its weights.
    model_external_initializers_file_folder_path: dirname(path),
    // Each half has its own threads, and those of one must not spin while the other runs.
    force_spinning_stop: "1",
  };
  const open = (graph: ShippedGraph) => {
    const { buffer, byteOffset, byteLength } = encodeShipped(model, withPlanarConvolutions(graph));
    const session = newSession();
    session.loadModel(buffer as ArrayBuffer, byteOffset, byteLength, {
      ...optionsFor(threads),
      extra: { session: config },
    });
    return session;
  };
  return joined(open(halves.front), open(halves.vocoder), halves.reachFrames, threads ?? availableParallelism());
}

/** Apart from its caller, whose variables hold the whole file. */
function joined(front: NativeSession, vocoder: NativeSession, reachFrames: number, windows: number): SoundSession {
  const [{ name }] = vocoder.inputMetadata;
  const vocode = inWindows((frames) => firstOutput(vocoder, { [name]: frames }).data, reachFrames, windows);
  return (inputs) => vocode(firstOutput(front, inputs));
}

function optionsFor(threads = 0) {
  return {
    ...SESSION_OPTIONS,
    graphOptimizationLevel: "all" as const,
    executionProviders: ["cpu"],
    intraOpNumThreads: threads,
  };
}

function firstOutput(session: NativeSession, inputs: Tensors): Floats {
  const [{ name }] = session.outputMetadata;
  const { data, dims } = session.run(feedsOf(inputs), { [name]: null }, {})[name];
  if (data instanceof Float32Array) return { data, shape: [...dims] };
  throw new Error(`its ${name} is not 32-bit floats`);
}

export function integers(values: number[], shape = [values.length]): Tensor {
  return { data: BigInt64Array.from(values, BigInt), shape };
}

export function floats(values: ArrayLike<number>, shape = [values.length]): Tensor {
  return { data: Float32Array.from(values), shape };
}
