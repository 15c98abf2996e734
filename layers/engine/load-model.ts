import * as z from "zod";
import type { ModelKind } from "../core/model-description.ts";
import { metadataOf, readJson } from "../formats/model-files.ts";
import { activationsOf } from "../models/describe/activations.ts";
import { describeModel } from "../models/describe/describe.ts";
import { precisionFor } from "../models/describe/memory.ts";
import { EMBEDDING_DECODERS } from "../models/encoders/registry.ts";
import { readTextSpec } from "../models/text/text-spec.ts";
import { explainOutOfMemory } from "../system/out-of-memory.ts";
import { loadEncoder } from "./embedding/load.ts";
import { onCpu } from "./load/footprint.ts";
import { forThisProcessor, type LoadContext, type LoadedModel } from "./load/load-context.ts";
import { FailedCheck, loadDecoder, loadEncoderDecoder } from "./text/load.ts";

type Loader = (context: LoadContext) => Promise<LoadedModel>;

/** Each modality is imported only by a process that needs it. */
const LOADERS: Record<ModelKind, Loader> = {
  text: loadTextModel,
  embedding: loadEmbeddingModel,
  rerank: async (context) => (await import("./rerank/load.ts")).loadReranker(context),
  vision: async (context) => (await import("./vision/load.ts")).loadVisionModel(forThisProcessor(context)),
  speech: async (context) => (await import("./speech/load.ts")).loadSpeechModel(context),
  transcription: async (context) => (await import("./transcription/load.ts")).loadTranscriber(context),
  image: async (context) => (await import("./image/load.ts")).loadImageModel(context),
  video: async (context) => (await import("./video/load.ts")).loadVideoModel(context),
};

export async function loadModel(context: LoadContext): Promise<LoadedModel> {
  // A model that came by `pull` has not been vetted.
  const description = await describeModel(await metadataOf(context.model));
  const { kind, refusals, cpuOnly, textOnly, quantization } = description;
  const load = textOnly ? loadWithoutTower : LOADERS[kind];
  if (refusals.builtin) throw refusals.builtin;
  const placed = cpuOnly ? onCpu(context.options) : context.options;
  const precision = precisionFor(description, placed.precision);
  const options = { ...placed, precision, prequantized: Boolean(quantization) };
  const activations = activationsOf(description, options);
  try {
    return await load({ ...context, options: { ...options, activations } });
  } catch (error) {
    if (activations !== "bfloat16" || !(error instanceof FailedCheck)) return explainOutOfMemory(error);
    await context.hooks.request({ kind: "warning", message: `the model runs without bf16, in which ${error.message}` });
    return loadModel({ ...context, options: { ...context.options, hasBfloat16: false } });
  }
}

async function loadWithoutTower(context: LoadContext): Promise<LoadedModel> {
  return { ...(await loadTextModel(context)), textOnly: true };
}

async function loadEmbeddingModel(context: LoadContext): Promise<LoadedModel> {
  const config = await readJson(context.model.files, "config.json", z.looseObject({ model_type: z.string() }));
  const decoder = EMBEDDING_DECODERS.get(config.model_type);
  return decoder ? loadEncoder(decoder.parse(config), context) : loadTextModel(context);
}

async function loadTextModel(context: LoadContext): Promise<LoadedModel> {
  const spec = await readTextSpec(context.model.files);
  if ("onnx" in spec) return (await import("./load-exported.ts")).loadExported(spec, context);
  switch (spec.structure) {
    case "decoder":
      return loadDecoder(spec.shape, forThisProcessor(context));
    case "encoder-decoder":
      return loadEncoderDecoder(spec, context);
    case "encoder":
      return loadEncoder(spec, context);
  }
}
