import type { Job, Status } from "../../core/job.ts";
import type { GraphFolder, LocalModel } from "../../core/model-source.ts";
import type { Precision } from "../../core/precision.ts";
import { hasVnni } from "../../graph/cpu/vnni.ts";
import { fastestBuild } from "../../graph/native/addon.ts";
import type { Engines } from "../base/engine.ts";
import type { Footprint, MemoryOptions } from "./footprint.ts";

export interface LoadOptions extends MemoryOptions {
  /** Whether text engines use speculative decoding. */
  speculates: boolean;
  cacheFolder: string;
  threads?: number;
  /** Stop once the model's graphs are compiled and stored. That needs neither the device nor its memory. */
  compilesOnly?: boolean;
  /** Store a new graph before the first job, and not beside it. A function is frozen as soon as it has answered. */
  awaitsUpload?: boolean;
}

/** What a model that is loading asks of its host. */
export type HostRequest =
  /** Reserve memory. Asked once the model is known to be valid, and before its weights are loaded. */
  | { kind: "memory"; footprint: Footprint }
  /** Change the reservation of a model that is serving. A refusal is thrown, and the process keeps what it had. */
  | { kind: "resize"; footprint: Footprint }
  /** Log this for the operator. */
  | { kind: "warning"; message: string }
  /** Download the compiled graph, if the store has it. */
  | { kind: "graph"; graph: GraphFolder }
  /** Download the checkpoint. */
  | { kind: "checkpoint" }
  /** Download the checkpoint, hash it, and repair it if it is damaged. */
  | { kind: "verified checkpoint" }
  /** Start a new process, since this one may have opened a damaged graph: a cached one, or one just `fetched`. */
  | { kind: "restart"; graph: GraphFolder; fetched: boolean }
  /** Upload this graph, which will not be opened. */
  | { kind: "compiled"; graph: GraphFolder }
  /** Watch these files of an intact graph, and upload them unless they were `shipped` in the model's repository. */
  | { kind: "opened"; graph: GraphFolder; paths: string[]; shipped: boolean };

export interface LoadHooks {
  onStatus(status: Status): void;
  /** A request that `isForDraft` is about the files of the model's draft model. */
  request(request: HostRequest & { isForDraft?: boolean }): Promise<void>;
}

export interface LoadContext {
  model: LocalModel;
  options: LoadOptions;
  hooks: LoadHooks;
}

export interface LoadedModel {
  fingerprint: string;
  /** Set for a model that runs at only one precision, as an ONNX export does. */
  onlyPrecision?: Precision;
  /** Set for a vision model whose vision encoder was left out. */
  textOnly?: boolean;
  engines: Engines;
  /** A vision model's multimodal processor. It runs beside the engines' steps, and gives the job for them to run. */
  readAttachments?(job: Job, signal: AbortSignal): Promise<Job>;
}

export function atPrecision(context: LoadContext, precision: Precision): LoadContext {
  return { ...context, options: { ...context.options, precision } };
}

/** Has a decoder's graph compiled for this machine's fastest kernels. */
export function forThisProcessor(context: LoadContext): LoadContext {
  const { device, precision } = context.options;
  const native = device === "cpu" && precision !== "fp32" && fastestBuild() !== undefined;
  const vnni = device === "cpu" && precision === "q8" && !native && hasVnni();
  return { ...context, options: { ...context.options, native, vnni } };
}
