import { type AttentionPort, type AttentionShape, BLOCK_TOKENS } from "./paged-attention.ts";
import type { Feed } from "./session.ts";

/** Tokens that follow `start` others of their sequence, whose keys and values are in `blocks`. */
export interface Span {
  tokens: number[];
  start: number;
  blocks: number[];
}

const NO_SPAN: Span = { tokens: [], start: 0, blocks: [] };

/** The row of a layer's cache for the token at `position`. The values' heads are numbered after the keys'. */
export function cacheRow(blocks: number[], position: number, head: number, keyHeads: number): number {
  const block = blocks[Math.floor(position / BLOCK_TOKENS)];
  return (block * 2 * keyHeads + head) * BLOCK_TOKENS + (position % BLOCK_TOKENS);
}

/** A pass is either one span, or any number of spans of one token each. The unused path gets empty feeds. */
export function attentionFeeds(spans: Span[], shape: AttentionShape): Record<AttentionPort, Feed> {
  const [first] = spans;
  const paged = first.tokens.length === 1;
  return {
    paged: { data: Uint8Array.of(Number(paged)), shape: [] },
    ...fusedFeeds(paged ? NO_SPAN : first, shape),
    ...pageFeeds(paged ? spans : [], shape),
  };
}

function fusedFeeds({ tokens, start, blocks }: Span, { keyHeads }: AttentionShape) {
  const length = start + tokens.length;
  const pastRows = (firstHead: number) =>
    table(Int32Array, [1, keyHeads, start], (_, head, position) =>
      cacheRow(blocks, position, firstHead + head, keyHeads),
    );
  return {
    pastKeys: pastRows(0),
    pastValues: pastRows(keyHeads),
    lastPosition: table(Int32Array, [1], () => length - 1),
    length: table(Int32Array, [], () => length),
  };
}

function pageFeeds(spans: Span[], { heads, keyHeads }: AttentionShape) {
  const pages: { owner: number; index: number }[] = [];
  const pagesOf = spans.map(({ start }, owner) => {
    const length = Math.max(1, Math.ceil(start / BLOCK_TOKENS));
    return Array.from({ length }, (_, index) => pages.push({ owner, index }) - 1);
  });
  const longest = Math.max(0, ...pagesOf.map(({ length }) => length));
  const group = heads / keyHeads;

  const pageRows = (firstHead: number) =>
    table(Int32Array, [pages.length, keyHeads], (page, head) => {
      const { owner, index } = pages[page];
      return cacheRow(spans[owner].blocks, index * BLOCK_TOKENS, firstHead + head, keyHeads) / BLOCK_TOKENS;
    });
  const slots = longest * BLOCK_TOKENS;

  return {
    keyPages: pageRows(0),
    valuePages: pageRows(keyHeads),
    pageOwners: table(Int32Array, [pages.length], (page) => pages[page].owner),
    // A shorter sequence is padded with its own first page, which the mask hides.
    scoresBySequence: table(Int32Array, [spans.length, keyHeads, group, longest], (owner, keyHead, member, index) => {
      return (pagesOf[owner][index] ?? pagesOf[owner][0]) * heads + keyHead * group + member;
    }),
    scoresByPage: table(Int32Array, [pages.length, keyHeads, group], (page, keyHead, member) => {
      const { owner, index } = pages[page];
      return (owner * heads + keyHead * group + member) * longest + index;
    }),
    mask: table(Float32Array, [spans.length, 1, 1, slots], (owner, _head, _member, position) => {
      return position < spans[owner].start ? 0 : -Infinity;
    }),
    slotsAndOne: { data: BigInt64Array.of(BigInt(slots), 1n), shape: [2] },
    ownership: table(Float32Array, [spans.length, pages.length], (owner, page) => Number(pages[page].owner === owner)),
  };
}

/** A tensor of up to four dimensions, from a function of the indices. */
function table(
  Type: Int32ArrayConstructor | Float32ArrayConstructor,
  shape: number[],
  valueAt: (i: number, j: number, k: number, l: number) => number,
): Feed {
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
