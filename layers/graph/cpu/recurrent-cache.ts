import type { Span } from "../decoder/decoder-session.ts";
import type { CacheGroup, RecurrentState } from "../decoder/layer-state.ts";
import { SEQUENCES_PORT, stateTensors } from "../decoder/recurrent-layer.ts";
import type { Tensors } from "../runtime.ts";
import { elementCount } from "../weights/weight.ts";

/** The adjacent rows that a pass updates. */
interface Rows {
  first: number;
  count: number;
}

interface StateTensor {
  name: string;
  shape: number[];
  rowLength: number;
  /** The operating system commits its memory only where it is written. */
  data: Float32Array;
}

/** Passes whose spans have one length: the decodes share the first, and each prefill has its own. */
export function passesOf(spans: Span[], recurrent?: RecurrentCache): Span[][] {
  const decodes = spans.filter(({ tokens }) => tokens.length === 1);
  const prefills = spans.filter((span) => !decodes.includes(span)).map((span) => [span]);
  return [recurrent?.inOrder(decodes) ?? decodes, ...prefills];
}

/** The spans must have the same length. */
export function recurrentFeeds(spans: Span[]): Tensors {
  const data = BigInt64Array.from([spans.length, spans[0].tokens.length, -1], BigInt);
  return { [SEQUENCES_PORT.name]: { data, shape: [3] } };
}

/**
 * The memory of the recurrent layers' slots. A slot has the same row in every state tensor. A batch needs adjacent
 * rows, so slots are moved between rows, which block tables never see. A move copies tens of megabytes.
 */
export class RecurrentCache {
  readonly #tensors: StateTensor[];
  /** The row of each slot. */
  readonly #rows: number[];
  readonly #spare: Float32Array;

  constructor(state: RecurrentState, { layers, blockCount }: CacheGroup) {
    this.#tensors = layers
      .flatMap((layer) => stateTensors(state, layer))
      .map(([name, shape]) => {
        const rowLength = elementCount(shape);
        return { name, shape, rowLength, data: new Float32Array(blockCount * rowLength) };
      });
    this.#rows = [...Array(blockCount).keys()];
    this.#spare = new Float32Array(Math.max(...this.#tensors.map(({ rowLength }) => rowLength)));
  }

  /** The order of a batch in which the fewest slots must move: one when a sequence joins or leaves, and else none. */
  inOrder(spans: Span[]): Span[] {
    const outside = spans.filter((span) => this.#rowOf(span) >= spans.length);
    return spans.map((_, row) => spans.find((span) => this.#rowOf(span) === row) ?? outside.splice(0, 1)[0]);
  }

  /** Moves a batch's slots into the first rows. A lone sequence stays where it is. A new one starts from zeros. */
  arrange(spans: Span[]): Rows {
    const first = spans.length === 1 ? this.#rowOf(spans[0]) : 0;
    for (const [index, span] of spans.entries()) {
      const row = first + index;
      if (this.#rowOf(span) !== row) this.#swap(this.#rowOf(span), row);
      if (span.start === 0) for (const tensor of this.#tensors) rowsOf(tensor, row).fill(0);
    }
    return { first, count: spans.length };
  }

  copy(from: number, to: number): void {
    for (const tensor of this.#tensors) rowsOf(tensor, this.#rows[to]).set(rowsOf(tensor, this.#rows[from]));
  }

  tensors({ first, count }: Rows): Tensors {
    const viewOf = (tensor: StateTensor) => ({ data: rowsOf(tensor, first, count), shape: [count, ...tensor.shape] });
    return Object.fromEntries(this.#tensors.map((tensor) => [tensor.name, viewOf(tensor)]));
  }

  /** The recurrent group is the last, and its table is one slot. */
  #rowOf({ blockTables }: Span): number {
    return this.#rows[blockTables[blockTables.length - 1][0]];
  }

  #swap(a: number, b: number): void {
    for (const tensor of this.#tensors) {
      this.#spare.set(rowsOf(tensor, a));
      rowsOf(tensor, a).set(rowsOf(tensor, b));
      rowsOf(tensor, b).set(this.#spare.subarray(0, tensor.rowLength));
    }
    const [slotA, slotB] = [this.#rows.indexOf(a), this.#rows.indexOf(b)];
    [this.#rows[slotA], this.#rows[slotB]] = [b, a];
  }
}

function rowsOf({ data, rowLength }: StateTensor, first: number, count = 1): Float32Array {
  return data.subarray(first * rowLength, (first + count) * rowLength);
}
