import { expect, test } from "vitest";
import { parseDuration } from "../../functions/cli/terminal/duration.ts";

test("a length may have a fraction and several units, and must come to a second", () => {
  expect(["45s", "1.5h", "1h30m", "90d"].map(parseDuration)).toEqual([45, 5400, 5400, 7_776_000]);
  expect(["", "2", "0s", "-1h", "1w", "1h 30m", `${"9".repeat(400)}d`].filter(parseDuration)).toEqual([]);
});
