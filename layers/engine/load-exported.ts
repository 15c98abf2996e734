import { copyExport } from "../graph/exported/copy-export.ts";
import { ExportedSession } from "../graph/exported/session.ts";
import { openExportedDecoder, openExportedEncoder } from "../graph/exported/transformers-js.ts";
import { readSentenceConfig, refuseDenseExport } from "../models/embedding/sentence-transformers.ts";
import type { Structure } from "../models/text/exported.ts";
import type { ExportedModel } from "../models/text/text-spec.ts";
import { loadEmbedder } from "./embedding/load.ts";
import { type CompiledGraph, findCompiledGraph } from "./load/graph-cache.ts";
import { atPrecision, type LoadContext, type LoadedModel } from "./load/load-context.ts";
import { planEncoderMemory, planExportedMemory } from "./load/memory-plan.ts";
import { refuseExport } from "./load/refuse-export.ts";
import { InputProcessor } from "./text/input-processor.ts";
import { loadedModel } from "./text/load.ts";
import { TextEngine } from "./text/text-engine.ts";

type ExportedSpec = ExportedModel & { structure: Structure };

/** An ONNX export's KV cache is not paged, so no prefix can be reused, and no draft token rolled back. */
class ExportedEngine extends TextEngine {
  override submit(...[{ job, requests }, emit, fail]: Parameters<TextEngine["submit"]>) {
    return super.submit({ job: { ...job, skipPrefixCache: true }, requests }, emit, fail);
  }
}

/** Runs the graphs that a repository ships, at the precision that they have. */
export async function loadExported(spec: ExportedSpec, given: LoadContext): Promise<LoadedModel> {
  const { onnx } = spec;
  const context = atPrecision(given, onnx.precision);
  const found = await findCompiledGraph(context, () => copyExport(given.model.files, onnx), { shipped: true });
  const compiled: CompiledGraph = {
    ...found,
    open: (openFolder) => found.open(openFolder).catch(refuseExport(context)),
  };
  const load = spec.structure === "encoder" ? loadEncoder : loadGenerator;
  return { ...(await load(spec, compiled, context)), onlyPrecision: onnx.precision };
}

/** This and `loadGenerator` run a warm-up pass: an error there refuses the model, but in a step ends the process. */
async function loadEncoder({ shape, onnx }: ExportedSpec, compiled: CompiledGraph, context: LoadContext) {
  const { model, options, hooks } = context;
  const openFolder = async (folder: string) => {
    const session = await openExportedEncoder(folder, onnx, options.threads);
    const [states] = await session([{ tokens: [0] }]);
    if (states.length !== shape.width) throw new Error(`its states are ${states.length} wide, and not ${shape.width}`);
    return session;
  };
  const open = async (contextTokens: number) => {
    const footprint = planEncoderMemory({ ...shape, contextTokens }, compiled.sizeBytes, options);
    await hooks.request({ kind: "memory", footprint });
    return { encoder: await compiled.open(openFolder) };
  };
  const config = await readSentenceConfig(model.files, shape);
  if (config.denseLayers.length > 0) refuseDenseExport();
  return loadEmbedder(shape, config, { fingerprint: compiled.fingerprint, open }, context);
}

async function loadGenerator({ shape, onnx }: ExportedSpec, compiled: CompiledGraph, context: LoadContext) {
  const { model, options, hooks } = context;
  const { footprint, ...limits } = planExportedMemory(shape, compiled.sizeBytes, options);
  const processor = await InputProcessor.load(model.files, shape, limits.maxSequenceTokens);

  await hooks.request({ kind: "memory", footprint });
  const session = await compiled.open(async (folder) => {
    const advance = await openExportedDecoder(folder, onnx, options.threads);
    const source = shape.startToken === undefined ? undefined : [0];
    await advance(await advance({ length: 0 }, [0], source), [0, 0], source);
    return new ExportedSession(advance, limits);
  });
  return loadedModel(compiled, new ExportedEngine(session, processor, { speculates: false }));
}
