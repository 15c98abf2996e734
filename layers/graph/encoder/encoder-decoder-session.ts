import { join } from "node:path";
import { openCopyingSession } from "../cpu/session.ts";
import type { DecoderShape } from "../decoder/decoder.ts";
import { type DecoderSession, decoderFeeds, type Logits, type Span, slotsOf } from "../decoder/decoder-session.ts";
import { type CopyingSession, list, type Tensors } from "../runtime.ts";
import { type DeviceTraits, TRAITS } from "../target.ts";
import { rowsOf } from "../weights/rows.ts";
import { freshName, pastName } from "./encoder-decoder.ts";

const { blockTokens } = TRAITS.cpu;

type SessionOptions = { blockCount: number; maxRunning: number; threads?: number };

/** Spans with the same encoder input, such as a prompt's choices or beams, share a pass. The encoder runs once. */
export class EncoderDecoderSession implements DecoderSession {
  readonly traits: DeviceTraits;
  readonly blockCount: number;
  readonly #encoder: CopyingSession;
  readonly #decoder: CopyingSession;
  /** Each layer's self-attention KV cache, with a row for each slot. */
  readonly #cache: Float32Array[];
  readonly #rowSize: number;
  /** The encoder's output for each encoder input of the last step. A sequence that ends or is preempted drops it. */
  #encoded = new Map<number[], Tensors>();

  constructor(folder: string, shape: DecoderShape, { blockCount, maxRunning, threads }: SessionOptions) {
    this.traits = { ...TRAITS.cpu, maxRunning };
    this.blockCount = blockCount;
    this.#encoder = openCopyingSession(join(folder, "encoder"), threads);
    this.#decoder = openCopyingSession(join(folder, "decoder"), threads);
    this.#rowSize = 2 * shape.heads * shape.headSize;
    const layerSize = blockCount * blockTokens * this.#rowSize;
    this.#cache = Array.from({ length: shape.layers }, () => new Float32Array(layerSize));
  }

  run(spans: Span[]): Logits[][] {
    const sources = new Set(spans.map(({ source = [] }) => source));
    this.#encoded = new Map([...this.#encoded].filter(([source]) => sources.has(source)));

    const rows = new Map<Span, Logits[]>();
    for (const source of sources) {
      const encoded = this.#encoded.get(source) ?? this.#encoder(encoderFeeds(source));
      this.#encoded.set(source, encoded);
      const pass = spans.filter((span) => span.source === source);
      const logits = this.#pass(pass, encoded);
      for (const span of pass) rows.set(span, logits.splice(0, span.scored));
    }
    return spans.map((span) => rows.get(span) ?? []);
  }

  copyBlock(from: number, to: number): void {
    const size = blockTokens * this.#rowSize;
    for (const layer of this.#cache) layer.copyWithin(to * size, from * size, (from + 1) * size);
  }

  #pass(spans: Span[], encoded: Tensors): Logits[] {
    const shape = [this.blockCount * blockTokens, this.#rowSize];
    const past = Object.fromEntries(this.#cache.map((data, layer) => [pastName(layer), { data, shape }]));
    const outputs = this.#decoder({ ...decoderFeeds(spans), ...keyFeeds(spans), ...past, ...encoded });

    const slots = spans.flatMap((span) => slotsOf(span, blockTokens).slice(span.start));
    for (const [layer, cache] of this.#cache.entries()) {
      const fresh = rowsOf(outputs[freshName(layer)].data, this.#rowSize);
      for (const [row, slot] of slots.entries()) cache.set(fresh[row], slot * this.#rowSize);
    }
    return rowsOf(outputs.logits.data, outputs.logits.shape[1]).map((values) => ({ values }));
  }
}

function encoderFeeds(tokens: number[]): Tensors {
  const { length } = tokens;
  const mask = { data: new Float32Array(length * length), shape: [1, 1, length, length] };
  return { tokens: list(tokens), positions: list([...tokens.keys()]), mask };
}

/** A slot that several spans share is one key. Each token attends to the keys of its own sequence, up to itself. */
function keyFeeds(spans: Span[]): Tensors {
  const slotsBySpan = spans.map((span) => slotsOf(span, blockTokens));
  const pastSlots = [...new Set(spans.flatMap(({ start }, index) => slotsBySpan[index].slice(0, start)))];
  const freshSlots = spans.flatMap(({ start }, index) => slotsBySpan[index].slice(start));
  const keyOf = new Map([...pastSlots, ...freshSlots].map((slot, key) => [slot, key]));

  const keyPositions = new Array<number>(keyOf.size);
  const mask = new Float32Array(freshSlots.length * keyOf.size).fill(-Infinity);
  const rows = rowsOf(mask, keyOf.size);
  for (const [index, { start, tokens }] of spans.entries()) {
    const ownRows = rows.splice(0, tokens.length);
    for (const [position, slot] of slotsBySpan[index].entries()) {
      const key = keyOf.get(slot) ?? 0;
      keyPositions[key] = position;
      for (const row of ownRows.slice(Math.max(0, position - start))) row[key] = 0;
    }
  }
  return {
    pastSlots: list(pastSlots),
    keyPositions: list(keyPositions),
    mask: { data: mask, shape: [1, 1, freshSlots.length, keyOf.size] },
  };
}
