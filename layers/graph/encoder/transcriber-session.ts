import { join } from "node:path";
import { openCopyingSession, openCpuSession, type Run } from "../cpu/session.ts";
import { type CopyingSession, list, type Tensors } from "../runtime.ts";
import { rowsOf } from "../weights/rows.ts";
import { crossAttentionNames } from "./encoder.ts";
import { freshName, pastName } from "./encoder-decoder.ts";
import { sourceQueriesName, type TranscriberShape } from "./speech-encoder.ts";

const range = (length: number, from = 0) => Array.from({ length }, (_, index) => from + index);

/** Decodes one sequence at a time, over the window of audio that it last encoded. */
export class TranscriberSession {
  readonly shape: TranscriberShape;
  readonly #encoder: Run;
  readonly #decoder: CopyingSession;
  /** Each layer's self-attention KV cache and cross-attention queries, with a row for each position. */
  readonly #layers: { cache: Float32Array; queries: Float32Array }[];
  readonly #width: number;
  /** The encoder's input, and the cross-attention keys and values, which it writes in place. */
  readonly #samples: Float32Array;
  readonly #encoded: Tensors = {};

  constructor(folder: string, shape: TranscriberShape, threads: number | undefined) {
    this.shape = shape;
    this.#encoder = openCpuSession(join(folder, "encoder"), threads)({});
    this.#decoder = openCopyingSession(join(folder, "decoder"), threads);
    this.#width = shape.heads * shape.headSize;
    const size = shape.contextTokens * this.#width;
    this.#layers = range(shape.layers).map(() => ({
      cache: new Float32Array(2 * size),
      queries: new Float32Array(size),
    }));
    const { heads, sourcePositions, headSize } = shape;
    this.#samples = new Float32Array(shape.windowSamples);
    for (const name of range(shape.layers).flatMap((layer) => crossAttentionNames(layer))) {
      const data = new Float32Array(sourcePositions * this.#width);
      this.#encoded[name] = { data, shape: [1, heads, sourcePositions, headSize] };
    }
  }

  /** Less than a window is padded with silence. */
  encode(samples: Float32Array): void {
    const data = this.#samples.fill(0);
    data.set(samples);
    this.#encoder({ samples: { data, shape: [1, 1, data.length] } }, this.#encoded);
  }

  /** The logits that follow `tokens`, which follow the first `start` tokens of the earlier calls. */
  decode(tokens: number[], start: number): Float32Array {
    const end = start + tokens.length;
    const mask = new Float32Array(tokens.length * end);
    for (const [index, row] of rowsOf(mask, end).entries()) row.fill(-Infinity, start + index + 1);
    const shape = [this.shape.contextTokens, 2 * this.#width];
    const outputs = this.#decoder({
      tokens: list(tokens),
      positions: list(range(tokens.length, start)),
      keyPositions: list(range(end)),
      pastSlots: list(range(start)),
      scoredRows: list([tokens.length - 1]),
      mask: { data: mask, shape: [1, 1, tokens.length, end] },
      ...Object.fromEntries(this.#layers.map(({ cache }, layer) => [pastName(layer), { data: cache, shape }])),
      ...this.#encoded,
    });
    for (const [layer, { cache, queries }] of this.#layers.entries()) {
      cache.set(outputs[freshName(layer)].data, 2 * start * this.#width);
      queries.set(outputs[sourceQueriesName(layer)].data, start * this.#width);
    }
    return outputs.logits.data;
  }

  /** One head's scores, before their softmax, from the token that was decoded at `position` to each source position. */
  crossAttentionScores(layer: number, head: number, position: number): Float32Array {
    const { headSize, sourcePositions } = this.shape;
    const query = this.#layers[layer].queries.subarray(position * this.#width + head * headSize);
    const keys = this.#encoded[crossAttentionNames(layer)[0]].data as Float32Array;
    const scores = new Float32Array(sourcePositions);
    for (let source = 0; source < sourcePositions; source++) {
      const key = (head * sourcePositions + source) * headSize;
      let product = 0;
      for (let channel = 0; channel < headSize; channel++) product += query[channel] * keys[key + channel];
      scores[source] = product / Math.sqrt(headSize);
    }
    return scores;
  }
}
