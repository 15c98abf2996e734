import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type ApiClient, ApiError, type OnStatus } from "../api/client.ts";
import { inPlainWords } from "../api/fields.ts";
import { useConnection, useDownloadWatch } from "./use-connection.ts";
import type { Settings } from "./use-settings.ts";

type Send = (client: ApiClient, signal: AbortSignal, onStatus: OnStatus) => Promise<void>;

export interface Running {
  controller: AbortController;
  startedAt: number;
  status: string;
}

export interface Failure {
  message: string;
  /** The name of the parameter at fault, if the tab has a field for it. */
  field?: string;
}

/** What the server says of a job that has no progress to report. */
const NO_PROGRESS = "working";

/** A tab's one request at a time: its status, its failure, and a way to stop it. */
export function useRequest({ fields, params, problems }: Settings) {
  const { client, refresh } = useConnection();
  const [running, setRunning] = useState<Running>();
  const [failure, setFailure] = useState<Failure>();
  const dismiss = () => setFailure(undefined);
  // A failure says nothing of another key, model or parameter.
  useLayoutEffect(dismiss, [client, params]);
  // Another key mounts the tabs anew, and nobody could stop this request then.
  const latest = useRef<AbortController>(undefined);
  useLayoutEffect(() => () => latest.current?.abort(), []);
  useDownloadWatch(running !== undefined);

  function fail(error: Error) {
    const param = error instanceof ApiError ? error.param : undefined;
    const field = fields.find(({ name }) => name === param?.match(/^\w+/)?.[0])?.name;
    setFailure({ message: param ? inPlainWords(error.message, param) : error.message, field });
  }

  /** Whether a request may start. If a parameter is wrong, that becomes the failure. */
  function check(): boolean {
    const [field] = Object.keys(problems);
    if (field) setFailure({ field, message: problems[field] });
    return !field && !running;
  }

  /** `activity` is the status while the server gives none, such as "reading the picture". */
  async function start(activity: string, send: Send): Promise<void> {
    if (!check()) return;
    const started = { controller: new AbortController(), startedAt: Date.now(), status: activity };
    const { signal } = started.controller;
    latest.current = started.controller;
    dismiss();
    setRunning(started);
    try {
      await send(client, signal, (text) => setRunning({ ...started, status: statusOf(text, activity) }));
    } catch (thrown) {
      if (!signal.aborted) fail(thrown as Error);
    }
    setRunning(undefined);
    // The request may have brought a model into the store.
    void refresh();
  }

  const stop = () => running?.controller.abort();
  function clear() {
    stop();
    dismiss();
  }
  return { running, failure, fail, dismiss, check, start, stop, clear };
}

export function statusOf(text: string, activity: string): string {
  return text === NO_PROGRESS ? activity : text;
}

export type RequestState = ReturnType<typeof useRequest>;
