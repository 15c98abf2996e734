import { type AttentionPort, type AttentionShape, BLOCK_TOKENS } from "./paged-attention.ts";
import type { Feed } from "./session.ts";

/** Tokens that follow `start` others of their sequence, whose keys and values are in `blocks`. */
export interface Span {
  tokens: number[];
  start: number;
  blocks: number[];
}

/** Up to here, copying a lone sequence's past costs less than the extra nodes of going page by page. */
const SHORT_PAST_TOKENS = 192;

const NO_SPAN: Span = { tokens: [], start: 0, blocks: [] };

/** The row of a layer's cache for the token at `position`. The values' heads are numbered after the keys'. */
export function cacheRow(blocks: number[], position: number, head: number, keyHeads: number): number {
  const block = blocks[Math.floor(position / BLOCK_TOKENS)];
  return (block * 2 * keyHeads + head) * BLOCK_TOKENS + (position % BLOCK_TOKENS);
}

/** A pass is either one span, or any number of spans of one token each. The unused path gets empty feeds. */
export function attentionFeeds(spans: Span[], shape: AttentionShape): Record<AttentionPort, Feed> {
  const [first] = spans;
  const paged = spans.length > 1 || (first.tokens.length === 1 && first.start > SHORT_PAST_TOKENS);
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

function pageFeeds(spans: Span[], { heads, keyHeads, headSize }: AttentionShape) {
  // The scatter writes token i into page i, so the pages that take a new token come first.
  const pages = spans.map(({ start }, owner) => ({ owner, index: Math.floor(start / BLOCK_TOKENS) }));
  const pagesOf = spans.map((_, owner) => {
    const earlier = Array.from({ length: pages[owner].index }, (_, index) => pages.push({ owner, index }) - 1);
    return [...earlier, owner];
  });
  const longest = Math.max(0, ...pagesOf.map(({ length }) => length));
  const group = heads / keyHeads;

  const pageRows = (firstHead: number) =>
    table(Int32Array, [pages.length, keyHeads], (page, head) => {
      const { owner, index } = pages[page];
      return cacheRow(spans[owner].blocks, index * BLOCK_TOKENS, firstHead + head, keyHeads) / BLOCK_TOKENS;
    });
  const slots = table(Int32Array, [spans.length, keyHeads, headSize], (owner) => spans[owner].start % BLOCK_TOKENS);

  return {
    keyPages: pageRows(0),
    valuePages: pageRows(keyHeads),
    pageOwners: table(Int32Array, [pages.length], (page) => pages[page].owner),
    newSlots: { data: slots.data, shape: [spans.length, keyHeads, 1, headSize] },
    // A shorter sequence is padded with its own last page, which the mask hides.
    scoresBySequence: table(Int32Array, [spans.length, heads, longest], (owner, head, index) => {
      return (pagesOf[owner][index] ?? owner) * heads + head;
    }),
    scoresByPage: table(Int32Array, [pages.length, keyHeads, group], (page, keyHead, member) => {
      const { owner, index } = pages[page];
      return (owner * heads + keyHead * group + member) * longest + index;
    }),
    mask: table(Float32Array, [spans.length, 1, longest * BLOCK_TOKENS], (owner, _, position) => {
      return position <= spans[owner].start ? 0 : -Infinity;
    }),
    ownership: table(Float32Array, [spans.length, pages.length], (owner, page) => Number(pages[page].owner === owner)),
  };
}

/** A tensor of up to three dimensions, from a function of the indices. */
function table(
  Type: Int32ArrayConstructor | Float32ArrayConstructor,
  shape: number[],
  valueAt: (i: number, j: number, k: number) => number,
): Feed {
  const [planes = 1, rows = 1, columns = 1] = shape;
  const data = new Type(planes * rows * columns);
  let index = 0;
  for (let i = 0; i < planes; i++) {
    for (let j = 0; j < rows; j++) {
      for (let k = 0; k < columns; k++) data[index++] = valueAt(i, j, k);
    }
  }
  return { data, shape };
}
