// A matrix in the kernels' own layout, which kernels/matrix.h describes. It is used as it lies in the file.

import type { Weight } from "../weights/weight.ts";
import { loadAddon } from "./addon.ts";

export type Bits = 4 | 5 | 6 | 8;

const PANEL_OUTPUTS = 16;
const BLOCK_INPUTS = 64;
const MAX_GROUP_INPUTS = 256;

/** The quantizer is given about so many values at a time. */
const CHUNK_VALUES = 1 << 20;

export function matrixBytes([outputs, inputs]: number[], bits: Bits): number {
  const padded = Math.ceil(inputs / BLOCK_INPUTS) * BLOCK_INPUTS;
  const groupInputs = bits === 8 ? BLOCK_INPUTS : Math.min(padded & -padded, MAX_GROUP_INPUTS);
  const gridBytes = bits === 8 ? 0 : padded / 32;
  const outputBytes = (padded * bits) / 8 + gridBytes + (2 * padded) / groupInputs;
  return Math.ceil(outputs / PANEL_OUTPUTS) * PANEL_OUTPUTS * outputBytes;
}

export async function* quantizedChunks(weight: Weight, bits: Bits): AsyncIterable<Uint8Array[]> {
  const inputs = weight.shape[1];
  for await (const values of inWholePanels(weight)) {
    const matrix = new Uint8Array(matrixBytes([values.length / inputs, inputs], bits));
    yield [await loadAddon().quantize(values, matrix, inputs, bits)];
  }
}

/** A weight's rows, in chunks of whole panels but for the last. */
async function* inWholePanels(weight: Weight): AsyncIterable<Float32Array> {
  const [outputs, inputs] = weight.shape;
  const rows = Math.ceil(CHUNK_VALUES / inputs / PANEL_OUTPUTS) * PANEL_OUTPUTS;
  const buffer = new Float32Array(Math.min(rows, outputs) * inputs);
  let filled = 0;
  for await (let chunk of weight.chunks()) {
    while (chunk.length > 0) {
      const part = chunk.subarray(0, buffer.length - filled);
      buffer.set(part, filled);
      filled = (filled + part.length) % buffer.length;
      chunk = chunk.subarray(part.length);
      if (filled === 0) yield buffer;
    }
  }
  if (filled > 0) yield buffer.subarray(0, filled);
}
