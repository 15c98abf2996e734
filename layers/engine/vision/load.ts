import { join } from "node:path";
import * as z from "zod";
import type { ModelFiles } from "../../core/model-source.ts";
import { readOptionalJson } from "../../formats/model-files.ts";
import { openCheckpoint } from "../../graph/checkpoint/open-checkpoint.ts";
import { hasFp8, readQuantizationConfig } from "../../graph/checkpoint/quantized/config.ts";
import { inSubfolders } from "../../graph/compilable.ts";
import { checkAttention } from "../../graph/conv/attention-probe.ts";
import { buildDecoder } from "../../graph/device/build-decoder.ts";
import { openDecoder } from "../../graph/device/open-decoder.ts";
import { readVisionSpec } from "../../models/vision/registry.ts";
import type { VisionSpec } from "../../models/vision/vision-model.ts";
import { readTemplateFile } from "../chat/template-file.ts";
import { BackgroundTokenizer } from "../inputs/background-tokenizer.ts";
import { findCompiledGraph } from "../load/graph-cache.ts";
import type { LoadContext, LoadedModel, LoadOptions } from "../load/load-context.ts";
import { planMemory } from "../load/memory-plan.ts";
import { readGenerationConfig } from "../text/generation-config.ts";
import { InputProcessor, type TextAssets } from "../text/input-processor.ts";
import { checkGpu, loadedModel } from "../text/load.ts";
import { findDraftModel } from "../text/load-draft.ts";
import { overflowRecovery } from "../text/overflow-recovery.ts";
import { TextEngine } from "../text/text-engine.ts";
import { Tokenizer } from "../tokenizer/tokenizer.ts";
import { ENCODER_CACHE_BYTES, MultimodalProcessor } from "./multimodal-processor.ts";
import { encoderBytes, tokenBudgetOf } from "./token-budget.ts";
import {
  buildVisionEncoder,
  deferVisionEncoder,
  filesOf,
  findDeferredEncoder,
  openVisionEncoder,
} from "./vision-encoder.ts";

const ProcessorTemplate = z.object({ chat_template: z.string().optional() });

export async function loadVisionModel(context: LoadContext): Promise<LoadedModel> {
  const { options, hooks } = context;
  const { files } = context.model;
  const model = await readVisionSpec(files);
  const { language, deferredEncoder } = model;
  const shape = { ...language.shape, inputEmbedsWidth: language.width };

  if (options.compilesOnly && deferredEncoder) await findDeferredEncoder(model, context);
  const find = (context: LoadContext) =>
    findCompiledGraph(context, async () => {
      const checkpoint = await openCheckpoint(filesOf(files, language));
      const decoder = buildDecoder(shape, context.options, (net) => language.forward(net, checkpoint));
      return inSubfolders({ decoder, ...(!deferredEncoder && (await buildVisionEncoder(model, files, options))) });
    });
  const compiled = await find(context);
  const foundDraft = await findDraftModel(context);
  const quantization = readQuantizationConfig(await readOptionalJson(files, "config.json", z.looseObject({})));
  const visionBytes = (contextTokens: number) =>
    encoderBytes(model, tokenBudgetOf(options, contextTokens), options, hasFp8(quantization)) + ENCODER_CACHE_BYTES;
  const besideBytes = visionBytes(shape.contextTokens) + (foundDraft?.leastBytes ?? 0);
  const plan = planMemory(shape, compiled.sizeBytes, { ...options, oneJobAtATime: false }, besideBytes);
  const { maxSequenceTokens } = plan;
  const contextTokens = Math.min(shape.contextTokens, maxSequenceTokens);
  plan.footprint.overheadBytes += visionBytes(contextTokens);
  const processor = new InputProcessor(await readTextAssets(model, filesOf(files, language)), shape, maxSequenceTokens);
  const draft = await foundDraft?.pairWith({ shape, tokenizer: processor.tokenizer, plan });

  const { footprint } = draft ?? plan;
  await hooks.request({ kind: "memory", footprint });
  const check = (options: LoadOptions) => checkGpu(options, options.cacheFolder, language.shape);
  const open = (folder: string, options: LoadOptions) =>
    openDecoder(join(folder, "decoder"), shape, { ...options, ...plan, sharesCores: draft !== undefined });
  if (options.device !== "cpu") await check(options);
  await checkAttention(options);
  const { session, opened } = await compiled.open(async (folder) => ({
    session: await open(folder, options),
    opened: deferredEncoder ? undefined : openVisionEncoder(folder, model, options),
  }));
  const encoder = opened ? async () => opened : deferVisionEncoder(model, context);

  const recover = overflowRecovery(context, { footprint, graphBytes: compiled.sizeBytes, find, check, open });
  const engine = new TextEngine(session, processor, { ...options, recover, draftModel: await draft?.open() });
  const multimodal = new MultimodalProcessor({
    model,
    encoder,
    budget: tokenBudgetOf(options, contextTokens),
    processor,
    waitingBytes: () => waitingBytes(engine),
  });
  return { ...loadedModel(compiled, engine), readAttachments: (job, signal) => multimodal.process(job, signal) };
}

/** The processor's chat template wins over the tokenizer's, which may not know of images. */
async function readTextAssets(model: VisionSpec, files: ModelFiles): Promise<TextAssets> {
  const { templateFor, imageToken, imageMargin } = model;
  const tokenizer = await Tokenizer.load(files, [imageToken]);
  const own = await readTemplateFile(files);
  const processor = await readOptionalJson(files, "chat_template.json", ProcessorTemplate);
  const template = {
    ...own,
    source: processor.chat_template ?? own.source,
    name: templateFor?.((text) => tokenizer.idOf(text) !== undefined),
    imageToken,
    imageMargin,
  };
  const background = await BackgroundTokenizer.for(files, [imageToken]);
  return { tokenizer, background, template, defaults: await readGenerationConfig(files) };
}

/** The image embeddings that waiting sequences hold. */
function waitingBytes({ scheduler }: TextEngine): number {
  const ranges = scheduler.waiting.flatMap(({ placeholders }) => placeholders);
  const held = new Set(ranges.map(({ embeddings }) => embeddings));
  return [...held].reduce((total, { sizeBytes }) => total + sizeBytes, 0);
}
