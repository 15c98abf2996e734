// Which model a tab uses, and which it offers.

import { useEffect, useState } from "preact/hooks";
import { checkPath, type ModelEntry, type ModelReport, sizeOf } from "../api/models.ts";
import { useConnection } from "./use-connection.ts";
import { useStorage } from "./use-storage.ts";

export interface ModelChoice {
  id: string;
  /** The kinds of model that the tab can use. */
  kinds: string[];
  suggestions: string[];
}

/** The user's choice lasts until the server is started with another model. */
export function useChosenModel({ id, suggestions }: ModelChoice): [string, (model: string) => void] {
  const { defaults } = useConnection();
  const [chosen, setChosen] = useStorage(`${id}.model`);
  const [chosenOver, setChosenOver] = useStorage(`${id}.model.default`);
  const start = defaults?.[id];
  const stamp = defaults ? JSON.stringify([start]) : "";
  const isOutdated = start && chosenOver && chosenOver !== stamp;
  function setModel(model: string) {
    setChosen(model);
    setChosenOver(stamp);
  }
  return [(isOutdated ? undefined : chosen) ?? start ?? suggestions[0], setModel];
}

export interface Offer {
  name: string;
  detail: string;
}

/** Each check costs the server several requests to the Hub. */
const MAX_CHECKS = 10;

/** The server's default, its other models of the tab's kinds, and the suggestions that it can run, in this order. */
export function useOffers({ id, kinds, suggestions }: ModelChoice, isWanted: boolean): Offer[] {
  const { access, defaults, models = [] } = useConnection();
  const start = defaults?.[id];
  const listed = new Set(models.map((model) => model.id.toLowerCase()));
  const suggested = suggestions.filter((name) => name !== start && !listed.has(name.toLowerCase()));
  // An alias of a model that is not stored yet is listed without a kind.
  const aliases = models.filter(({ kind, commit }) => !kind && !commit).map((model) => model.id);
  const reports = useReports(isWanted && access?.checksModels ? [...suggested, ...aliases].slice(0, MAX_CHECKS) : []);
  if (!isWanted) return [];

  function isOfKind({ id, kind = reports.get(id)?.kind }: ModelEntry): boolean {
    // Nothing tells the kind of an upstream server's model, and most are for text.
    return kind ? kinds.includes(kind) : !access?.checksModels && kinds.includes("text");
  }
  const served = models.filter((model) => model.id.toLowerCase() !== start?.toLowerCase() && isOfKind(model));
  const fitting = suggested.flatMap((name) => {
    const report = reports.get(name);
    return report?.here.engine && !report.gated ? { name, detail: `Suggested · ${sizeOf(report.downloadBytes)}` } : [];
  });
  return [
    ...(start ? [{ name: start, detail: "The server's default" }] : []),
    ...served.map(({ id, size_bytes }) => ({
      name: id,
      detail: size_bytes === undefined ? "On this server" : `Stored · ${sizeOf(size_bytes)}`,
    })),
    ...fitting,
  ];
}

/** A model that cannot be checked has no report, and is tried again when the names next change. */
function useReports(names: string[]): Map<string, ModelReport> {
  const { client } = useConnection();
  const [reports, setReports] = useState(new Map<string, ModelReport>());
  useEffect(() => setReports(new Map()), [client]);
  useEffect(() => {
    for (const name of names.filter((name) => !reports.has(name))) {
      const add = (report: ModelReport) => setReports((known) => new Map(known).set(name, report));
      client.get<ModelReport>(checkPath(name)).then(add, () => {});
    }
  }, [client, names.join()]);
  return reports;
}
