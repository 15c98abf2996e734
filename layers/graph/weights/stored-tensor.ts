// Reads a tensor's values from a checkpoint file of any format.

import { type FileHandle, open } from "node:fs/promises";
import * as z from "zod";
import { quote } from "../../core/errors.ts";
import type { DownloadingFile } from "../../formats/downloading-files.ts";
import { damaged, unsupported } from "../../formats/model-files.ts";
import { readAt } from "../../system/file-chunks.ts";
import { fromE4m3, fromE8m0 } from "./float8.ts";
import { fromFloat16 } from "./float16.ts";
import { computed, elementCount, materialize, type Weight } from "./weight.ts";

const CHUNK_VALUES = 1 << 20;
const MAX_AXES = 16;

/** Checks a list's length before its items, since a file can hold a huge list or refer to one many times. */
export const shortList = z.custom(
  (value) => Array.isArray(value) && value.length <= MAX_AXES,
  `expected a list of at most ${MAX_AXES}`,
);

/** A tensor is validated when asked for, since checkpoints also hold unused buffers in dtypes that we cannot read. */
export type LazyTensors = Map<string, (dtypes?: string[]) => StoredTensor>;

export interface StoredTensor extends Weight {
  dtype: string;
  /** The whole tensor as it is stored, if it is contiguous. */
  bytes?(): Promise<ArrayBuffer>;
}

/** What a tensor may be, unless the reader of a quantized format asks for it. */
export const FLOAT_DTYPES = ["F32", "F16", "BF16"];

interface Encoding {
  dtype: string;
  bytes: number;
  /** A dtype of 16 bits is widened into `spare`, which has `count` values. */
  decode(raw: ArrayBuffer, count: number, spare: Float32Array): Float32Array;
}

export interface CheckpointFile {
  fileName: string;
  path: string;
  /** Set while the file is not at `path` yet. */
  download?: DownloadingFile;
}

/** `start` is the file offset of a tensor's first element. */
interface TensorLocation extends CheckpointFile {
  start: number;
  encoding: Encoding;
}

const ENCODINGS: Encoding[] = [
  { dtype: "F32", bytes: 4, decode: (raw, count) => new Float32Array(raw, 0, count) },
  { dtype: "F16", bytes: 2, decode: (raw, count, spare) => fromFloat16(new Uint16Array(raw, 0, count), spare) },
  { dtype: "BF16", bytes: 2, decode: fromBfloat16 },
  { dtype: "F8_E4M3", bytes: 1, decode: (raw, count) => fromE4m3(new Uint8Array(raw, 0, count)) },
  { dtype: "F8_E8M0", bytes: 1, decode: (raw, count) => fromE8m0(new Uint8Array(raw, 0, count)) },
  { dtype: "U8", bytes: 1, decode: (raw, count) => new Float32Array(new Uint8Array(raw, 0, count)) },
  { dtype: "I8", bytes: 1, decode: (raw, count) => new Float32Array(new Int8Array(raw, 0, count)) },
  { dtype: "I32", bytes: 4, decode: (raw, count) => new Float32Array(new Int32Array(raw, 0, count)) },
];

export function encodingOf(name: string, dtype: string, dtypes = FLOAT_DTYPES): Encoding {
  const encoding = ENCODINGS.find((known) => known.dtype === dtype);
  if (encoding && dtypes.includes(dtype)) return encoding;
  throw unsupported(`The tensor ${quote(name)} is ${quote(dtype)}. Use a checkpoint in one of ${dtypes.join(", ")}.`);
}

export async function withFile<T>(path: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path);
  return use(file).finally(() => file.close());
}

/** A contiguous tensor, in row-major order. */
export function contiguous(location: TensorLocation, shape: number[]): StoredTensor {
  const sliceShape = shape.slice(1);
  const sizeBytes = elementCount(shape) * location.encoding.bytes;
  const sliceBytes = elementCount(sliceShape) * location.encoding.bytes;
  return {
    shape,
    dtype: location.encoding.dtype,
    chunks: () => readChunks(location, shape),
    async bytes() {
      location.download?.require({ start: location.start, end: location.start + sizeBytes });
      const bytes = new Uint8Array(sizeBytes);
      await readBytes(location, location.start, bytes);
      return bytes.buffer;
    },
    slice: (index) => contiguous({ ...location, start: location.start + index * sliceBytes }, sliceShape),
  };
}

/** The number of storage elements from a strided tensor's first to its last. */
export function spanOf(shape: number[], strides: number[]): number {
  if (elementCount(shape) === 0) return 0;
  return shape.reduce((span, size, axis) => span + (size - 1) * strides[axis], 1);
}

/** A strided tensor. Unless it is contiguous, its whole span is read into memory at once. */
export function strided(location: TensorLocation, shape: number[], strides: number[]): StoredTensor {
  const inOrder = shape.every((size, axis) => size === 1 || strides[axis] === elementCount(shape.slice(axis + 1)));
  if (inOrder) return contiguous(location, shape);
  const weight = computed(shape, async () => {
    const span = await materialize(contiguous(location, [spanOf(shape, strides)]));
    const result = new Float32Array(elementCount(shape));
    let next = 0;
    const gather = (axis: number, first: number) => {
      for (let index = 0, at = first; index < shape[axis]; index++, at += strides[axis]) {
        if (axis === shape.length - 1) result[next++] = span[at];
        else gather(axis + 1, at);
      }
    };
    if (result.length > 0) gather(0, 0);
    return result;
  });
  return { ...weight, dtype: location.encoding.dtype };
}

/** Every chunk has the same memory, since a new array takes longer to get from the system than to fill. */
async function* readChunks(location: TensorLocation, shape: number[]) {
  const { start, encoding, download } = location;
  const total = elementCount(shape);
  download?.require({ start, end: start + total * encoding.bytes });
  const rowLength = elementCount(shape.slice(1));
  const chunkLength = Math.min(total, Math.ceil(CHUNK_VALUES / rowLength) * rowLength);
  const raw = new Uint8Array(chunkLength * encoding.bytes);
  const values = new Float32Array(encoding.bytes === 2 ? chunkLength : 0);
  for (let done = 0; done < total; done += chunkLength) {
    const count = Math.min(chunkLength, total - done);
    await readBytes(location, start + done * encoding.bytes, raw.subarray(0, count * encoding.bytes));
    yield encoding.decode(raw.buffer, count, values.subarray(0, count));
  }
}

export async function readBytes({ fileName, path, download }: CheckpointFile, position: number, into: Uint8Array) {
  const bytesRead = await (download ? download.read(into, position) : readAt(path, into, position));
  if (bytesRead < into.length) throw damaged(fileName, "was truncated while it was being read");
}

/** A bfloat16 is the upper half of a float32. They are read in pairs, which halves the loop's turns. */
function fromBfloat16(raw: ArrayBuffer, count: number, values: Float32Array): Float32Array {
  const pairs = new Int32Array(raw, 0, Math.floor(count / 2));
  const bits = new Int32Array(values.buffer, values.byteOffset, count);
  widenPairs(pairs, bits);
  if (count % 2 === 1) bits[count - 1] = new Uint16Array(raw, 0, count)[count - 1] << 16;
  return values;
}

function widenPairs(pairs: Int32Array, bits: Int32Array): void {
  for (let index = 0; index < pairs.length; index++) {
    const pair = pairs[index];
    bits[2 * index] = pair << 16;
    bits[2 * index + 1] = pair & ~0xffff;
  }
}
