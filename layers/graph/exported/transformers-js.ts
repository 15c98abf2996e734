// All that we use of transformers.js. It is slow to import, so only a process that runs an export imports this file.

import {
  AutoModel,
  AutoModelForCausalLM,
  AutoModelForSeq2SeqLM,
  DynamicCache,
  env,
  LogLevel,
  ones,
  type PreTrainedModel,
  pipeline,
  Tensor,
} from "#transformers";
import type { OnnxExport } from "../../formats/onnx-export.ts";
import type { EncoderSession } from "../encoder/encoder-session.ts";
import { rowsOf } from "../weights/rows.ts";
import type { Advance, Progress } from "./session.ts";

// transformers.js's log is off, since it would print the tokens of a pass that failed.
Object.assign(env, { allowRemoteModels: false, useFSCache: false, logLevel: LogLevel.NONE });

/** A sequence's past keys and values. The tensors are never written again, so its branches can share them. */
export interface KvCache {
  past?: Record<string, Tensor>;
  encoderOutputs?: Tensor;
}

function optionsFor({ precision, graphs }: OnnxExport, threads: number | undefined) {
  return {
    local_files_only: true,
    device: "cpu",
    dtype: precision,
    model_file_name: graphs[0],
    // ONNX Runtime finds external data beside the graph by itself.
    use_external_data_format: false,
    session_options: { intraOpNumThreads: threads ?? 0 },
  } as const;
}

export async function openExportedEncoder(folder: string, onnx: OnnxExport, threads?: number): Promise<EncoderSession> {
  const model = await AutoModel.from_pretrained(folder, optionsFor(onnx, threads));
  return async (sequences) => {
    const states = [];
    for (const { tokens } of sequences) {
      const outputs = await model.forward({ input_ids: batchOf(tokens), attention_mask: ones([1, tokens.length]) });
      states.push(floatsOf(outputs.last_hidden_state ?? outputs.token_embeddings, "last_hidden_state"));
    }
    return states;
  };
}

export async function openExportedDecoder(
  folder: string,
  onnx: OnnxExport,
  threads?: number,
): Promise<Advance<KvCache>> {
  const modelClass = onnx.graphs.includes("encoder_model") ? AutoModelForSeq2SeqLM : AutoModelForCausalLM;
  const model = await modelClass.from_pretrained(folder, optionsFor(onnx, threads));
  const { inputNames } = model.sessions.decoder_model_merged ?? model.sessions.model;
  if (!inputNames.some((name: string) => name.startsWith("past_"))) throw new Error("it takes no past keys and values");

  // In a merged graph, the branch that takes past keys and values was traced with a single token.
  const oneTokenAtATime = inputNames.includes("use_cache_branch");
  return async (before, tokens, source) => {
    if (!oneTokenAtATime || before.length === 0) return forward(model, before, tokens, source);
    let progress = { ...before, rows: [] as Float32Array[] };
    for (const token of tokens) {
      const next = await forward(model, progress, [token], source);
      progress = { ...next, rows: [...progress.rows, ...next.rows] };
    }
    return progress;
  };
}

/** Only Supertonic takes a style and a speed. */
export async function openExportedSpeech(folder: string, onnx: OnnxExport, threads?: number) {
  const synthesize = await pipeline("text-to-speech", folder, optionsFor(onnx, threads));
  return async (text: string, style: Float32Array | undefined, speed: number): Promise<Float32Array> =>
    (await synthesize(text, { speaker_embeddings: style, speed })).data;
}

async function forward(model: PreTrainedModel, before: Progress<KvCache>, tokens: number[], source?: number[]) {
  const { past, encoderOutputs = source && (await encode(model, source)) } = before.cache ?? {};
  const length = before.length + tokens.length;
  const sequence = source
    ? { decoder_input_ids: batchOf(tokens), encoder_outputs: encoderOutputs, attention_mask: ones([1, source.length]) }
    : { input_ids: batchOf(tokens), attention_mask: ones([1, length]) };
  const inputs = { ...sequence, past_key_values: past && new DynamicCache(past) };
  const outputs = await model.forward(inputs);

  // transformers.js maps outputs to the next inputs for every architecture. It mutates the cache that it is given.
  const next = model._update_model_kwargs_for_generation({
    outputs,
    model_inputs: inputs,
    generated_input_ids: [[0n]],
    is_encoder_decoder: true,
  });
  const rows = rowsOf(floatsOf(outputs.logits, "logits"), outputs.logits.dims.at(-1));
  return { length, rows, cache: { past: { ...next.past_key_values }, encoderOutputs } };
}

async function encode(model: PreTrainedModel, source: number[]): Promise<Tensor> {
  const { encoder_outputs } = await model._prepare_encoder_decoder_kwargs_for_generation({
    inputs_tensor: undefined,
    model_input_name: "input_ids",
    model_inputs: { input_ids: batchOf(source), attention_mask: ones([1, source.length]) },
    generation_config: { guidance_scale: null },
  });
  return encoder_outputs;
}

function batchOf(tokens: number[]): Tensor {
  return new Tensor("int64", BigInt64Array.from(tokens, BigInt), [1, tokens.length]);
}

function floatsOf(output: Tensor | undefined, name: string): Float32Array {
  if (!(output?.data instanceof Float32Array)) throw new Error(`it gives no ${name} of 32-bit floats`);
  return output.data;
}
