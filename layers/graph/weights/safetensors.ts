import { stat } from "node:fs/promises";
import * as z from "zod";
import { quote } from "../../core/errors.ts";
import { firstProblem, isRecord } from "../../core/validation.ts";
import type { DownloadingFile } from "../../formats/downloading-files.ts";
import { damaged, parseJson } from "../../formats/model-files.ts";
import {
  type CheckpointFile,
  contiguous,
  encodingOf,
  type LazyTensors,
  readBytes,
  shortList,
} from "./stored-tensor.ts";
import { elementCount } from "./weight.ts";

/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
const LENGTH_BYTES = 8;

const size = z.int().nonnegative();
const Entry = z.object({
  dtype: z.string(),
  shape: shortList.pipe(z.array(size)),
  data_offsets: shortList.pipe(z.tuple([size, size])),
});

/** A header entry, with its offsets counted from the start of the file. */
type TensorInfo = { name: string; dtype: string; shape: number[]; start: number; end: number };

/** Reads and validates a safetensors header. The tensors are read lazily. */
export async function openSafetensors(
  fileName: string,
  path: string,
  download?: DownloadingFile,
): Promise<LazyTensors> {
  const file = { fileName, path, download };
  const header = await readHeader(file);
  const tensors: LazyTensors = new Map();
  for (const { name, dtype, shape, start, end } of header) {
    tensors.set(name, (dtypes) => {
      const encoding = encodingOf(name, dtype, dtypes);
      if (end - start !== elementCount(shape) * encoding.bytes) {
        throw damaged(fileName, `gives ${quote(name)} ${end - start} bytes, which is not ${dtype} [${shape}]`);
      }
      return contiguous({ ...file, start, encoding }, shape);
    });
  }
  return tensors;
}

async function readHeader(file: CheckpointFile): Promise<TensorInfo[]> {
  const { fileName, path, download } = file;
  const fileBytes = download?.sizeBytes ?? (await stat(path)).size;
  const fill = async (bytes: Buffer, start: number) => {
    await download?.arrivalOf({ start, end: start + bytes.length });
    await readBytes(file, start, bytes.subarray(0, fileBytes - start));
    return bytes;
  };
  const length = await fill(Buffer.alloc(LENGTH_BYTES), 0);
  const headerBytes = Number(length.readBigUInt64LE());
  if (headerBytes > MAX_HEADER_BYTES) {
    throw damaged(fileName, "is not a safetensors file (a Git LFS pointer needs `git lfs pull`)");
  }
  const dataStart = LENGTH_BYTES + headerBytes;
  if (dataStart > fileBytes) throw damaged(fileName, `is truncated: its ${fileBytes} bytes end inside the header`);

  const json = await fill(Buffer.alloc(headerBytes), LENGTH_BYTES);
  const header = parseHeader(fileName, json.toString(), dataStart);
  checkLayout(fileName, header, dataStart, fileBytes);
  return header;
}

/** Validates one entry at a time, since a schema for the whole header could collect millions of errors. */
function parseHeader(fileName: string, json: string, dataStart: number): TensorInfo[] {
  const entries = parseJson(fileName, json, z.custom<Record<string, unknown>>(isRecord, "expected an object"));
  const names = Object.keys(entries).filter((name) => name !== "__metadata__");
  return names.map((name) => {
    const { data, error } = Entry.safeParse(entries[name]);
    if (error) throw damaged(fileName, `describes ${quote(name)} wrongly (${firstProblem(error).description})`);
    const [start, end] = data.data_offsets.map((offset) => dataStart + offset);
    return { name, dtype: data.dtype, shape: data.shape, start, end };
  });
}

/** The format requires tensors to fill the file without gaps. Unchecked, a wrong offset would give wrong values. */
function checkLayout(fileName: string, header: TensorInfo[], dataStart: number, fileBytes: number): void {
  let filled = dataStart;
  for (const { name, start, end } of header.toSorted((a, b) => a.start - b.start || a.end - b.end)) {
    if (end > fileBytes) {
      throw damaged(fileName, `is truncated: it has ${fileBytes} bytes, and ${quote(name)} ends at byte ${end}`);
    }
    if (start !== filled || end < start) {
      throw damaged(fileName, `has ${quote(name)} at bytes ${start} to ${end}, where it should begin at ${filled}`);
    }
    filled = end;
  }
  if (filled < fileBytes) throw damaged(fileName, `has ${fileBytes} bytes, but its tensors end at byte ${filled}`);
}
