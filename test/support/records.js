import { readFileSync } from "node:fs";

/** What PyTorch computed, as written by test/reference/record.py. */
export function readRecord(name) {
  return JSON.parse(readFileSync(new URL(`../reference/records/${name}.json`, import.meta.url), "utf8"));
}

export function largestDifference(actual, expected) {
  if (actual.length !== expected.length) throw new Error(`Got ${actual.length} values for ${expected.length}.`);
  return expected.reduce((largest, value, index) => Math.max(largest, Math.abs(actual[index] - value)), 0);
}
