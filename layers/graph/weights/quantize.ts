/** Block quantization: each `blockSize` consecutive values of a row share a scale. */
export interface Quantization {
  bits: 4 | 8;
  blockSize: number;
}

/**
 * Quantizes whole rows symmetrically, into the layout of MatMulNBits and GatherBlockQuantized, where
 * `value = (code - 2 ** (bits - 1)) * scale`. Rows are padded to whole blocks. 4-bit codes pack low nibble first.
 */
export function quantize(
  values: Float32Array,
  columns: number,
  { bits, blockSize }: Quantization,
): [codes: Uint8Array, scales: Float32Array] {
  const blocksPerRow = Math.ceil(columns / blockSize);
  const scales = new Float32Array((values.length / columns) * blocksPerRow);
  const zero = 1 << (bits - 1);
  const codes = new Uint8Array(scales.length * blockSize).fill(zero);

  let block = 0;
  for (let rowEnd = columns; rowEnd <= values.length; rowEnd += columns) {
    for (let start = rowEnd - columns; start < rowEnd; start += blockSize, block++) {
      const end = Math.min(start + blockSize, rowEnd);
      // Codes reach one step further below zero than above, so the scale's sign puts the extreme there.
      scales[block] = extreme(values, start, end) / -zero;
      if (scales[block] === 0) continue;

      const inverse = 1 / scales[block];
      for (let from = start, to = block * blockSize; from < end; from++, to++) {
        const code = (values[from] * inverse + zero + 0.5) | 0;
        codes[to] = code - (code >> bits); // The opposite extreme would be one past the last code.
      }
    }
  }
  return [bits === 4 ? packNibbles(codes) : codes, scales];
}

/** The numbers of steps that are tried for a block's range. Sixteen codes have fifteen, so more clip its extremes. */
const STEP_COUNTS = [15, 14.4, 15.6];

/**
 * As `quantize` at 4 bits, but `value = (code - zeroPoint) * scale`, and each block takes the best of a few scales.
 * A row's zero points are packed as its codes are, into whole bytes.
 */
export function quantizeAsymmetric(
  values: Float32Array,
  columns: number,
  blockSize: number,
): [codes: Uint8Array, scales: Float32Array, zeroPoints: Uint8Array] {
  const [rows, blocksPerRow] = [values.length / columns, Math.ceil(columns / blockSize)];
  const zeroPointsPerRow = blocksPerRow + (blocksPerRow % 2);
  const scales = new Float32Array(rows * blocksPerRow);
  const zeroPoints = new Uint8Array(rows * zeroPointsPerRow);
  const codes = new Uint8Array(scales.length * blockSize);

  for (let block = 0; block < scales.length; block++) {
    const [row, place] = [Math.floor(block / blocksPerRow), block % blocksPerRow];
    const start = row * columns + place * blockSize;
    const end = Math.min(start + blockSize, (row + 1) * columns);
    const { inverse, zeroPoint, scale } = fitBlock(values, start, end);
    scales[block] = scale;
    zeroPoints[row * zeroPointsPerRow + place] = zeroPoint;
    for (let from = start, to = block * blockSize; from < end; from++, to++) {
      codes[to] = nibble(values[from] * inverse + zeroPoint);
    }
  }
  return [packNibbles(codes), scales, packNibbles(zeroPoints)];
}

/** Multiplying by `inverse` gives a block's codes, and `scale` then fits them to its values by least squares. */
function fitBlock(values: Float32Array, start: number, end: number) {
  let least = 0;
  let most = 0;
  for (let index = start; index < end; index++) {
    if (values[index] < least) least = values[index];
    if (values[index] > most) most = values[index];
  }
  const best = { inverse: 0, zeroPoint: 0, scale: 0, explained: 0 };
  if (least === most) return best;

  for (const steps of STEP_COUNTS) {
    const inverse = steps / (most - least);
    const zeroPoint = nibble(7.5 - ((least + most) / 2) * inverse);
    let products = 0;
    let squares = 0;
    for (let index = start; index < end; index++) {
      const level = nibble(values[index] * inverse + zeroPoint) - zeroPoint;
      products += level * values[index];
      squares += level * level;
    }
    const scale = products / squares;
    if (scale * products <= best.explained) continue;
    best.inverse = inverse;
    best.zeroPoint = zeroPoint;
    best.scale = scale;
    best.explained = scale * products;
  }
  return best;
}

/** The nearest integer from 0 to 15. */
function nibble(value: number): number {
  return Math.max(0, Math.min(15, (value + 0.5) | 0));
}

/** The value furthest from zero, with its sign. */
function extreme(values: Float32Array, start: number, end: number): number {
  let found = start;
  let magnitude = 0;
  for (let index = start; index < end; index++) {
    if (Math.abs(values[index]) > magnitude) {
      magnitude = Math.abs(values[index]);
      found = index;
    }
  }
  return values[found];
}

export function packNibbles(codes: Uint8Array): Uint8Array {
  const packed = new Uint8Array(codes.length / 2);
  for (let index = 0; index < packed.length; index++) {
    packed[index] = codes[2 * index] | (codes[2 * index + 1] << 4);
  }
  return packed;
}
