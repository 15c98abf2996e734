import { expect, test } from "vitest";
import { fromFloat16, toBfloat16, toFloat16 } from "../../layers/graph/weights/float16.ts";
import { range } from "../support/data/random.js";

const halvesOf = (values) => [...toFloat16(Float32Array.from(values))];

// IEEE 754's binary16.
test.each([
  [1, 0x3c00],
  [-2, 0xc000],
  [-0, 0x8000],
  [65_504, 0x7bff],
  [65_519.99, 0x7bff],
  [65_520, 0x7c00],
  [-Infinity, 0xfc00],
  [NaN, 0x7e00],
  [2 ** -14, 0x0400],
  [2 ** -24, 0x0001],
  [1e-30, 0],
])("%d has the fp16 bits %i", (value, bits) => {
  expect(halvesOf([value])).toEqual([bits]);
});

test("every value between two fp16 numbers goes to the nearer, and a tie to the even one", () => {
  const lower = range(0x7bff);
  const values = fromFloat16(Uint16Array.from(range(0x7c00)));
  const between = (share) => halvesOf(lower.map((bits) => values[bits] + share * (values[bits + 1] - values[bits])));
  expect(between(0)).toEqual(lower);
  expect(between(0.499)).toEqual(lower);
  expect(between(0.5)).toEqual(lower.map((bits) => bits + (bits % 2)));
  expect(between(0.501)).toEqual(lower.map((bits) => bits + 1));
});

// bf16 is the upper half of IEEE 754's binary32.
test.each([
  [-2, 0xc000],
  [1 + 2 ** -8, 0x3f80],
  [1 + 2 ** -8 + 2 ** -20, 0x3f81],
  [-1 - 3 * 2 ** -8, 0xbf82],
  [2 ** 100, 0x7180],
  [3.4e38, 0x7f80],
  [NaN, 0x7fc0],
])("%d has the bf16 bits %i", (value, bits) => {
  expect([...toBfloat16(Float32Array.of(value))]).toEqual([bits]);
});
