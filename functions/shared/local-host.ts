import type { Logger } from "pino";
import { type HostOptions, ModelHost } from "../../layers/backends/host/model-host.ts";
import type { Settings } from "../../layers/config/settings.ts";
import type { Status } from "../../layers/core/job.ts";
import { openMachine } from "./machine.ts";
import { cacheFolderOf, openCatalog } from "./store.ts";

/** Creates this machine's model host over the store. `folders` has the path of each of the operator's folders, by id. */
export async function createLocalHost(
  settings: Settings,
  folders: Map<string, string>,
  log: Logger,
  onStatus: (status: Status) => void,
  hostOptions: Partial<HostOptions> = {},
) {
  const { catalog, repositories, puller } = await openCatalog(settings, (message) => log.warn(message));
  for (const [id, path] of folders) catalog.addFolder(id, path);

  const { machine, choice, target } = await openMachine(settings);
  const { device, reason, card } = choice;
  const engines = await machine.engines();
  log.info({ device, card: card?.name, memoryBytes: target.memoryBytes, engines, reason }, "chose device");

  const host = new ModelHost({
    ...target,
    machine,
    source: catalog,
    cacheFolder: cacheFolderOf(settings),
    threads: settings.threads,
    speculates: settings.speculation === "on",
    idleSeconds: settings.idleSeconds,
    maxQueue: settings.maxQueue,
    log,
    onStatus,
    ...hostOptions,
  });
  return { host, machine, catalog, repositories, puller, choice, target };
}
