// The line under a model's name: what `GET /check` knows of it, and its download.

import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/client.ts";
import {
  cancelDownload,
  checkPath,
  downloadCall,
  engineName,
  type ModelReport,
  progressOf,
  sizeOf,
} from "../api/models.ts";
import { useConnection } from "../hooks/use-connection.ts";
import type { RequestState } from "../hooks/use-request.ts";
import { useAction, useIsShown, useResource } from "../hooks/use-resource.ts";
import { Dialog } from "./dialog.tsx";
import { isRepeatedClick } from "./icon-button.tsx";
import { DescriptionList } from "./stats.tsx";

interface SummaryProps {
  model: string;
  kinds: string[];
  isTyping: boolean;
  /** The tab's request, which Cancel stops if it waits for the download. */
  request: RequestState;
}

const TYPING_PAUSE_MS = 500;

export function ModelSummary({ model, isTyping, ...rest }: SummaryProps) {
  const element = useRef<HTMLDivElement>(null);
  const { access } = useConnection();
  const isShown = useIsShown(element);
  // A check asks the Hub, so it waits for a pause, and for more than a search of the list.
  const [paused, setPaused] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(setPaused, TYPING_PAUSE_MS, model);
    return () => clearTimeout(timer);
  }, [model]);
  const isWhole = !isTyping || (paused === model && /\/./.test(model));
  return (
    <div ref={element} class="model-summary">
      {access?.checksModels && isShown && isWhole && model && <CheckedModel key={model} model={model} {...rest} />}
    </div>
  );
}

function CheckedModel({ model, kinds, request }: Omit<SummaryProps, "isTyping">) {
  const { client, models, access, downloads, refresh } = useConnection();
  const { data: report, error, reload } = useResource<ModelReport>(client, checkPath(model));
  useEffect(() => void (report && reload()), [models]);
  const [showsDetails, showDetails] = useState(false);
  const action = useAction(() => refresh().then(reload));
  if (!report && !error) return <span class="hint">Checking…</span>;

  // On AWS a download has the name that it was asked by.
  const names = [model, report?.id].map((name) => name?.toLowerCase());
  const found = downloads.data?.data.find((download) => names.includes(download.model.toLowerCase()));
  const download = found?.error ? undefined : found;
  const problem = action.error?.message ?? (report?.stored ? undefined : found?.error);
  const verdict = report ? verdictOn(report, kinds) : { text: unchecked(error), reason: error?.message };
  const mayStart = access?.managesModels && report && !report.stored && !verdict.reason;

  function startOrCancel(event: MouseEvent) {
    if (isRepeatedClick(event)) return;
    const start = () => client.post(downloadCall(model));
    const isWaiting = request.running && download && download.waiting > 0;
    if (isWaiting) request.stop();
    void action.run(download ? () => cancelDownload(client, download, isWaiting ? 1 : 0) : start);
  }
  const facts = report ? [verdict.text, report.kind, sizeOf(report.downloadBytes), engineOf(report)] : [verdict.text];
  const line = download ? `Downloading · ${progressOf(download)}` : facts.filter(Boolean).join(" · ");
  const tone = problem || verdict.reason ? "bad" : download ? "busy" : "good";
  return (
    <>
      <button type="button" class="facts" aria-haspopup="dialog" onClick={() => showDetails(true)}>
        <span class={`dot ${tone}`} />
        <span aria-live={download && !problem ? "off" : "polite"}>{problem ?? line}</span>
      </button>
      {(download || mayStart) && (
        <button type="button" class="link" aria-disabled={action.isBusy} onClick={startOrCancel}>
          {download ? "Cancel" : action.isBusy ? "One moment…" : "Download"}
        </button>
      )}
      {download && <progress value={download.doneBytes} max={download.totalBytes || 1} aria-label="Download" />}
      {showsDetails && (
        <Dialog title={report?.id ?? model} onClose={() => showDetails(false)}>
          <p class="hint">{problem ?? verdict.reason ?? report?.note ?? adviceOn(report)}</p>
          {report && <Details {...report} />}
        </Dialog>
      )}
    </>
  );
}

/** It has a `reason` if the tab cannot use the model. */
function verdictOn(report: ModelReport, kinds: string[]): { text: string; reason?: string } {
  const { kind, otherTask, here, gated, stored } = report;
  if (!otherTask && !kinds.includes(kind)) {
    return { text: "For another tab", reason: `Its kind is ${kind}, and this tab takes ${kinds.join(" or ")}.` };
  }
  if (!here.engine) return { text: "Cannot run here", reason: here.reason ?? "No engine here can run it." };
  if (gated) return { text: "Gated", reason: gated };
  return { text: stored ? "Stored" : "Fits" };
}

function unchecked(error: Error | undefined): string {
  const status = error instanceof ApiError ? error.status : 0;
  return { 400: "Not a model's name", 403: "Not allowed", 404: "Not found" }[status] ?? "Could not be checked";
}

function engineOf({ here: { engine } }: ModelReport): string | undefined {
  return engine && engineName(engine);
}

function adviceOn(report: ModelReport | undefined): string {
  return report?.stored
    ? "It fits this server, which has its files."
    : "It fits this server. Its first request downloads it.";
}

function Details(report: ModelReport) {
  const { kind, otherTask, architecture, quantization, quantizations, downloadBytes, stored, here } = report;
  const contextTokens = here.contextTokens ?? report.contextTokens;
  const values = {
    Kind: otherTask ?? kind,
    Architecture: architecture,
    Quantization: quantization,
    "All quantizations": quantizations?.join(", "),
    [stored ? "Size" : "Download"]: sizeOf(downloadBytes),
    Engine: engineOf(report),
    Memory: here.memoryBytes && `About ${sizeOf(here.memoryBytes)}`,
    Context: contextTokens && `${contextTokens.toLocaleString()} tokens`,
  };
  return <DescriptionList class="details" values={values} />;
}
