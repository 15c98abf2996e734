// The arithmetic of LoRA (Hu and others, 2021) and DoRA (Liu and others, 2024).

import { rowsOf } from "../../weights/rows.ts";
import { computed, mapped, materialize, type Packed, type Weight } from "../../weights/weight.ts";

/** `base + scaling × left × right`. A packed base stays so, with the product beside it. */
export function withUpdate(base: Weight, left: Weight, right: Weight, scaling: number): Weight {
  const [rank, columns] = right.shape;
  const scaled = mapped(left, (value) => scaling * value);
  return {
    shape: base.shape,
    prequantized: base.prequantized,
    packed: base.packed && { ...base.packed, update: { left: scaled, right } },
    async *chunks() {
      const factors = await materialize(scaled);
      const terms = await materialize(right);
      let row = 0;
      for await (const chunk of base.chunks()) {
        for (let start = 0; start < chunk.length; start += columns, row++) {
          addRows(chunk.subarray(start, start + columns), factors.subarray(row * rank, (row + 1) * rank), terms);
        }
        yield chunk;
      }
    },
  };
}

/** Adds each row of `terms`, times its factor. Four at a time, they take a quarter of the passes over `sum`. */
function addRows(sum: Float32Array, factors: Float32Array, terms: Float32Array): void {
  const { length } = sum;
  let term = 0;
  for (; term + 4 <= factors.length; term += 4) {
    const [a, b, c, d] = factors.subarray(term);
    for (let column = 0, at = term * length; column < length; column++, at++) {
      sum[column] += a * terms[at] + b * terms[at + length] + c * terms[at + 2 * length] + d * terms[at + 3 * length];
    }
  }
  for (; term < factors.length; term++) {
    for (let column = 0; column < length; column++) sum[column] += factors[term] * terms[term * length + column];
  }
}

/** Gives each row of a matrix the length that `magnitudes` has for it. */
export function withMagnitudes(matrix: Weight, magnitudes: Weight): Weight {
  const { prequantized, packed } = matrix;
  return {
    ...scaledRows(matrix, magnitudes, (magnitude, row) => magnitude / lengthOf(row)),
    prequantized,
    packed: packed && scaledPacking(packed, factorsToReach(matrix, magnitudes)),
  };
}

/** A row's factor goes into its scales and its update, and leaves its codes as they are. */
function scaledPacking({ scales, update, ...rest }: Packed, factors: Weight): Packed {
  return {
    ...rest,
    scales: scaledRows(scales, factors),
    update: update && { ...update, left: scaledRows(update.left, factors) },
  };
}

/** What multiplies each row to give it its magnitude. That takes a pass over the matrix, so it is worked out once. */
function factorsToReach(matrix: Weight, magnitudes: Weight): Weight {
  async function measure(): Promise<Float32Array> {
    const factors = await materialize(magnitudes);
    let index = 0;
    for await (const chunk of matrix.chunks()) {
      for (const row of rowsOf(chunk, matrix.shape[1])) factors[index++] /= lengthOf(row);
    }
    return factors;
  }
  let measured: Promise<Float32Array> | undefined;
  return computed(magnitudes.shape, async () => {
    measured ??= measure();
    return (await measured).slice();
  });
}

/** Multiplies each row by its element of `vector`, or by what `factorOf` makes of the two. */
function scaledRows(
  matrix: Weight,
  vector: Weight,
  factorOf = (element: number, _row: Float32Array) => element,
): Weight {
  return {
    shape: matrix.shape,
    async *chunks() {
      const elements = await materialize(vector);
      let index = 0;
      for await (const chunk of matrix.chunks()) {
        for (const row of rowsOf(chunk, matrix.shape[1])) {
          const factor = factorOf(elements[index++], row);
          for (let column = 0; column < row.length; column++) row[column] *= factor;
        }
        yield chunk;
      }
    },
  };
}

function lengthOf(row: Float32Array): number {
  let squares = 0;
  for (let column = 0; column < row.length; column++) squares += row[column] ** 2;
  return Math.sqrt(squares);
}
