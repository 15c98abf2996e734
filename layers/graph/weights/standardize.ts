import { computed, type Weight } from "./weight.ts";

/**
 * Splits a matrix into `means + deviations × standard`, column by column.
 *
 * An LM head often has nearly constant columns that meet activation outliers, hundreds of times larger than the rest
 * (GPT-2's reach 200). The outliers swamp their neighbours in int8, and magnify the error of quantized weights and of
 * fp16 sums. Scaled by its column's deviation, each activation is only as large as its effect on the logits.
 */
export function standardize(matrix: Weight): { means: Weight; deviations: Weight; standard: Weight } {
  const columns = matrix.shape[1];
  let measured: ReturnType<typeof measureColumns> | undefined;
  const measure = () => {
    // A failure is not kept, since the matrix may only have been still downloading.
    measured ??= measureColumns(matrix).catch((error: unknown) => {
      measured = undefined;
      throw error;
    });
    return measured;
  };

  return {
    means: computed([1, columns], async () => (await measure()).means.slice()),
    deviations: computed([columns], async () => (await measure()).deviations.slice()),
    standard: {
      shape: matrix.shape,
      async *chunks() {
        const { means, deviations } = await measure();
        for await (const chunk of matrix.chunks()) yield rescale(chunk, means, deviations);
      },
    },
  };
}

async function measureColumns(matrix: Weight): Promise<{ means: Float32Array; deviations: Float32Array }> {
  const [rows, columns] = matrix.shape;
  const sums = new Float64Array(columns);
  const squares = new Float64Array(columns);
  for await (const chunk of matrix.chunks()) accumulate(chunk, sums, squares);

  const means = Float32Array.from(sums, (sum) => sum / rows);
  const variances = squares.map((square, column) => square / rows - (sums[column] / rows) ** 2);
  return { means, deviations: Float32Array.from(variances, (variance) => Math.sqrt(Math.max(variance, 1e-20))) };
}

function accumulate(chunk: Float32Array, sums: Float64Array, squares: Float64Array): void {
  for (let start = 0; start < chunk.length; start += sums.length) {
    for (let column = 0; column < sums.length; column++) {
      const value = chunk[start + column];
      sums[column] += value;
      squares[column] += value * value;
    }
  }
}

function rescale(chunk: Float32Array, means: Float32Array, deviations: Float32Array): Float32Array {
  for (let start = 0; start < chunk.length; start += means.length) {
    for (let column = 0; column < means.length; column++) {
      chunk[start + column] = (chunk[start + column] - means[column]) / deviations[column];
    }
  }
  return chunk;
}
