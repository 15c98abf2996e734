// The built-in engine's verdict. It comes from the readers that its loaders use, so the two cannot disagree.

import { quote } from "../../core/errors.ts";
import type { ModelDescription, ModelKind } from "../../core/model-description.ts";
import type { DecoderShape } from "../../graph/decoder/decoder.ts";
import { isBidirectional, isHybrid } from "../../graph/decoder/layer-state.ts";
import { refuse, supported } from "../common/refusal.ts";
import { IMAGE_PIPELINES, readImagePipelineConfig } from "../diffusion/stable-diffusion.ts";
import { readVideoPipelineConfig, VIDEO_PIPELINES } from "../diffusion/wan.ts";
import { vetModules } from "../embedding/sentence-transformers.ts";
import type { EncoderBody } from "../encoders/encoder-model.ts";
import { EMBEDDING_DECODERS } from "../encoders/registry.ts";
import { checkCrossEncoder, rerankerSpecOf } from "../rerank/cross-encoder.ts";
import { readSpeechSpec } from "../speech/speech-spec.ts";
import { checkFiles, TEXT_TYPES, type TextSpec, vetTextModel } from "../text/text-spec.ts";
import { memoryOf } from "../transcription/memory.ts";
import { checkTranscriberType, readTranscriberSpec } from "../transcription/transcriber-spec.ts";
import { VISION_TYPES, vetVisionModel } from "../vision/registry.ts";
import type { Candidate, ModelConfig } from "./config.ts";
import { vetQuantization } from "./quantization.ts";

type Identity = Pick<ModelDescription, "kind" | "architecture" | "otherTask">;

/** What the engine's readers know better than the config says. */
export type Findings = Partial<
  Pick<
    ModelDescription,
    | "format"
    | "contextTokens"
    | "cpuOnly"
    | "whyCpuOnly"
    | "range"
    | "needsFp32"
    | "compiledBytes"
    | "workingBytes"
    | "textOnly"
  >
> & { encoder?: EncoderBody };

/** Throws the reason if the built-in engine cannot run the model. */
export async function vetBuiltin(model: Candidate, identity: Identity): Promise<Findings> {
  const { kind } = identity;
  const findings = model.gated ? vetArchitecture(identity, model) : await vetConfigs(model, kind);
  const { quantization } = model.config;
  if (!quantization || findings.format === "onnx") return findings;
  if (kind === "transcription") {
    refuse(`A transcriber that is already quantized, as ${quote(quantization)}, is not read. Use the original.`);
  }
  if (kind === "embedding" || kind === "rerank") {
    refuse(
      `An embedder or a reranker that is already quantized, as ${quote(quantization)}, is not read. Use the original.`,
    );
  }
  return { ...findings, compiledBytes: vetQuantization(model, quantization) };
}

async function vetConfigs(model: Candidate, kind: ModelKind): Promise<Findings> {
  const { configs, fileNames, config } = model;
  switch (kind) {
    case "speech":
      await readSpeechSpec(configs, fileNames);
      return { format: "onnx", cpuOnly: true };
    case "transcription": {
      const { kvCacheBytes, passBytes } = memoryOf((await readTranscriberSpec(configs, fileNames)).shape);
      return { cpuOnly: true, workingBytes: kvCacheBytes + passBytes };
    }
    case "image":
      await readImagePipelineConfig(configs, fileNames);
      return {};
    case "video":
      await readVideoPipelineConfig(configs, fileNames);
      return {};
    case "embedding":
      return vetEmbedder(model);
    case "rerank":
      return vetReranker(model);
    case "vision":
      if (!hasKnownTower(config)) return { ...findingsOf(textSpecOf(model), config), textOnly: true };
      return decoderFindings((await vetVisionModel(configs, fileNames)).language.shape, config);
    case "text":
      return findingsOf(textSpecOf(model), config);
  }
}

/** A wrapper may have been saved without its tower. */
function hasKnownTower({ modelType = "", json }: ModelConfig): boolean {
  return VISION_TYPES.includes(modelType) && (!TEXT_TYPES.has(modelType) || Boolean(json.vision_config));
}

function textSpecOf({ configs, config, fileNames }: Candidate): TextSpec {
  if (config.isMistralFormat)
    refuse("The weights are in Mistral's own format, which the built-in engine does not read.");
  return vetTextModel(configs.has("config.json") ? config.json : undefined, fileNames);
}

function findingsOf(spec: TextSpec, config: ModelConfig): Findings {
  const { contextTokens } = spec.shape;
  if ("onnx" in spec) return { format: "onnx", contextTokens, cpuOnly: true };
  if (spec.structure === "encoder") return { contextTokens, cpuOnly: false, encoder: spec };
  return spec.structure === "decoder" ? decoderFindings(spec.shape, config) : { contextTokens, cpuOnly: true };
}

function decoderFindings(shape: DecoderShape, config: ModelConfig): Findings {
  const whyCpuOnly = whyNoGpuGraph(shape);
  const range = rangeOf(shape, config);
  const { contextTokens, needsFp32Attention } = shape;
  const needsFp32 = needsFp32Attention || undefined;
  return { contextTokens, cpuOnly: whyCpuOnly !== undefined, whyCpuOnly, range, needsFp32 };
}

function rangeOf({ overflowsFp16 }: DecoderShape, { json, text }: ModelConfig): Findings["range"] {
  if (overflowsFp16) return "overflows fp16";
  const dtype = text.dtype ?? text.torch_dtype ?? json.dtype ?? json.torch_dtype;
  return dtype === "bfloat16" ? "trained in bf16" : undefined;
}

function whyNoGpuGraph(shape: DecoderShape): string | undefined {
  if (isHybrid(shape)) return "ONNX Runtime cannot keep its recurrent state on a GPU";
  if (shape.needsFp32Attention) return "its attention needs fp32, and a GPU's has 16 bits";
  if (isBidirectional(shape))
    return "an image's tokens attend to one another both ways, and its attention on a GPU is causal";
  return shape.hasExperts ? "it routes tokens to experts only there" : undefined;
}

function vetEmbedder(model: Candidate): Findings {
  const { config, fileNames } = model;
  const decoder = EMBEDDING_DECODERS.get(config.modelType);
  if (decoder) {
    const encoder = supported("config.json", config.json, decoder);
    vetModules(fileNames);
    checkFiles(fileNames);
    return { contextTokens: encoder.shape.contextTokens, encoder };
  }
  const spec = textSpecOf(model);
  if (spec.structure !== "encoder") refuseDecoderEmbedder();
  vetModules(fileNames, { isExported: "onnx" in spec });
  return findingsOf(spec, config);
}

function vetReranker({ id, config, fileNames }: Candidate): Findings {
  const encoder = rerankerSpecOf(id, config.json, fileNames);
  checkFiles(fileNames);
  return { contextTokens: encoder.shape.contextTokens, encoder };
}

function refuseDecoderEmbedder(): never {
  const fix = "Use an encoder, such as sentence-transformers/all-MiniLM-L6-v2, or a chat model.";
  refuse(
    `The model makes embeddings with a decoder other than Qwen3 or Gemma 3, which is not supported, and it does not generate text. ${fix}`,
  );
}

/** Of a gated model only the architecture is public. Its options are judged once it can be read. */
function vetArchitecture({ kind, architecture = "unnamed", otherTask }: Identity, { config }: Candidate): Findings {
  if (kind === "transcription") {
    checkTranscriberType(architecture);
    return { cpuOnly: true };
  }
  if (kind === "rerank") {
    checkCrossEncoder(architecture, config.modelClass ?? "unnamed");
    return {};
  }
  const structure = TEXT_TYPES.get(architecture);
  if (!structure && ![...VISION_TYPES, ...IMAGE_PIPELINES, ...VIDEO_PIPELINES].includes(architecture)) {
    refuse(`The architecture ${quote(architecture)} is not supported.`);
  }
  if (otherTask) refuse(`The model is a ${quote(otherTask)}, whose head is not implemented.`);
  if (kind === "embedding" && EMBEDDING_DECODERS.has(architecture)) return {};
  if (kind === "embedding" && structure !== "encoder") refuseDecoderEmbedder();
  const textOnly = kind === "vision" && !VISION_TYPES.includes(architecture);
  return { cpuOnly: structure === "encoder-decoder", textOnly };
}
