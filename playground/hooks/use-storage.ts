// State that survives a reload.

import { createContext } from "preact";
import { useCallback, useContext, useLayoutEffect, useMemo, useReducer, useState } from "preact/hooks";
import { Collection, type Stored } from "../storage/collection.ts";
import { unsavedWork } from "../storage/unsaved-work.ts";

type Area = "sessionStorage" | "localStorage";

/** Each of the browser's tabs keeps its own value, and a new tab begins with the latest. */
const BOTH_AREAS: Area[] = ["sessionStorage", "localStorage"];

/** For what is secret or large, or soon of no use. */
export const THIS_TAB_ONLY: Area[] = ["sessionStorage"];

/** Whose work is stored: the server's id for the API key, or blank for no key. What uses it is mounted anew for another. */
export const StorageId = createContext("");

const prefixOf = (storageId: string) => (storageId ? `pilotlight@${storageId}.` : "pilotlight.");

const useStoredName = (name: string) => prefixOf(useContext(StorageId)) + name;

/** A string, which is undefined until it has been set. */
export function useStorage(name: string, areas = BOTH_AREAS): [string | undefined, (value: string) => void] {
  const key = useStoredName(name);
  const [value, setValue] = useState(() => read(key, areas));
  const store = useCallback(
    (next: string) => {
      write(key, next, areas);
      setValue(next);
    },
    [key],
  );
  return [value, store];
}

/** A small JSON value. Its setter takes a function of the latest value, so it may be called after an `await`. */
export function useStoredJson<T>(name: string, initial: T, areas = BOTH_AREAS): [T, (change: (value: T) => T) => void] {
  const key = useStoredName(name);
  const stored = useMemo((): T => JSON.parse(read(key, areas) ?? "null") ?? initial, [key]);
  return useReducer((value: T, change: (value: T) => T) => {
    const next = change(value);
    write(key, JSON.stringify(next), areas);
    return next;
  }, stored);
}

/** A tab's turns or results. */
export function useCollection<Item extends Stored>(name: string): Collection<Item> {
  const storedName = useStoredName(name);
  const [collection] = useState(() => new Collection<Item>(storedName));
  useLayoutEffect(() => () => collection.detach(), []);
  useChanges(collection);
  return collection;
}

/** Renders again at each `change` event. */
export function useChanges(source: EventTarget): void {
  const [, setCount] = useState(0);
  useLayoutEffect(() => {
    const render = () => setCount((count) => count + 1);
    source.addEventListener("change", render);
    return () => source.removeEventListener("change", render);
  }, [source]);
}

/** While `isAtRisk`, the browser asks before it leaves the page. */
export function useLeaveWarning(isAtRisk: boolean): void {
  useLayoutEffect(() => {
    const warn = (event: Event) => event.preventDefault();
    if (isAtRisk) addEventListener("beforeunload", warn);
    return () => removeEventListener("beforeunload", warn);
  }, [isAtRisk]);
}

const BLANK = ["", '""', "[]"];

/** Moves what this tab typed while it had no key to the key that it has now, wherever that key has nothing. */
export function claimDrafts(storageId: string): void {
  const unowned = prefixOf("");
  attempt(() => {
    for (const [from, value] of Object.entries<string>(sessionStorage)) {
      if (!from.startsWith(unowned) || from.startsWith(`${unowned}key`)) continue;
      const to = from.replace(unowned, prefixOf(storageId));
      if (!BLANK.includes(read(to, BOTH_AREAS) ?? "")) continue;
      write(to, value, THIS_TAB_ONLY);
      for (const area of BOTH_AREAS) window[area].removeItem(from);
    }
  });
}

function read(key: string, areas: Area[]): string | undefined {
  let value: string | null = null;
  for (const area of areas) attempt(() => (value ??= window[area].getItem(key)));
  return value ?? undefined;
}

function write(key: string, value: string, areas: Area[]): void {
  const [isSaved] = areas.map((area) => attempt(() => window[area].setItem(key, value)));
  if (isSaved) unsavedWork.delete(key);
  else unsavedWork.add(key, () => write(key, value, areas));
}

/** Storage throws when it is full, or when the user has blocked it. The page then works from memory. */
function attempt(access: () => unknown): boolean {
  try {
    access();
    return true;
  } catch {
    return false;
  }
}
