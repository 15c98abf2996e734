// VAE tiling, as diffusers' `enable_tiling`: memory then grows with the tile and not with the image or frame.

import type { Size } from "../../core/media-job.ts";
import type { Floats } from "../../graph/runtime.ts";
import { rowsOf } from "../../graph/weights/rows.ts";
import { checkFinite } from "./checks.ts";

const CHANNELS = 3;

/** A tile's position, from the top left, and its size, both in latents. */
export interface Tile extends Size {
  x: number;
  y: number;
}

/** Square tiles, row by row, which overlap by a quarter. Without a `side`, one tile covers the latents. */
export function tilingOf(latentShape: number[], side = Infinity): { tiles: Tile[]; stride: number } {
  const [height, width] = latentShape.slice(-2);
  const stride = Math.min(Math.ceil(0.75 * side), Math.max(width, height));
  const tiles: Tile[] = [];
  for (let y = 0; y < height; y += stride) {
    for (let x = 0; x < width; x += stride) {
      tiles.push({ x, y, width: Math.min(side, width - x), height: Math.min(side, height - y) });
    }
  }
  return { tiles, stride };
}

/** The tile's latents, in every channel and frame. */
export function sliceTile(tile: Tile, { data, shape }: Floats): Floats {
  const [height, width] = shape.slice(-2);
  const planes = data.length / (height * width);
  const part = new Float32Array(planes * tile.height * tile.width);
  for (let plane = 0; plane < planes; plane++) {
    for (let row = 0; row < tile.height; row++) {
      const start = (plane * height + tile.y + row) * width + tile.x;
      part.set(data.subarray(start, start + tile.width), (plane * tile.height + row) * tile.width);
    }
  }
  return { data: part, shape: [...shape.slice(0, -2), tile.height, tile.width] };
}

/** Blends decoded tiles into one image. What they cover beyond its size is cropped. */
export class TileBlender {
  /** Packed RGB. */
  readonly bytes: Uint8Array;
  readonly #size: Size;
  readonly #scale: number;
  readonly #stride: number;
  /** The rows of each tile that the tile below will overlap, by the tile's `x`. */
  readonly #above = new Map<number, Float32Array>();
  /** For each row of the last tile, the part that the next one overlaps. */
  #left: Float32Array[] = [];

  constructor(size: Size, pixelsPerLatent: number, { stride }: { stride: number }) {
    this.bytes = new Uint8Array(size.width * size.height * CHANNELS);
    this.#size = size;
    this.#scale = pixelsPerLatent;
    this.#stride = stride * pixelsPerLatent;
  }

  /** Takes the tiles in order, as packed RGB from -1 to 1. Overwrites `pixels`. */
  add(tile: Tile, pixels: Float32Array): void {
    const rowLength = tile.width * this.#scale * CHANNELS;
    const rows = rowsOf(pixels, rowLength);
    crossFade(pixels, this.#above.get(tile.x), rowLength);
    for (const [index, row] of rows.entries()) crossFade(row, tile.x > 0 ? this.#left[index] : undefined, CHANNELS);

    this.#above.set(tile.x, pixels.slice(this.#stride * rowLength));
    const isOverlapped = rowLength > this.#stride * CHANNELS;
    this.#left = isOverlapped ? rows.map((row) => row.slice(this.#stride * CHANNELS)) : [];

    const { width, height } = this.#size;
    const [x, y] = [tile.x * this.#scale, tile.y * this.#scale];
    if (x >= width || y >= height) return;
    for (const [index, row] of rows.slice(0, height - y).entries()) {
      this.bytes.set(pixelsToBytes(row.subarray(0, (width - x) * CHANNELS)), ((y + index) * width + x) * CHANNELS);
    }
  }
}

/** Cross-fades in place from `earlier` to `values`, over the length of `earlier`. Each `step` values share a weight. */
function crossFade(values: Float32Array, earlier: Float32Array | undefined, step: number): void {
  if (!earlier) return;
  for (let index = 0; index < earlier.length; index++) {
    const weight = (index - (index % step)) / earlier.length;
    values[index] = (1 - weight) * earlier[index] + weight * values[index];
  }
}

/** Maps the VAE's values, which run from -1 to 1, to bytes. */
export function pixelsToBytes(pixels: Float32Array): Uint8Array {
  checkFinite(pixels);
  return new Uint8Array(new Uint8ClampedArray(pixels.map((value) => (value + 1) * 127.5)).buffer);
}
