import { join } from "node:path";
import type { OnnxValue } from "onnxruntime-node";
import { messageOf } from "../../core/errors.ts";
import { updatedName } from "../decoder/layer-state.ts";
import { GRAPH_FILE } from "../ops/builder.ts";
import {
  asCopyingSession,
  type CopyingSession,
  type NativeSession,
  nativeOf,
  newSession,
  SESSION_OPTIONS,
  type Tensors,
} from "../runtime.ts";
import { UNREADABLE_OUTPUT } from "./decoder.ts";

/** Runs a compiled graph, which reads `inputs` and fills `outputs` in place. It blocks the thread until it is done. */
export type Run = (inputs: Tensors, outputs: Tensors) => void;

/** Takes the graph's state: the tensors that every run both reads and updates. */
export type CpuSession = (state: Tensors) => Run;

export function openCpuSession(folder: string, threads: number | undefined, sharesCores = false): CpuSession {
  const session = load(folder, threads, sharesCores);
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

export function openCopyingSession(folder: string, threads: number | undefined): CopyingSession {
  return asCopyingSession(load(folder, threads));
}

function load(folder: string, threads: number | undefined, sharesCores = false): NativeSession {
  const session = newSession();
  session.loadModel(join(folder, GRAPH_FILE), {
    ...SESSION_OPTIONS,
    executionProviders: ["cpu"],
    intraOpNumThreads: threads ?? 0,
    // Threads spin for a while after a run, and would take the cores from the other session's.
    ...(sharesCores && { extra: { session: { force_spinning_stop: "1" } } }),
  });
  return session;
}

/**
 * The runtime writes straight into the memory that it is given. But the binding then copies every output into
 * a new array, and for a KV cache that takes longer than the step did. It cannot be told not to, so a graph's first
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
