import { join } from "node:path";
import type { Logger } from "pino";
import { PilotlightError } from "../../core/errors.ts";
import type { GraphFolder, LocalModel, ModelSource, OpenedModel, StoredModel } from "../../core/model-source.ts";
import { type Footprint, totalBytesOf } from "../../engine/load/footprint.ts";
import type { HostRequest, LoadOptions } from "../../engine/load/load-context.ts";
import { STYLE_FILE } from "../../formats/onnx-export.ts";
import type { EngineProcess, ProcessHooks } from "../engine-process.ts";
import { ModelProcess, type SpareProcess } from "./model-process.ts";

type Model = Omit<OpenedModel, "metadata">;

/** Starts the built-in engine's process for a model, and grants what it asks for as it loads. */
export function startBuiltin(
  model: Model,
  options: LoadOptions,
  hooks: ProcessHooks,
  spare?: SpareProcess,
): EngineProcess {
  const { revision, files, stored, draft } = model;
  const { onStatus, log, closing } = hooks;

  async function verify(): Promise<void> {
    await stored?.verifyFiles(files, onStatus);
    await draft?.stored?.verifyFiles(draft.files, onStatus);
    // A voice's style file is read for each job, so it is watched too.
    hooks.watch([...files].flatMap(([name, path]) => (STYLE_FILE.test(name) ? path : [])));
  }

  async function grant(request: HostRequest & { isForDraft?: boolean }): Promise<void> {
    const { id, stored } = request.isForDraft && draft ? draft : model;
    switch (request.kind) {
      case "memory":
        return reserve(request.footprint);
      case "resize":
        return hooks.reserve(request.footprint.device, totalBytesOf(request.footprint));
      case "warning":
        return log.warn(request.message);
      case "graph":
        return stored?.graphs?.fetch(id, request.graph, onStatus);
      case "checkpoint":
        return stored?.fetchCheckpoint(onStatus);
      case "verified checkpoint":
        return stored?.verifyCheckpoint(onStatus);
      case "restart":
        log.warn({ fingerprint: request.graph.fingerprint }, "removed damaged graph");
        if (request.fetched) stored?.graphs?.reject(request.graph);
        hooks.restart();
        throw new PilotlightError("store_damaged", `The graph of ${id} keeps getting damaged. Check the cache's disk.`);
      case "compiled":
        return upload(request.graph, stored);
      case "opened": {
        hooks.watch(request.paths.map((path) => join(request.graph.folder, path)));
        const uploading = request.shipped ? undefined : upload(request.graph, stored);
        if (options.awaitsUpload) await uploading;
      }
    }
  }

  async function reserve(footprint: Footprint): Promise<void> {
    await hooks.reserve(footprint.device, totalBytesOf(footprint));
    if (footprint.device !== options.device) log.warn(`this kind of model runs on the CPU, not on ${options.device}`);
    log.info({ revision, modelPid: process.pid, engine: "builtin", draft: draft?.id, ...footprint }, "loading model");
  }

  /** The model is served whether or not the upload works: a store may well be read-only. */
  async function upload(graph: GraphFolder, stored: StoredModel | undefined): Promise<void> {
    const { fingerprint } = graph;
    try {
      if (await stored?.graphs?.upload(graph, closing)) log.info({ fingerprint }, "stored compiled graph");
    } catch (error) {
      const { detail } = PilotlightError.from(error);
      if (!closing.aborted) log.warn({ fingerprint, detail }, "could not store compiled graph");
    }
  }

  const process = new ModelProcess(localOf(model), options, { onStatus, request: grant }, verify(), spare?.take());
  return process;
}

/** What can be sent to another process. */
function localOf({ id, revision, files, folder, download, draft }: LocalModel): LocalModel {
  return { id, revision, files, folder, download, draft: draft && localOf(draft) };
}

/** Starts a process that is ready once it has compiled the model's graphs, and runs no job. */
export function startCompiler(
  model: Model,
  options: LoadOptions,
  log: Logger,
  onStatus: ProcessHooks["onStatus"] = () => {},
): EngineProcess {
  const hooks = { onStatus, log, async reserve() {}, watch() {}, restart() {}, closing: new AbortController().signal };
  return startBuiltin(model, { ...options, compilesOnly: true }, hooks);
}

/** Compiles a model's graphs for the machine that `options` describe, and stores them for it. */
export async function compileAhead(
  source: ModelSource,
  name: string,
  options: LoadOptions,
  log: Logger,
): Promise<void> {
  const model = await source.open(name, { async vet() {}, onStatus() {} });
  const compiler = startCompiler(model, options, log.child({ model: name }));
  await compiler.ready.finally(() => compiler.stop());
}
