// Why a model cannot be placed, and what would serve it.

import { describeSize } from "../../core/byte-size.ts";
import { PilotlightError, quote } from "../../core/errors.ts";
import type { EngineName, Machine, ModelDescription } from "../../core/model-description.ts";
import { BFLOAT16_CAPABILITY } from "../../core/precision.ts";
import { unsupported } from "../../formats/model-files.ts";
import { installCommand } from "../../system/programs.ts";
import { hasContext, leastBytesOf, type SetupOnMachine, weightsBytesOf } from "./memory.ts";
import { LLAMA_CPP } from "./tables/llama-cpp.ts";

/** The bits for each weight of the usual quantizations, with their scales and the layers that are kept wider. */
const GGUF_BITS = { Q8_0: 8.5, Q6_K: 6.6, Q5_K_M: 5.7, Q4_K_M: 4.9, Q3_K_M: 4, Q2_K: 3.2 };
const VLLM_BITS = { FP8: 9, "4 bits (AWQ or GPTQ)": 5.5 };
const PUBLISHED_BITS: Record<string, number> = { ...GGUF_BITS, F32: 32, F16: 16, BF16: 16, Q4_0: 4.6, fp8: 9 };

export function noEngine(model: ModelDescription): PilotlightError {
  const reasons = [...new Set(reasonsOf(model))].filter((reason) => reason !== undefined);
  const sentences = reasons.map(({ message }) => message);
  const code = reasons[0]?.code ?? "unsupported_model";
  const mayHaveGguf = reasons.length > 1 && code === "unsupported_model" && model.jobs.length > 0;
  if (mayHaveGguf) sentences.push("llama.cpp may run a GGUF copy of it.");
  return new PilotlightError(code, sentences.join(" "), { param: "model" });
}

/** The refusals that tell the user something: those of the engines that take this format and this kind. */
function reasonsOf(model: ModelDescription) {
  const { builtin, vllm, "llama.cpp": llamaCpp } = model.refusals;
  if (model.format === "gguf") return [llamaCpp];
  if (model.otherTask) return [builtin?.message.includes(model.otherTask) ? builtin : vllm];
  return hasContext(model) ? [builtin, vllm] : [builtin];
}

export function missingEngine({ id, engines: [engine], refusals }: ModelDescription): PilotlightError {
  const missing = (message: string) => new PilotlightError("missing_program", message, { param: "model" });
  if (engine === "builtin") return missing(`${id} needs the built-in engine, which is turned off on this server.`);
  const program = engine === "vllm" ? "vllm" : "llama-server";
  const install = `${id} needs ${program}, which is not on the server's PATH. Install it: ${installCommand(program)}`;
  if (engine !== "vllm") return missing(install);
  const otherwise = "Without Linux and a GPU, name a GGUF copy of the model, which llama.cpp runs.";
  const reason = refusals.builtin ? ` As for the built-in engine: ${refusals.builtin.message}` : "";
  return missing(`${install}. ${otherwise}${reason}`);
}

/** Why an engine that the machine has would fail there, however much memory it had. */
export function hardwareRefusal(model: ModelDescription, machine: Machine, engine: EngineName) {
  const { id, architecture = "" } = model;
  const { computeCapability = Infinity } = machine;
  if (engine === "vllm" && model.needsBfloat16 && computeCapability < BFLOAT16_CAPABILITY) {
    const fix = "Use a GPU from the A10G or the L4 on, or a GGUF copy of the model.";
    return unsupported(`${id} needs bfloat16, which a GPU of compute capability ${computeCapability} lacks. ${fix}`);
  }
  if (engine === "llama.cpp" && model.newerThanPinned && machine.pinned) {
    const fix = "Name the model's safetensors, or serve it on a machine with a newer llama-server.";
    return unsupported(`llama.cpp ${LLAMA_CPP.version} does not know the architecture ${quote(architecture)}. ${fix}`);
  }
  return undefined;
}

/** `setups` are the ways that were tried. The one with the most room is told of. */
export function tooLarge(model: ModelDescription, machine: Machine, setups: SetupOnMachine[]): PilotlightError {
  const widest = setups.reduce((best, setup) => (setup.roomBytes >= best.roomBytes ? setup : best));
  const needs = `${model.id} needs about ${describeSize(leastBytesOf(model, widest))}`;
  const gpus = machine.gpuCount > 1 ? ` on ${widest.shards} of ${machine.gpuCount} GPUs` : "";
  const where = widest.device === machine.device ? gpus : " on the CPU, where the built-in engine runs it";
  const has = `and there is ${describeSize(widest.roomBytes)} for models${where}.`;
  const smaller = setups.toReversed().flatMap((setup) => smallerForm(model, setup) ?? []);
  const fixes = [...new Set(smaller)].toReversed().join(" ") || "Use a smaller model.";
  const more = machine.pinned ? "" : " If the machine has more memory, raise PILOTLIGHT_MEMORY_MB.";
  return new PilotlightError("model_too_large", `${needs}, ${has} ${fixes}${more}`, { param: "model" });
}

/** The most exact form of the model that would fit. */
function smallerForm(model: ModelDescription, setup: SetupOnMachine): string | undefined {
  const { roomBytes } = setup;
  if (setup.engine === "builtin") {
    const precisions = ["q8", "q4"] as const;
    const precision = precisions.find((precision) => leastBytesOf(model, { ...setup, precision }) <= roomBytes);
    return precision && `It would fit at the precision ${precision}.`;
  }
  const bits = model.quantization ? PUBLISHED_BITS[model.quantization] : 16;
  const weightsBytes = weightsBytesOf(model, setup);
  const mostBits = (bits * (roomBytes - leastBytesOf(model, setup) + weightsBytes)) / weightsBytes;
  const forms = Object.entries(setup.engine === "vllm" ? VLLM_BITS : GGUF_BITS);
  const [form] = forms.find(([, formBits]) => formBits <= mostBits) ?? [];
  return form && `A copy in ${form} would fit.`;
}
