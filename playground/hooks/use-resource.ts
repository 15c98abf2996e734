// Reading from the server, keeping what was read current, and changing it.

import type { RefObject } from "preact";
import { useCallback, useEffect, useMemo, useRef, useState } from "preact/hooks";
import { type ApiClient, ApiError } from "../api/client.ts";

export interface Resource<Body> {
  /** The latest answer. It stays when a later read fails, unless the key was refused. */
  data?: Body;
  error?: Error;
  reload(): Promise<void>;
}

/** The answer to a GET. Without a path nothing is read. What another key or path got is never given. */
export function useResource<Body>(client: ApiClient, path: string | undefined): Resource<Body> {
  const source = useMemo(() => ({ reads: 0, shownRead: 0 }), [client, path]);
  const current = useRef(source);
  current.current = source;
  const [state, setState] = useState<{ source: object; text?: string; data?: Body; error?: Error }>();

  const reload = useCallback(async () => {
    if (path === undefined) return;
    const read = ++source.reads;
    const outcome = await readJson<Body>(client, path);
    if (current.current !== source || read < source.shownRead) return;
    source.shownRead = read;
    setState((earlier) => {
      const known = earlier?.source === source ? earlier : undefined;
      if (outcome instanceof Error) return { ...(!isRefusal(outcome) && known), source, error: outcome };
      // An answer that has not changed renders nothing again.
      return known?.text === outcome.text && !known.error ? known : { source, ...outcome };
    });
  }, [source]);
  useEffect(() => void reload(), [reload]);

  const { data, error } = state?.source === source ? state : { data: undefined, error: undefined };
  return { data, error, reload };
}

async function readJson<Body>(client: ApiClient, path: string): Promise<{ text: string; data: Body } | Error> {
  try {
    const text = await (await client.fetch(path)).text();
    return { text, data: JSON.parse(text) };
  } catch (error) {
    return error as Error;
  }
}

export function isRefusal(error: Error | undefined): boolean {
  return error instanceof ApiError && [401, 403].includes(error.status);
}

/** Reading takes at most this share of the time, so a large store in a bucket is listed less often. */
const BUSY_SHARE = 0.05;

/** Reads a resource again and again. It rests while the browser hides the page, and once the key is refused. */
export function usePolling({ reload, error }: Resource<unknown>, intervalMs: number | undefined): void {
  const isOn = intervalMs !== undefined && !isRefusal(error);
  useEffect(() => {
    if (!isOn) return;
    const stopped = new AbortController();
    const poll = async () => {
      const startedAt = performance.now();
      if (!document.hidden) await reload();
      const restMs = Math.min(10 * intervalMs, (performance.now() - startedAt) / BUSY_SHARE);
      if (!stopped.signal.aborted) timer = setTimeout(poll, Math.max(intervalMs, restMs));
    };
    let timer = setTimeout(poll, intervalMs);
    document.addEventListener("visibilitychange", () => document.hidden || reload(), { signal: stopped.signal });
    return () => {
      stopped.abort();
      clearTimeout(timer);
    };
  }, [reload, isOn, intervalMs]);
}

/** A hidden tab stays mounted, and should ask the server for nothing. */
export function useIsShown(element: RefObject<Element | null>): boolean {
  const [isShown, setShown] = useState(false);
  useEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setShown(contentRect.width > 0));
    observer.observe(element.current as Element);
    return () => observer.disconnect();
  }, []);
  return isShown;
}

/** One change at a time, with its error. `after` reads again what it may have changed. */
export function useAction(after?: () => Promise<unknown>) {
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  const isRunning = useRef(false);

  async function run(change: () => Promise<unknown>): Promise<void> {
    if (isRunning.current) return;
    isRunning.current = true;
    setBusy(true);
    setError(undefined);
    await change().catch(setError);
    await after?.();
    isRunning.current = false;
    setBusy(false);
  }
  return { run, isBusy, error };
}
