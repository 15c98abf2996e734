import { join } from "node:path";
import { messageOf, PilotlightError } from "../../core/errors.ts";
import { openCheckpoint } from "../../graph/checkpoint/open-checkpoint.ts";
import type { DecoderShape } from "../../graph/decoder/decoder.ts";
import { checkKnownAnswer } from "../../graph/device/known-answer.ts";
import { openDecoder } from "../../graph/device/open-decoder.ts";
import type { Encoder } from "../../graph/encoder/encoder.ts";
import { buildEncoderDecoder } from "../../graph/encoder/encoder-decoder.ts";
import { EncoderDecoderSession } from "../../graph/encoder/encoder-decoder-session.ts";
import { summarizeOrtError } from "../../graph/runtime.ts";
import type { Target } from "../../graph/target.ts";
import type { EncoderDecoderModel } from "../../models/encoders/t5.ts";
import { type CompiledGraph, findCompiledGraph } from "../load/graph-cache.ts";
import type { LoadContext, LoadedModel, LoadOptions } from "../load/load-context.ts";
import { planEncoderDecoderMemory, planMemory } from "../load/memory-plan.ts";
import { TokenizerEngine } from "../tokenizer/tokenizer-engine.ts";
import { decoderGraphOf } from "./decoder-graph.ts";
import { InputProcessor } from "./input-processor.ts";
import { findDraftModel } from "./load-draft.ts";
import { overflowRecovery } from "./overflow-recovery.ts";
import { TextEngine } from "./text-engine.ts";

export async function loadDecoder(shape: DecoderShape, context: LoadContext): Promise<LoadedModel> {
  const { model, options, hooks } = context;
  const find = (context: LoadContext) =>
    findCompiledGraph(context, async () => (await decoderGraphOf(model.files, context.options)).graph);
  const compiled = await find(context);
  const foundDraft = await findDraftModel(context);
  const plan = planMemory(shape, compiled.sizeBytes, options, foundDraft?.leastBytes);
  const processor = await InputProcessor.load(model.files, shape, plan.maxSequenceTokens);
  const draft = await foundDraft?.pairWith({ shape, tokenizer: processor.tokenizer, plan });

  const { footprint } = draft ?? plan;
  await hooks.request({ kind: "memory", footprint });
  const check = (options: LoadOptions) => checkGpu(options, options.cacheFolder, shape);
  const open = (folder: string, options: LoadOptions) =>
    openDecoder(folder, shape, { ...options, ...plan, sharesCores: draft !== undefined });
  if (options.device !== "cpu") await check(options);
  const session = await compiled.open((folder) => open(folder, options));
  const recover = overflowRecovery(context, { footprint, graphBytes: compiled.sizeBytes, find, check, open });
  return loadedModel(
    compiled,
    new TextEngine(session, processor, { ...options, recover, draftModel: await draft?.open() }),
  );
}

export async function loadEncoderDecoder(spec: EncoderDecoderModel, context: LoadContext): Promise<LoadedModel> {
  const { model, options, hooks } = context;
  const { shape } = spec;
  const compiled = await findCompiledGraph(context, async () => {
    const checkpoint = await openCheckpoint(model.files);
    const encode = (net: Encoder) => spec.encode(net, checkpoint);
    return buildEncoderDecoder(shape, options, encode, (net) => spec.decode(net, checkpoint));
  });
  const plan = planEncoderDecoderMemory(shape, compiled.sizeBytes, options);
  const processor = await InputProcessor.load(model.files, shape, plan.maxSequenceTokens);

  await hooks.request({ kind: "memory", footprint: plan.footprint });
  const session = await compiled.open((folder) => new EncoderDecoderSession(folder, shape, { ...options, ...plan }));
  return loadedModel(compiled, new TextEngine(session, processor, options));
}

export function loadedModel({ fingerprint }: CompiledGraph, text: TextEngine): LoadedModel {
  const tokenizer = new TokenizerEngine((job, signal) => text.processor.tokenize(job, signal));
  return { fingerprint, engines: { text, tokenizer } };
}

/** A GPU has failed its known-answer test. */
export class FailedCheck extends PilotlightError {}

export async function checkGpu(target: Target, cacheFolder: string, shape?: DecoderShape): Promise<void> {
  await checkKnownAnswer(target, join(cacheFolder, "drafts"), shape).catch((cause: unknown) => {
    if (cause instanceof PilotlightError) throw cause;
    throw new FailedCheck(
      "internal_error",
      `${target.device} failed its check: ${summarizeOrtError(messageOf(cause))}`,
    );
  });
}
