import { quote } from "../../core/errors.ts";
import { metadataOf, unsupported } from "../../formats/model-files.ts";
import type { DecoderShape } from "../../graph/decoder/decoder.ts";
import { openDecoder } from "../../graph/device/open-decoder.ts";
import { activationsOf } from "../../models/describe/activations.ts";
import { describeModel } from "../../models/describe/describe.ts";
import { readTextSpec } from "../../models/text/text-spec.ts";
import { findCompiledGraph } from "../load/graph-cache.ts";
import { forThisProcessor, type LoadContext } from "../load/load-context.ts";
import { leastDraftBytes, type MemoryPlan, planDraftMemory } from "../load/memory-plan.ts";
import { Tokenizer } from "../tokenizer/tokenizer.ts";
import { decoderGraphOf } from "./decoder-graph.ts";
import { DraftModel } from "./draft-model.ts";

/** The model that a draft model drafts for. */
interface TargetModel {
  shape: DecoderShape;
  tokenizer: Tokenizer;
  plan: MemoryPlan;
}

/** Finds the draft model that was named for this one, if any. Its target's KV cache must leave it `leastBytes`. */
export async function findDraftModel(given: LoadContext) {
  const { draft: model } = given.model;
  if (!model) return undefined;
  const description = await describeModel(await metadataOf(model));
  const context = forThisProcessor({
    model,
    options: {
      ...given.options,
      prequantized: Boolean(description.quantization),
      activations: activationsOf(description, given.options),
    },
    hooks: { ...given.hooks, request: (request) => given.hooks.request({ ...request, isForDraft: true }) },
  });
  const { options } = context;
  const spec = await readTextSpec(model.files);
  if (spec.structure !== "decoder" || "onnx" in spec) throw new Error("The draft model is not a built-in decoder.");
  const { shape } = spec;

  const compiled = await findCompiledGraph(context, async () => (await decoderGraphOf(model.files, options)).graph);

  /** Checks that it can draft for `target`, and sums their memory. Only `open` loads its weights. */
  const pairWith = async (target: TargetModel) => {
    const mismatch = firstMismatch(await Tokenizer.load(model.files), target.tokenizer);
    if (mismatch !== undefined) {
      const problem = `their tokenizers differ, first on ${quote(mismatch)}`;
      throw unsupported(
        `${model.id} cannot draft for ${given.model.id}: ${problem}. Name a draft model of its family.`,
      );
    }
    const plan = planDraftMemory(shape, compiled.sizeBytes, target.plan, options);
    const limits = {
      vocabularySize: Math.min(shape.vocabularySize, target.shape.vocabularySize),
      contextTokens: Math.min(shape.contextTokens, plan.maxSequenceTokens),
    };
    const openSession = (folder: string) => openDecoder(folder, shape, { ...options, ...plan, sharesCores: true });
    return { footprint: plan.footprint, open: async () => new DraftModel(await compiled.open(openSession), limits) };
  };
  return { leastBytes: leastDraftBytes(shape, compiled.sizeBytes, options), pairWith };
}

/** A piece of the draft model's that has another id in the target. Added tokens may differ, as they do within families. */
function firstMismatch(draft: Tokenizer, target: Tokenizer): string | undefined {
  const added = new Set([...draft.added, ...target.added].map(({ id }) => id));
  for (const [piece, id] of draft.vocabulary) {
    if (!added.has(id) && target.vocabulary.get(piece) !== id) return piece;
  }
  return undefined;
}
