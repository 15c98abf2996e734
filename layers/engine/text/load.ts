import { existsSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { publish } from "../../core/atomic.ts";
import type { Status } from "../../core/job.ts";
import type { LocalModel } from "../../core/model-source.ts";
import { progressReporter } from "../../core/progress.ts";
import type { Precision } from "../../core/settings.ts";
import { BUILDER_VERSION, type GraphBuilder } from "../../graph/builder.ts";
import { DecoderSession } from "../../graph/decoder-session.ts";
import { cacheBytesPerToken } from "../../graph/kv-cache.ts";
import { BLOCK_TOKENS } from "../../graph/paged-attention.ts";
import { openSession, type Session } from "../../graph/session.ts";
import { blueprintOf } from "./blueprint.ts";
import { Planner } from "./planner.ts";
import { TextEngine } from "./text-engine.ts";

const DEFAULT_CACHE_TOKENS = 16_384;

export interface LoadOptions {
  cacheFolder: string;
  precision: Precision;
  threads?: number;
  kvCacheTokens?: number;
  /** What all models together may use. By default the key/value cache takes at most a quarter. */
  memoryBytes: number;
}

export interface Footprint {
  weightsBytes: number;
  kvCacheBytes: number;
}

export interface LoadHooks {
  onStatus(status: Status): void;
  /** Called once the model is known to be sound, and before it takes any memory to speak of. */
  reserve(footprint: Footprint): Promise<void>;
}

export function fingerprintOf(model: LocalModel, precision: Precision): string {
  return `${model.revision}-${precision}-cpu-v${BUILDER_VERSION}`;
}

export async function loadTextEngine(model: LocalModel, options: LoadOptions, hooks: LoadHooks): Promise<TextEngine> {
  const { shape, graph } = await blueprintOf(model.files, options.precision);
  const tokenBytes = cacheBytesPerToken(shape);
  const cacheTokens = options.kvCacheTokens ?? Math.min(DEFAULT_CACHE_TOKENS, options.memoryBytes / 4 / tokenBytes);
  const blockCount = Math.ceil(cacheTokens / BLOCK_TOKENS);
  const planner = await Planner.load(model.files, shape, blockCount * BLOCK_TOKENS);

  await hooks.reserve({ weightsBytes: graph.sizeBytes, kvCacheBytes: blockCount * BLOCK_TOKENS * tokenBytes });
  const session = await openCompiled(model, graph, options, hooks.onStatus);
  return new TextEngine(new DecoderSession(session, shape, blockCount), planner);
}

async function openCompiled(
  model: LocalModel,
  graph: GraphBuilder,
  { cacheFolder, precision, threads }: LoadOptions,
  onStatus: LoadHooks["onStatus"],
): Promise<Session> {
  const folder = join(cacheFolder, "graphs", fingerprintOf(model, precision));
  const open = () => {
    onStatus({ type: "status", model: model.id, phase: "loading" });
    return openSession(folder, threads);
  };

  // A cached graph that will not open is damaged, and is compiled again.
  const cached = existsSync(folder) && (await open().catch(() => rm(folder, { recursive: true, force: true })));
  if (cached) return cached;

  await publish(join(cacheFolder, "drafts"), async (draft) => {
    await mkdir(draft);
    await graph.save(draft, progressReporter({ model: model.id, phase: "compiling" }, graph.sizeBytes, onStatus));
    return folder;
  });
  return open();
}
