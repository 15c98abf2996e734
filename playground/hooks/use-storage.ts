import { useCallback, useState } from "preact/hooks";

type Area = "sessionStorage" | "localStorage";

/**
 * A string that survives a reload. It is undefined until it has been set.
 * Each of the browser's tabs keeps its own, and a new tab begins with the latest, unless `areas` leaves out localStorage.
 */
export function useStorage(
  name: string,
  areas: Area[] = ["sessionStorage", "localStorage"],
): [string | undefined, (value: string) => void] {
  const key = `pilotlight.${name}`;
  const [value, setValue] = useState(() =>
    areas.map((area) => unlessRefused(() => window[area].getItem(key))).find((stored) => typeof stored === "string"),
  );
  const store = useCallback(
    (next: string) => {
      for (const area of areas) unlessRefused(() => window[area].setItem(key, next));
      setValue(next);
    },
    [key],
  );
  return [value, store];
}

/** Storage throws when it is full, or when the user has blocked it. The page then works from memory. */
function unlessRefused<T>(access: () => T): T | undefined {
  try {
    return access();
  } catch {
    return undefined;
  }
}
