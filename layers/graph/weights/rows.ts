/** Views of a matrix's rows. */
export function rowsOf(data: Float32Array, rowSize: number): Float32Array[] {
  return Array.from({ length: data.length / rowSize }, (_, row) => data.subarray(row * rowSize, (row + 1) * rowSize));
}
