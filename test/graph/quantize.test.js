import fc from "fast-check";
import { expect, test } from "vitest";
import { quantize, quantizeAsymmetric } from "../../layers/graph/weights/quantize.ts";
import { uniform } from "../support/data/random.js";

test.each([8, 4])("at %i bits, each value comes back to within a step, and most to within half", (bits) => {
  const value = fc.integer({ min: -1000, max: 1000 }).map((whole) => whole / 64);
  const matrix = fc
    .integer({ min: 1, max: 70 })
    .chain((columns) => fc.array(value, { minLength: 2 * columns, maxLength: 2 * columns }));
  const zero = 2 ** (bits - 1);

  fc.assert(
    fc.property(matrix, (values) => {
      const columns = values.length / 2;
      const padded = 32 * Math.ceil(columns / 32);
      const [codes, scales] = quantize(Float32Array.from(values), columns, { bits, blockSize: 32 });
      return values.every((exact, index) => {
        const at = Math.floor(index / columns) * padded + (index % columns);
        const code = bits === 8 ? codes[at] : (codes[at >> 1] >> (4 * (at % 2))) & 15;
        const scale = scales[Math.floor(at / 32)];
        const steps = code === 2 * zero - 1 ? 1 : 0.5;
        return Math.abs((code - zero) * scale - exact) <= steps * Math.abs(scale) + 1e-6;
      });
    }),
  );
});

const nibbleAt = (bytes, at) => (bytes[at >> 1] >> (4 * (at % 2))) & 15;

/** Three blocks in a row, of which the last is short, and so four zero points. */
const COLUMNS = 70;

function afterAsymmetric(values) {
  const [codes, scales, zeroPoints] = quantizeAsymmetric(values, COLUMNS, 32);
  return values.map((_, index) => {
    const [row, column] = [Math.floor(index / COLUMNS), index % COLUMNS];
    const block = column >> 5;
    return (nibbleAt(codes, 96 * row + column) - nibbleAt(zeroPoints, 4 * row + block)) * scales[3 * row + block];
  });
}

test.each([0, 3, 8, 15])("with zero points, sixteen levels from -%i on come back exactly, as do zeros", (below) => {
  const levelAt = (index) => [0, 15][(index % COLUMNS) % 32] ?? (7 * index) % 16;
  const values = Float32Array.from({ length: 3 * COLUMNS }, (_, index) => (levelAt(index) - below) / 4);
  values.fill(0, COLUMNS, 2 * COLUMNS);
  expect(afterAsymmetric(values)).toEqual(values);
});

test("with zero points, the error is under that of rounding to fifteen equal steps of each block's range", () => {
  const values = Float32Array.from(uniform("weights", 200 * COLUMNS), (value) => value - 0.3);
  const squares = afterAsymmetric(values).map((value, index) => (value - values[index]) ** 2);
  // Rounding to steps of a size has a mean square error of a twelfth of its square. 32 values span 31/33 of their range.
  expect(squares.reduce((sum, square) => sum + square) / values.length).toBeLessThan((31 / 33 / 15) ** 2 / 12);
});
