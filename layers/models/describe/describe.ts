// What a model is, and which engines can run it, from its name, its file list and its configs. No weight is read.
// Nothing here may load native code: the gateway and the mirror ask before a worker wakes.

import { PilotlightError } from "../../core/errors.ts";
import type { JobKind } from "../../core/job.ts";
import { ENGINE_NAMES, type EngineName, type ModelDescription, type ModelKind } from "../../core/model-description.ts";
import type { ModelMetadata } from "../../core/model-source.ts";
import { type GgufFiles, ggufFiles } from "../../formats/gguf.ts";
import { readOptionalJson } from "../../formats/model-files.ts";
import { refuse } from "../common/refusal.ts";
import { adapterOf, isAdapted, refuseBase, refuseOutsideEngine, strayAdapterRefusal, vetAdapter } from "./adapter.ts";
import { type Findings, vetBuiltin } from "./builtin.ts";
import { countAt, Json, readConfig } from "./config.ts";
import { encoderBytesOf } from "./encoder-bytes.ts";
import { ggufFacts, vetLlamaCpp } from "./gguf.ts";
import { kindOf } from "./kind.ts";
import { checkpointKvCache, tensorParallelSizes } from "./kv-cache.ts";
import { needsBfloat16, vetVllm } from "./vllm.ts";
import { sumOf, weightsOf } from "./weights.ts";

const JOBS: Record<ModelKind, JobKind[]> = {
  text: ["text", "tokenizer"],
  vision: ["text", "tokenizer"],
  embedding: ["embedding", "tokenizer"],
  rerank: ["rerank"],
  transcription: ["transcription"],
  speech: ["speech"],
  image: ["image"],
  video: ["video"],
};

/** Each throws the reason why its engine cannot run the model. */
type Vets = Record<EngineName, () => unknown>;

export async function describeModel(metadata: ModelMetadata): Promise<ModelDescription> {
  const { id, fileSizes, gated } = metadata;
  const gguf = isAdapted(fileSizes.keys()) ? undefined : ggufFiles(fileSizes.keys());
  const model = await (gguf ? describeGguf(metadata, gguf) : describeCheckpoint(metadata));
  const jobs = model.otherTask ? [] : JOBS[model.kind];
  return { id, jobs, downloadBytes: sumOf(fileSizes), gated: gated && true, ...model };
}

async function describeGguf(metadata: ModelMetadata, files: GgufFiles) {
  const facts = ggufFacts(metadata, files);
  const refuseGguf = () => refuse("The model is a GGUF, which only llama.cpp runs.");
  const vets = { builtin: refuseGguf, "llama.cpp": () => vetLlamaCpp(metadata, facts), vllm: refuseGguf };
  return { ...facts, ...(await judge(vets)) };
}

async function describeCheckpoint(metadata: ModelMetadata) {
  const config = await readConfig(metadata);
  const model = { ...metadata, config, fileNames: [...metadata.fileSizes.keys()] };
  const identity = await kindOf(model);
  const adapter = await adapterOf(model);

  let findings: Findings = {};
  const vets = {
    builtin: async () => {
      if (adapter) await vetAdapter(model);
      findings = await vetBuiltin(model, identity);
      if (adapter && findings.format === "onnx") refuseBase();
    },
    "llama.cpp": () => refuse("llama.cpp runs only GGUF files. Name a GGUF copy of the model."),
    vllm: () => (adapter ? refuseOutsideEngine() : vetVllm(model, identity)),
  };
  const verdicts = await judge(vets, strayAdapterRefusal(model));
  const sentenceConfig = await readOptionalJson(model.configs, "sentence_bert_config.json", Json);
  const limits = [findings.contextTokens ?? config.contextTokens, countAt(sentenceConfig, "max_seq_length")];
  const contextTokens = limits[0] && Math.min(limits[0], limits[1] ?? Infinity);
  const textOnly = findings.textOnly && !verdicts.refusals.builtin;
  return {
    ...identity,
    ...weightsOf(model, findings.format),
    modelClass: config.modelClass,
    quantization: config.quantization,
    contextTokens,
    kvCache: checkpointKvCache(config),
    tensorParallelSizes: tensorParallelSizes(config),
    needsBfloat16: needsBfloat16(config),
    range: findings.range,
    needsFp32: findings.needsFp32,
    cpuOnly: findings.cpuOnly,
    whyCpuOnly: findings.whyCpuOnly,
    compiledBytes: findings.compiledBytes,
    workingBytes: findings.workingBytes,
    encoderBytes: findings.encoder && encoderBytesOf(model, findings.encoder, contextTokens),
    adapter,
    ...verdicts,
    // An engine that can see comes first.
    ...(textOnly && { textOnly, engines: verdicts.engines.toReversed() }),
  };
}

/** `sharedRefusal` holds for every engine, and none is then asked. */
async function judge(vets: Vets, sharedRefusal?: PilotlightError) {
  const refusals: ModelDescription["refusals"] = {};
  for (const engine of ENGINE_NAMES) {
    try {
      if (sharedRefusal) throw sharedRefusal;
      await vets[engine]();
    } catch (error) {
      if (!(error instanceof PilotlightError)) throw error;
      refusals[engine] = error;
    }
  }
  return { engines: ENGINE_NAMES.filter((engine) => !refusals[engine]), refusals };
}
