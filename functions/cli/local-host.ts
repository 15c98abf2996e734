import { totalmem } from "node:os";
import { join, resolve } from "node:path";
import envPaths from "env-paths";
import { type Logger, pino } from "pino";
import type { Status } from "../../layers/core/job.ts";
import type { Settings } from "../../layers/core/settings.ts";
import { ModelHost } from "../../layers/engine/host/model-host.ts";
import { Catalog } from "../../layers/store/catalog.ts";
import { FolderStore } from "../../layers/store/folder-store.ts";
import { Hub } from "../../layers/store/hub.ts";
import { expandHome } from "./environment.ts";

/** The rest is for the system and the user's other programs. */
const MEMORY_SHARE = 0.8;

export function createLog(level: Settings["logLevel"]): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, base: null, formatters, timestamp: pino.stdTimeFunctions.isoTime }, process.stderr);
}

/** Joins the store and the engine. `models` are the operator's own, and the first is the default. */
export function createLocalHost(
  settings: Settings,
  models: string[],
  log: Logger,
  onStatus: (status: Status) => void,
): ModelHost {
  const folders = envPaths("pilotlight", { suffix: "" });
  const store = new FolderStore(resolve(expandHome(settings.store ?? join(folders.data, "store"))));
  const catalog = new Catalog(store, new Hub({ url: settings.hubUrl, token: settings.hubToken }));
  for (const [name, model] of settings.aliases) catalog.alias(name, expandHome(model));
  for (const model of models) catalog.admit(model);

  const machineBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  return new ModelHost({
    source: catalog,
    defaultModel: models[0],
    cacheFolder: resolve(expandHome(settings.cache ?? folders.cache)),
    precision: settings.precision,
    threads: settings.threads,
    kvCacheTokens: settings.kvCacheTokens,
    memoryBytes: settings.memoryMegabytes ? settings.memoryMegabytes * 1e6 : machineBytes * MEMORY_SHARE,
    idleSeconds: settings.idleSeconds,
    maxQueue: settings.maxQueue,
    log,
    onStatus,
  });
}
