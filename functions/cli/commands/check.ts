import { expandHome, loadSettings } from "../../../layers/config/environment.ts";
import { ModelResolver } from "../../../layers/config/model-resolver.ts";
import type { Flags } from "../../../layers/config/settings.ts";
import { PilotlightError } from "../../../layers/core/errors.ts";
import { describeName, parseHubName } from "../../../layers/core/model-name.ts";
import { modelChecker } from "../../shared/check.ts";
import { openMachine } from "../../shared/machine.ts";
import { openCatalog } from "../../shared/store.ts";
import { reportLines } from "../terminal/model-report.ts";
import { printableJson } from "../terminal/printable.ts";
import { localSite } from "./local-site.ts";
import { servedModels } from "./served-models.ts";

export async function checkCommand(typed: string, { json, ...flags }: Flags & { json?: boolean }): Promise<void> {
  const model = expandHome(typed);
  // As `run` does, it speaks of this machine. The allow-list binds clients, and the operator may be about to add to it.
  const given = { ...loadSettings(flags), upstream: undefined, allowedModels: undefined };
  const { settings, names, folders } = servedModels(given, [model]);
  const [{ catalog }, { machine }] = await Promise.all([
    openCatalog(settings, console.error),
    openMachine(settings, { checksGpu: false }),
  ]);
  for (const [id, path] of folders) catalog.addFolder(id, path);

  const check = modelChecker(catalog, localSite(machine, catalog, settings));
  const name = new ModelResolver(names).resolveName(model);
  const isHubModel = name === model && !folders.has(name);
  const report = await check(isHubModel ? describeName(parseHubName(name, settings.hubUrl)) : name);
  // A deployment cannot reach a folder of this machine's.
  if (folders.has(name)) report.pool = undefined;
  console.log(json ? printableJson(report) : reportLines(report, process.stdout.columns || Infinity).join("\n"));
  if (report.engines.length > 0) return;
  throw new PilotlightError("unsupported_model", `No engine can run ${report.id}. ${report.here.reason}`);
}
