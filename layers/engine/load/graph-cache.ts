import { mkdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { PilotlightError } from "../../core/errors.ts";
import type { GraphFolder, LocalModel } from "../../core/model-source.ts";
import { progressReporter } from "../../core/progress.ts";
import {
  checksumsMatch,
  type GraphManifest,
  graphsFolder,
  isIntact,
  readGraphManifest,
  removeGraph,
  removeUnlisted,
  scratchFolderOf,
  sizesMatch,
  writeGraphManifest,
} from "../../formats/cached-graph.ts";
import { DownloadingFiles } from "../../formats/downloading-files.ts";
import type { Compilable } from "../../graph/compilable.ts";
import { BUILDER_VERSION, WEIGHTS_FILE } from "../../graph/ops/builder.ts";
import { publish } from "../../system/atomic.ts";
import { explainCacheFault } from "../../system/cache-faults.ts";
import { stampsOf } from "../../system/file-stamp.ts";
import type { LoadContext } from "./load-context.ts";

/** A model's graph in the cache, which may still have to be compiled. */
export interface CompiledGraph {
  fingerprint: string;
  sizeBytes: number;
  /** Compiles the graph if need be, and gives `openFolder`'s session, but only if the files pass their checksums. */
  open<T>(openFolder: (folder: string) => T | Promise<T>): Promise<T>;
}

/** Ends a load that `compilesOnly`, at the model's main graph. */
export class Compiled extends Error {}

/**
 * Finds a model's compiled graph in the cache, else in the store, or else compiles it: only `build` reads the checkpoint.
 * A graph that is `shipped` in the model's repository is in the store already, and is not looked for or uploaded.
 * A model's `part` is a graph that is compiled apart from the rest.
 */
export async function findCompiledGraph(
  context: LoadContext,
  build: () => Promise<Compilable>,
  { shipped = false, part = "" } = {},
): Promise<CompiledGraph> {
  const { model, options, hooks } = context;
  const { cacheFolder, precision, device, native, vnni, activations } = options;
  const variant = [device, native && "native", vnni && "vnni", activations, part].filter(Boolean).join("_");
  const fingerprint = `${model.revision}-${precision}-${variant}-v${BUILDER_VERSION}`;
  const folder = join(graphsFolder(cacheFolder), fingerprint);
  const graph = { fingerprint, folder, scratchFolder: scratchFolderOf(cacheFolder) };

  const cached = await readGraphManifest(folder);
  if (!cached) await removeGraph(folder);
  if (model.download) {
    const { scratchFolder } = model.download;
    if (!cached && !shipped) await compile(context, { ...graph, scratchFolder }, build);
    throw new Compiled();
  }
  if (!cached && !shipped) await hooks.request({ kind: "graph", graph });
  const manifest = cached ?? (await readGraphManifest(folder));
  const earlyCheck = manifest && startCheck(folder, manifest);
  const { sizeBytes } = manifest ?? (await buildUnverified(context, build));
  if (options.compilesOnly) {
    if (!manifest && !shipped) await compile(context, graph, build);
    if (!shipped) await hooks.request({ kind: "compiled", graph });
    if (!part) throw new Compiled();
  }

  async function startOver(): Promise<never> {
    await removeGraph(folder);
    await hooks.request({ kind: "restart", graph, fetched: !cached && manifest !== undefined });
    throw new Error("The host did not start the load over.");
  }

  return {
    fingerprint,
    sizeBytes,
    async open(openFolder) {
      if (!manifest) await compile(context, graph, build);
      hooks.onStatus({ type: "status", model: model.id, phase: "loading" });
      const check = earlyCheck ?? startCheck(folder, (await readGraphManifest(folder)) ?? (await startOver()));
      if (!(await check.safeToOpen)) return startOver();

      const open = async () => {
        await removeUnlisted(folder, check.manifest);
        return openFolder(folder);
      };
      // An intact graph stays, whatever kept it from opening. A prune may have removed it since its check began.
      const session = await open().catch(async (error: unknown) =>
        (await isIntact(folder)) ? explainCacheFault(error) : startOver(),
      );
      if (!(await check.weightsAreIntact)) return startOver();
      await hooks.request({ kind: "opened", graph, paths: check.manifest.files.map(({ path }) => path), shipped });
      return session;
    },
  };
}

/**
 * A damaged graph can crash or hang the runtime, so it is checked before it is opened. Damaged weights cannot, and
 * they are nearly all of the bytes, so they are checked while the session opens.
 */
function startCheck(folder: string, manifest: GraphManifest) {
  const weights = manifest.files.filter(({ path }) => basename(path) === WEIGHTS_FILE);
  const others = manifest.files.filter((file) => !weights.includes(file));
  const weightsAreIntact = checksumsMatch(folder, weights);
  const verdicts = Promise.all([sizesMatch(folder, weights), checksumsMatch(folder, others)]);
  const safeToOpen = verdicts.then((passed) => passed.every(Boolean));
  // These are awaited later, or never if the load fails first.
  void Promise.allSettled([safeToOpen, weightsAreIntact]);
  return { manifest, safeToOpen, weightsAreIntact };
}

/** Builds without hashing the checkpoint first, so that a model that is too large is refused without that wait. */
async function buildUnverified({ hooks }: LoadContext, build: () => Promise<Compilable>): Promise<Compilable> {
  await hooks.request({ kind: "checkpoint" });
  return build().catch(async () => {
    // The fault may be damage that can be repaired. Any other is thrown again.
    await hooks.request({ kind: "verified checkpoint" });
    return build();
  });
}

/** No graph is published before its checkpoint has been verified, though one that is downloading is read sooner. */
async function compile({ model, hooks }: LoadContext, graph: GraphFolder, build: () => Promise<Compilable>) {
  const { id, files } = model;
  const verify = () => hooks.request({ kind: "verified checkpoint" });
  async function save(folder: string): Promise<void> {
    const compilable = await build();
    const { sizeBytes } = compilable;
    await compilable.save(folder, progressReporter({ model: id, phase: "compiling" }, sizeBytes, hooks.onStatus));
    await checkUnchanged(model);
    await writeGraphManifest(folder, sizeBytes);
  }

  if (!(files instanceof DownloadingFiles)) await verify();
  await publish(graph.scratchFolder, async (scratch) => {
    await mkdir(scratch);
    await (files instanceof DownloadingFiles ? files.readVerified(verify(), () => save(scratch)) : save(scratch));
    return graph.folder;
  });
}

/** Weights that were saved into a folder meanwhile would otherwise be cached under the revision of the old ones. */
async function checkUnchanged({ id, folder }: LocalModel): Promise<void> {
  if (!folder || String(await stampsOf(folder.files)) === String(folder.stamps)) return;
  throw new PilotlightError("model_loading", `The files of ${id} changed while it was loading. Try again.`);
}
