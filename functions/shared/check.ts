// What `pilotlight check` and `GET /check` report. It loads no native code, so a Lambda function can run it.

import { smallestPool } from "../../layers/config/pool-machine.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import type { EngineName, Machine, ModelDescription, Placement } from "../../layers/core/model-description.ts";
import type { CheckModel, ModelReport } from "../../layers/core/model-report.ts";
import type { ModelMetadata, ModelSource } from "../../layers/core/model-source.ts";
import { describeModel } from "../../layers/models/describe/describe.ts";
import { memoryByPrecision } from "../../layers/models/describe/memory.ts";
import { placeModel } from "../../layers/models/describe/placement.ts";
import { noEngine } from "../../layers/models/describe/placement-errors.ts";
import { LLAMA_CPP } from "../../layers/models/describe/tables/llama-cpp.ts";

const GATED =
  "Accept its terms on the Hub, and set HF_TOKEN to a token of that account. Until then this is an estimate.";

const NEWER_THAN_PINNED = `llama.cpp ${LLAMA_CPP.version} does not know this architecture. A later one may.`;

const NO_KERNELS =
  "The built-in engine has no kernels of its own for this processor, so a GGUF copy on llama.cpp is likely to be faster.";

/** Where a request would run: this machine, or a deployment's pools. */
export interface Site {
  engines(): Promise<readonly EngineName[]>;
  /** Throws the refusal that a request would get. */
  place(model: ModelDescription, metadata: ModelMetadata, askedAs: string): Promise<SitePlacement>;
}

type SitePlacement = Placement & Pick<ModelReport["here"], "draft"> & Pick<Machine, "lacksKernels">;

export function modelChecker(source: Pick<ModelSource, "inspect">, site: Site): CheckModel {
  return async (name) => {
    // A refusal is thrown as a request's is, so that the source goes on to the model's ONNX export, if it has one.
    const refused: ModelReport[] = [];
    const read = async (metadata: ModelMetadata) => {
      const model = await describeModel(metadata);
      const installed = await site.engines();
      const engines = model.engines.filter((engine) => installed.includes(engine));
      try {
        if (model.engines.length === 0) throw noEngine(model);
        const placed = await site.place(model, metadata, name);
        const { engine, fallbackPrecision, memoryBytes, draft, contextTokens } = placed;
        const here = { engines, engine, fallbackPrecision, memoryBytes, draft, contextTokens };
        return reportOf(model, metadata, here, placed);
      } catch (error) {
        if (error instanceof PilotlightError)
          refused.push(reportOf(model, metadata, { engines, reason: error.message }));
        throw error;
      }
    };
    return source.inspect(name, read).catch((error: unknown) => {
      if (refused.length === 0) throw error;
      return refused.find(({ engines }) => engines.length > 0) ?? refused[0];
    });
  };
}

function reportOf(
  model: ModelDescription,
  metadata: ModelMetadata,
  here: ModelReport["here"],
  placed?: SitePlacement,
): ModelReport {
  const { id, kind, otherTask, engines, format, architecture, quantization, contextTokens, downloadBytes } = model;
  const pool = model.jobs.length > 0 ? smallestPool(id, (machine) => placeIfAble(model, machine)) : undefined;
  return {
    id,
    kind,
    otherTask,
    engines,
    refusals: Object.fromEntries(Object.entries(model.refusals).map(([engine, { message }]) => [engine, message])),
    here,
    format,
    architecture,
    base: model.adapter?.base,
    quantization,
    quantizations: format === "gguf" ? metadata.quantizations : undefined,
    contextTokens,
    downloadBytes,
    stored: metadata.stored ?? false,
    gated: model.gated ? GATED : undefined,
    note: noteOn(model, placed),
    memoryBytes: memoryByPrecision(model),
    pool: pool && {
      instanceType: pool.instanceType,
      engine: pool.engine,
      dollarsPerHour: pool.dollarsPerHour,
      setting: pool.setting,
    },
  };
}

function noteOn(model: ModelDescription, placed?: SitePlacement): string | undefined {
  const { kind, newerThanPinned, textOnly, whyCpuOnly, needsFp32, engines } = model;
  const isOnCpu = placed?.engine === "builtin" && placed.device === "cpu";
  const forImages = engines.includes("vllm") ? "vLLM, or a GGUF copy on llama.cpp" : "a GGUF copy on llama.cpp";
  const notes = [
    newerThanPinned && NEWER_THAN_PINNED,
    textOnly && `The built-in engine runs it for text alone. Images need ${forImages}.`,
    whyCpuOnly && `The built-in engine runs it only on the CPU, since ${whyCpuOnly}.`,
    needsFp32 && "It runs at fp32 in place of q8.",
    isOnCpu && placed.lacksKernels && ["text", "vision"].includes(kind) && NO_KERNELS,
  ];
  return notes.filter(Boolean).join(" ") || undefined;
}

function placeIfAble(model: ModelDescription, machine: Machine): Placement | undefined {
  try {
    return placeModel(model, machine);
  } catch (error) {
    if (!(error instanceof PilotlightError)) throw error;
    return undefined;
  }
}
