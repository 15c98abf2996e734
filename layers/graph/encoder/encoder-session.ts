import type { Device } from "../../core/precision.ts";
import { openCopyingSession } from "../cpu/session.ts";
import { openGpuSession } from "../gpu/session.ts";
import { list, type Tensor, type Tensors } from "../runtime.ts";
import type { Gpu } from "../target.ts";
import { rowsOf } from "../weights/rows.ts";
import { tileFeeds, tileInputs } from "./attention-tiles.ts";
import type { EncoderShape } from "./batch-encoder.ts";
import { MAX_BATCHED_TOKENS } from "./pass-size.ts";

export interface EncoderInput {
  tokens: number[];
  /** Where the tokens of type 1 begin, in a pair of texts. */
  secondSegmentStart?: number;
  /** Set if only this token's state is wanted. A session may then leave out the others. */
  soleToken?: number;
}

/** Returns each sequence's hidden states, as a flat `[tokens, width]` array. */
export type EncoderSession = (inputs: EncoderInput[]) => Promise<Float32Array[]>;

/** From each sequence's pooled vector to its outputs. */
export type HeadSession = (pooled: number[][]) => number[][];

export async function openEncoder(
  folder: string,
  shape: EncoderShape,
  { device, threads }: { device: Device; threads?: number },
): Promise<EncoderSession> {
  const run = await (device === "cpu" ? openOnCpu(folder, threads) : openOnGpu(folder, device));
  return async (inputs) => {
    const states = run(feedsOf(inputs, shape));
    let end = 0;
    return inputs.map(({ tokens, soleToken }) => {
      const length = (soleToken === undefined ? tokens.length : 1) * shape.width;
      end += length;
      return states.subarray(end - length, end);
    });
  };
}

function openOnCpu(folder: string, threads: number | undefined) {
  const run = openCopyingSession(folder, threads);
  return (feeds: Tensors) => run(feeds).states.data;
}

async function openOnGpu(folder: string, device: Gpu) {
  const run = await openGpuSession(folder, device, []);
  return (feeds: Tensors) => run(feeds).states as Float32Array;
}

export function openHead(folder: string): HeadSession {
  // More threads would only spin beside the encoder's.
  const run = openCopyingSession(folder, 1);
  return (vectors) => {
    const pooled = { data: Float32Array.from(vectors.flat()), shape: [vectors.length, vectors[0].length] };
    const { data, shape } = run({ pooled }).outputs;
    return rowsOf(data, shape[1]).map((row) => [...row]);
  };
}

function feedsOf(inputs: EncoderInput[], shape: EncoderShape): Tensors {
  const { isCausal, windowRadius, biasRadius, paddingToken } = shape;
  const lengths = inputs.map(({ tokens }) => tokens.length);
  const longest = Math.max(...lengths);
  const positions = inputs.flatMap(({ tokens }) => positionsOf(tokens, paddingToken));
  const typesOf = ({ tokens, secondSegmentStart = Infinity }: EncoderInput) =>
    tokens.map((_, index) => Number(index >= secondSegmentStart));
  // A short sequence is masked even when it is alone. Another kernel would round otherwise, and q8 magnifies that.
  const isMasked = !isCausal && (inputs.length > 1 || longest <= MAX_BATCHED_TOKENS);
  const full = tileFeeds("full", lengths, { isMasked });
  const [, keyCount] = full[tileInputs("full").keyRows].shape;
  return {
    tokens: list(inputs.flatMap(({ tokens }) => tokens)),
    positions: list(positions),
    ropePositions: { data: BigInt64Array.from(positions, BigInt), shape: [positions.length, 1] },
    tokenTypes: list(inputs.flatMap(typesOf)),
    outputRows: list(outputRowsOf(inputs)),
    ...full,
    ...(windowRadius !== undefined && tileFeeds("window", lengths, { radius: windowRadius })),
    ...(biasRadius !== undefined && { biasColumns: biasColumnsOf(longest, keyCount, biasRadius) }),
    ...(isCausal && { lastPositions: list(lengths.map(() => longest - 1)), tileLength: list([longest]) }),
  };
}

function outputRowsOf(inputs: EncoderInput[]): number[] {
  let end = 0;
  return inputs.flatMap(({ tokens, soleToken }) => {
    const start = end;
    end += tokens.length;
    return soleToken === undefined ? tokens.map((_, index) => start + index) : start + soleToken;
  });
}

/** For each query and key, the column of their offset in the table of a relative position bias. */
function biasColumnsOf(queries: number, keys: number, radius: number): Tensor {
  const data = new Int32Array(queries * keys);
  for (let query = 0; query < queries; query++) {
    for (let key = 0; key < keys; key++) {
      data[query * keys + key] = radius + Math.max(-radius, Math.min(radius, key - query));
    }
  }
  return { data, shape: [queries, keys] };
}

function positionsOf(tokens: number[], paddingToken = -1): number[] {
  let last = paddingToken;
  return tokens.map((token) => (token === paddingToken ? paddingToken : ++last));
}
