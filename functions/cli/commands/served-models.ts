// Gathers the ways in which an operator names models on this machine: flags, variables, aliases and folders.

import { basename, dirname, resolve } from "node:path";
import { expandHome } from "../../../layers/config/environment.ts";
import { type ModelNames, ModelResolver, TASKS, vilaModel } from "../../../layers/config/model-resolver.ts";
import type { Settings } from "../../../layers/config/settings.ts";
import { PilotlightError } from "../../../layers/core/errors.ts";
import { describeName, type HubName, isSameName, parseHubName } from "../../../layers/core/model-name.ts";
import { isFolderName } from "../../../layers/store/catalog/model-folder.ts";

type Pair = [model: string, draft: string];

interface ServedModels {
  /** Its `draftModels` are resolved, each to a name on the Hub or a folder's id. */
  settings: Settings;
  names: Required<Pick<ModelNames, "served">> & ModelNames;
  /** The path of each folder, by its id. */
  folders: Map<string, string>;
}

/** `modelFlags` are the values of `--model`. */
export function servedModels(given: Settings, modelFlags: string[]): ServedModels {
  const { settings, served } = withModelPath(given, modelFlags);
  const defaults = defaultsOf(settings);
  const folders = new Map<string, string>();
  if (settings.upstream) return { settings, names: { aliases: settings.aliases, defaults, served }, folders };

  const aliases = settings.aliases.map(([name, target]): [string, string] => {
    const model = expandHome(target);
    if (isFolderName(model)) {
      folders.set(name, model);
      return [name, name];
    }
    // With its revision spelled out, a Hub name is never taken for a folder's id.
    const hubName = parseHubName(model, settings.hubUrl);
    return [name, `${withoutRevision(hubName)}@${hubName.revision}`];
  });

  const drafts = draftsOf(settings, served);
  const paths: [string, string][] = [];
  const isTaken = (name: string) => [...aliases, ...paths].some(([taken]) => isSameName(taken, name));
  for (const path of [...served, ...Object.values(defaults), ...drafts.map(([, draft]) => draft)]) {
    if (isTaken(path) || !isFolderName(path)) continue;
    const lastPart = basename(resolve(path));
    const id = isTaken(lastPart) ? path : lastPart;
    folders.set(id, path);
    aliases.push([id, id]);
    paths.push([path, id]);
  }
  const names = { aliases, paths, defaults, served, setIn: "environment" as const };
  const resolver = new ModelResolver(names);
  // A folder may be served under several ids.
  const idsOf = (name: string): string[] => {
    if (resolver.isAlias(name) && !paths.some(([path]) => path === name)) return [resolver.targetOf(name)];
    if (!isFolderName(name)) return [describeName(parseHubName(name, settings.hubUrl))];
    return [...folders].flatMap(([id, path]) => (resolve(path) === resolve(name) ? id : []));
  };
  const draftModels = drafts.flatMap(([model, draft]) => idsOf(model).map((id): Pair => [id, idsOf(draft)[0]]));
  return { settings: { ...settings, draftModels }, names, folders };
}

/** Each model with its draft model, as they were typed. The flag's comes first, and so wins. */
function draftsOf({ draftModel, draftModels }: Settings, [first]: string[]): Pair[] {
  if (draftModel !== undefined && first === undefined) {
    const message = "--draft-model drafts for the first --model. Name one, or set PILOTLIGHT_DRAFT_MODELS=model=draft.";
    throw new PilotlightError("invalid_request", message);
  }
  const pairs = draftModel === undefined ? draftModels : [[first, draftModel], ...draftModels];
  return pairs.map(([model, draft]) => [expandHome(model), expandHome(draft)]);
}

function defaultsOf(settings: Settings): Record<string, string> {
  const entries = TASKS.flatMap((task) => {
    const model = task === "text" ? undefined : settings[`${task}Model`];
    return model ? [[task, expandHome(model)]] : [];
  });
  return Object.fromEntries(entries);
}

/** VILA's server loads one model, which its clients ask for by the end of its path. */
function withModelPath(settings: Settings, served: string[]): { settings: Settings; served: string[] } {
  if (settings.modelPath === undefined) return { settings, served };
  const { model, precision = settings.precision } = vilaModel(expandHome(settings.modelPath), isFolderName);
  const name = shortNameOf(isFolderName(model) ? resolve(model) : model.split("@")[0]);
  return {
    settings: { ...settings, precision, aliases: [[name, model], ...settings.aliases] },
    served: [...served, name],
  };
}

function withoutRevision(name: HubName): string {
  return describeName({ ...name, revision: "main" });
}

function shortNameOf(path: string): string {
  const last = basename(path);
  return last.startsWith("checkpoint-") ? `${basename(dirname(path))}_${last}` : last;
}
