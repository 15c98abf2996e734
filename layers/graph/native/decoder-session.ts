import { join } from "node:path";
import { passesOf, RecurrentCache, recurrentFeeds } from "../cpu/recurrent-cache.ts";
import type { DecoderShape } from "../decoder/decoder.ts";
import { type DecoderSession, decoderFeeds, type Logits, type Span } from "../decoder/decoder-session.ts";
import { type CacheGroup, cacheGroups, groupPort, shapeIn, updatedName } from "../decoder/layer-state.ts";
import { GRAPH_FILE } from "../ops/builder.ts";
import { list, startRuntime, type Tensors } from "../runtime.ts";
import { TRAITS } from "../target.ts";
import { rowsOf } from "../weights/rows.ts";
import { loadAddon } from "./addon.ts";
import { PLAN_TABLES, planAttention } from "./attention-plan.ts";
import { blockValues, cachePort } from "./decoder.ts";

/** Runs a graph, which reads `inputs` and fills `outputs` in place. It blocks the thread until it is done. */
export type KernelSession = (inputs: Tensors, outputs: Tensors) => void;

export function openKernelSession(folder: string, options: { threads?: number; sharesCores?: boolean }): KernelSession {
  startRuntime();
  const addon = loadAddon();
  const session = addon.open(join(folder, GRAPH_FILE), options.threads ?? 0, options.sharesCores ?? false);
  return (inputs, outputs) => {
    const names = [...Object.keys(inputs), ...Object.keys(outputs)];
    addon.run(session, names, [...Object.values(inputs), ...Object.values(outputs)], Object.keys(inputs).length);
  };
}

/** A step is one pass over the weights, for its prefills and its decodes together. */
export class NativeDecoderSession implements DecoderSession {
  readonly traits = TRAITS.cpu;
  readonly blockCount: number;
  readonly cacheGroups: CacheGroup[];
  readonly shortRopeTokens: number | undefined;
  readonly #run: KernelSession;
  readonly #shape: DecoderShape;
  /** For each group of attention layers, their fp16 keys and values. The system commits them only where they are written. */
  readonly #caches: Tensors[];
  readonly #recurrent: RecurrentCache | undefined;
  #logits = new Float32Array();

  constructor(run: KernelSession, shape: DecoderShape, options: { blockCount: number; slotCount?: number }) {
    this.blockCount = options.blockCount;
    this.shortRopeTokens = shape.shortRopeTokens;
    this.cacheGroups = cacheGroups(shape, this.traits, options.blockCount, options.slotCount);
    this.#run = run;
    this.#shape = shape;
    this.#caches = this.cacheGroups.flatMap(({ state, layers, blockCount }) => {
      if (state.kind === "recurrent") return [];
      const values = blockValues(shapeIn(shape, state));
      const cache = () => ({ data: new Uint16Array(blockCount * values), shape: [blockCount, values] });
      return [Object.fromEntries(layers.map((layer) => [cachePort(layer), cache()]))];
    });
    const last = this.cacheGroups[this.cacheGroups.length - 1];
    this.#recurrent = last.state.kind === "recurrent" ? new RecurrentCache(last.state, last) : undefined;
  }

  run(spans: Span[]): Logits[][] {
    const { vocabularySize } = this.#shape;
    const sizeOf = (some: Span[]) => vocabularySize * some.reduce((sum, { scored }) => sum + scored, 0);
    if (sizeOf(spans) > this.#logits.length) this.#logits = new Float32Array(sizeOf(spans));

    const rows = new Map<Span, Logits[]>();
    let end = 0;
    const passes = this.#recurrent ? passesOf(spans, this.#recurrent) : [spans];
    for (const pass of passes.filter(({ length }) => length > 0)) {
      const logits = this.#logits.subarray(end, end + sizeOf(pass));
      end += logits.length;
      this.#pass(pass, logits);
      const unclaimed = rowsOf(logits, vocabularySize).map((values) => ({ values }));
      for (const span of pass) rows.set(span, unclaimed.splice(0, span.scored));
    }
    return spans.map((span) => rows.get(span) ?? []);
  }

  copyBlock(from: number, to: number, group: number): void {
    if (group === this.#caches.length) this.#recurrent?.copy(from, to);
    for (const { data, shape } of Object.values(this.#caches[group] ?? {})) {
      data.copyWithin(to * shape[1], from * shape[1], (from + 1) * shape[1]);
    }
  }

  #pass(spans: Span[], logits: Float32Array): void {
    const { vocabularySize } = this.#shape;
    const inputs: Tensors = Object.assign(decoderFeeds(spans, this.#shape), ...this.#caches);
    const outputs: Tensors = { logits: { data: logits, shape: [1, logits.length / vocabularySize, vocabularySize] } };
    for (const group of this.#caches.keys()) {
      const { state } = this.cacheGroups[group];
      const plan = planAttention(spans, group, state);
      for (const table of PLAN_TABLES) inputs[groupPort(table, state)] = list(plan[table]);
    }
    if (this.#recurrent) {
      const states = this.#recurrent.tensors(this.#recurrent.arrange(spans));
      Object.assign(inputs, states, recurrentFeeds(spans));
      for (const name in states) outputs[updatedName(name)] = states[name];
    }
    this.#run(inputs, outputs);
  }
}
