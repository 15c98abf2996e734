// Whether one model can draft for another, and what that takes. Their tokenizers are compared as they load.

import { describeSize } from "../../core/byte-size.ts";
import { PilotlightError } from "../../core/errors.ts";
import type { Machine, ModelDescription, Placement } from "../../core/model-description.ts";
import { refuse } from "../common/refusal.ts";
import { TEXT_TYPES } from "../text/text-spec.ts";
import { kvCacheBytesOf, type Setup, weightsBytesOf } from "./memory.ts";

const FIX = "Change --draft-model or PILOTLIGHT_DRAFT_MODELS.";

/** Throws if a model that is placed so can have no draft model at all. */
export function vetTarget(model: ModelDescription, { engine }: Placement): void {
  const problem = engine === "builtin" ? whyNoSpeculation(model) : `it runs on ${engine}, and not the built-in engine`;
  if (problem) refuse(`${model.id} cannot have a draft model: ${problem}. ${FIX}`);
}

/** An estimate of the memory that `draft` adds to its target's process. Throws the reason if it cannot draft there. */
export function draftBytesOf(
  draft: ModelDescription,
  { description, placement, machine }: { description: ModelDescription; placement: Placement; machine: Machine },
): number {
  const problem = whyNoDraft(draft, description, placement);
  if (problem) refuse(`${draft.id} cannot draft for ${description.id}: ${problem}. ${FIX}`);

  const { device, kvCacheTokens = 0, fallbackPrecision: precision = machine.precision } = placement;
  const setup: Setup = { engine: "builtin", device, precision, shards: 1, lacksKernels: machine.lacksKernels };
  const weightsBytes = weightsBytesOf(draft, setup);
  // The engine makes an exact sum as it loads, so only what is sure to be too large is refused here.
  const bothBytes = weightsBytes + weightsBytesOf(description, setup);
  const roomBytes = device === machine.device ? machine.memoryBytes : (machine.cpuMemoryBytes ?? machine.memoryBytes);
  if (bothBytes > roomBytes) {
    const needs = `need over ${describeSize(bothBytes)} of the ${describeSize(roomBytes)} for models`;
    const message = `${description.id} and its draft model, ${draft.id}, ${needs}. ${FIX}`;
    throw new PilotlightError("model_too_large", message, { param: "model" });
  }
  const spareBytes = Math.max(0, roomBytes - placement.memoryBytes - weightsBytes);
  return Math.ceil(weightsBytes + Math.min(spareBytes, kvCacheBytesOf(draft, setup, kvCacheTokens)));
}

/** A `catch` handler, for a client who has named only the target and would not know the draft model's name. */
export function explainDraft(targetId: string, draftName: string): (error: unknown) => never {
  return (cause) => {
    const { code, message } = PilotlightError.from(cause);
    const isRefusal = ["model_not_found", "model_not_allowed", "model_gated", "model_too_large"].includes(code);
    if (!isRefusal || message.endsWith(FIX)) throw cause;
    const explained = `${targetId} has the draft model ${draftName}. ${message}`;
    throw new PilotlightError(code, explained, { param: "model", cause });
  };
}

function whyNoDraft(draft: ModelDescription, target: ModelDescription, { device }: Placement): string | undefined {
  if (draft.id === target.id) return "they are the same model";
  if (!draft.engines.includes("builtin")) return "the built-in engine does not run it";
  if (draft.kind === "vision" && !draft.textOnly) return "it is a vision model";
  if (draft.cpuOnly && device !== "cpu") return whyNoSpeculation(draft) ?? "it runs only on the CPU";
  return whyNoSpeculation(draft);
}

function whyNoSpeculation({ kind, jobs, format, architecture = "", kvCache }: ModelDescription): string | undefined {
  if (!jobs.includes("text")) return "it does not generate text";
  if (format === "onnx") return "it is an ONNX export, whose KV cache cannot give back a rejected token";
  if (kind === "text" && TEXT_TYPES.get(architecture) !== "decoder") return "it is not a decoder alone";
  return kvCache?.recurrentBytes ? "it is a hybrid, whose state cannot give back a rejected token" : undefined;
}
