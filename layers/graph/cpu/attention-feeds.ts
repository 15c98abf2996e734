import type { AttentionShape } from "../decoder.ts";
import type { Tensor, Tensors } from "../runtime.ts";
import { type AttentionPort, BLOCK_TOKENS, type PagePort, windowsOf, withinWindow } from "./paged-attention.ts";

type AttentionFeeds = Partial<Record<AttentionPort, Tensor>>;

/** A sequence's newest token, and the places in the cache of its blocks up to that token's. */
export interface Newest {
  position: number;
  places: number[];
}

/** The blocks that a token sees, and the first and last of their slots that it does. */
interface View {
  places: number[];
  first: number;
  last: number;
}

/** For the sequence at the front of the cache, to whose `start` tokens this pass adds `count`. */
export function fusedFeeds(start: number, count: number): AttentionFeeds {
  const length = start + count;
  return {
    fused: flag(true),
    lastPosition: table(Int32Array, [1], () => length - 1),
    length: table(Int32Array, [], () => length),
  };
}

/** For one token of the sequence at the front of a cache of `capacity` places. Windowed layers stay fused. */
export function inPlaceFeeds(position: number, shape: AttentionShape, capacity: number): AttentionFeeds {
  const laneMask = new Float32Array(capacity * BLOCK_TOKENS).fill(-Infinity, position + 1);
  return {
    ...fusedFeeds(position, 1),
    fused: flag(false),
    inPlace: flag(true),
    newRows: rowsAt([position], shape),
    laneMask: { data: laneMask, shape: [laneMask.length] },
  };
}

/** For one token of each of many sequences, in a cache of `capacity` places. */
export function pageFeeds(sequences: Newest[], shape: AttentionShape, capacity: number): Tensors {
  const slots = sequences.map(
    ({ position, places }) => places[places.length - 1] * BLOCK_TOKENS + (position % BLOCK_TOKENS),
  );
  const pages = windowsOf(shape).flatMap((window) => {
    const views = sequences.map((sequence) => viewOf(sequence, window));
    return Object.entries(viewFeeds(views, shape, capacity)).map(([name, feed]) => [withinWindow(name, window), feed]);
  });
  return { fused: flag(false), inPlace: flag(false), newRows: rowsAt(slots, shape), ...Object.fromEntries(pages) };
}

function rowsAt(slots: number[], { keyHeads }: AttentionShape): Tensor {
  const rows = slots.flatMap((slot) => Array.from({ length: keyHeads }, (_, head) => [0, head, slot]).flat());
  return { data: BigInt64Array.from(rows, BigInt), shape: [slots.length, keyHeads, 3] };
}

function viewOf({ position, places }: Newest, window = Infinity): View {
  const oldest = Math.max(0, position + 1 - window);
  const skipped = Math.floor(oldest / BLOCK_TOKENS);
  return { places: places.slice(skipped), first: oldest % BLOCK_TOKENS, last: position - skipped * BLOCK_TOKENS };
}

function viewFeeds(views: View[], { heads, keyHeads }: AttentionShape, capacity: number): Record<PagePort, Tensor> {
  const pages: { owner: number; index: number; place: number }[] = [];
  const pagesOf = views.map(({ places }, owner) =>
    places.map((place, index) => pages.push({ owner, index, place }) - 1),
  );
  const longest = Math.max(0, ...pagesOf.map(({ length }) => length));
  const group = heads / keyHeads;
  const slots = longest * BLOCK_TOKENS;
  // A shorter sequence is padded with its own first page, which the mask hides.
  const scoreRow = (owner: number, keyHead: number, member: number, index: number) =>
    (pagesOf[owner][index] ?? pagesOf[owner][0]) * heads + keyHead * group + member;

  return {
    tiles: table(Int32Array, [pages.length, keyHeads], (page, head) => head * capacity + pages[page].place),
    pageOwners: table(Int32Array, [pages.length], (page) => pages[page].owner),
    scoresBySequence: table(Int32Array, [views.length, keyHeads, group, longest], scoreRow),
    scoresByPage: table(Int32Array, [pages.length, keyHeads, group], (page, keyHead, member) => {
      const { owner, index } = pages[page];
      return (owner * heads + keyHead * group + member) * longest + index;
    }),
    mask: table(Float32Array, [views.length, 1, 1, slots], (owner, _head, _member, slot) => {
      return slot >= views[owner].first && slot <= views[owner].last ? 0 : -Infinity;
    }),
    ownership: table(Float32Array, [1, views.length, pages.length], (_, owner, page) =>
      Number(pages[page].owner === owner),
    ),
  };
}

function flag(value: boolean): Tensor {
  return { data: Uint8Array.of(Number(value)), shape: [] };
}

/** A tensor of up to four dimensions, from a function of the indices. */
function table(
  Type: Int32ArrayConstructor | Float32ArrayConstructor,
  shape: number[],
  valueAt: (i: number, j: number, k: number, l: number) => number,
): Tensor {
  const [first = 1, second = 1, third = 1, fourth = 1] = shape;
  const data = new Type(first * second * third * fourth);
  let index = 0;
  for (let i = 0; i < first; i++) {
    for (let j = 0; j < second; j++) {
      for (let k = 0; k < third; k++) {
        for (let l = 0; l < fourth; l++) data[index++] = valueAt(i, j, k, l);
      }
    }
  }
  return { data, shape };
}
