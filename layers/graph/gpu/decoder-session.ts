import type { DecoderShape } from "../decoder/decoder.ts";
import { type DecoderSession, decoderFeeds, type Logits, Overflow, type Span } from "../decoder/decoder-session.ts";
import { type CacheGroup, cacheGroups, freedBlocks, groupPort } from "../decoder/layer-state.ts";
import { list, type Tensor } from "../runtime.ts";
import type { DeviceTraits } from "../target.ts";
import { rowsOf } from "../weights/rows.ts";
import type { AttentionPort } from "./decoder.ts";
import { type DrawnRow, drawFeeds, drawnToken } from "./draws.ts";
import { GROUP_TOKENS, groupCount } from "./selection.ts";
import type { GpuSession } from "./session.ts";

/** Every row copies back as many logit groups as the pass's longest shortlist, so a long one slows every row. */
const MAX_SHORTLIST = 256;

const ONE_LOGIT = { scored: 1, shortlist: 1, draws: undefined };

const NO_VALUES = new Float32Array(0);
const NOT_FINITE: Logits = { values: NO_VALUES };
/** A row of which top-p or min-p kept no draw. */
const UNDECIDED: Logits = { values: NO_VALUES };

/** Runs a whole step, prefills and decodes alike, in one pass. */
export class GpuDecoderSession implements DecoderSession {
  readonly traits: DeviceTraits;
  readonly blockCount: number;
  readonly cacheGroups: CacheGroup[];
  readonly shortRopeTokens: number | undefined;
  readonly #session: GpuSession;
  readonly #shape: DecoderShape;

  constructor(session: GpuSession, shape: DecoderShape, traits: DeviceTraits, blockCount: number) {
    this.traits = traits;
    this.blockCount = blockCount;
    this.shortRopeTokens = shape.shortRopeTokens;
    this.cacheGroups = cacheGroups(shape, traits, blockCount);
    this.#session = session;
    this.#shape = shape;
  }

  run(spans: Span[]): Logits[][] {
    if (spans.length === 0) return [];
    // Every span is scored, so that an overflow shows in the step in which it reaches the KV cache.
    const rows = this.#pass(spans.map((span) => (span.scored > 0 ? span : { ...span, ...ONE_LOGIT })));
    const overflowed = spans.flatMap((_, index) => (rows[index].includes(NOT_FINITE) ? index : []));
    if (overflowed.length > 0) throw new Overflow(overflowed);

    // A second pass writes the same keys and values again, and gives the sampler every logit to go on with.
    const undecided = spans.filter((_, index) => rows[index].includes(UNDECIDED));
    const again = undecided.length > 0 ? this.#pass(undecided.map((span) => ({ ...span, draws: undefined }))) : [];
    return spans.map((span, index) => again[undecided.indexOf(span)] ?? rows[index].slice(0, span.scored));
  }

  close(): void {
    this.#session.close();
  }

  #pass(spans: Span[]): Logits[][] {
    const size = this.#shape.vocabularySize;
    const limit = Math.min(MAX_SHORTLIST, groupCount(size));
    const isShortlisted = ({ shortlist = Infinity }: Span) => shortlist <= limit;
    const drawnRows: DrawnRow[] = [];
    const wholeRows: number[] = [];
    let [rowCount, longest] = [0, 1];
    for (const span of spans) {
      for (let offset = 0; offset < span.scored; offset++, rowCount++) {
        if (span.draws) drawnRows.push({ row: rowCount, offset, draws: span.draws });
        else if (isShortlisted(span)) longest = Math.max(longest, span.shortlist ?? 1);
        else wholeRows.push(rowCount);
      }
    }

    const outputs = this.#session({
      ...decoderFeeds(spans, this.#shape),
      ...attentionFeeds(spans),
      ...Object.fromEntries(this.cacheGroups.map((_, group) => this.#blockTableFeed(spans, group))),
      ...drawFeeds(drawnRows),
      groupsWanted: { data: BigInt64Array.of(BigInt(longest)), shape: [1] },
      wholeRows: list(wholeRows),
    });
    const bestGroups = outputs.bestGroups as BigInt64Array;
    const bestLogits = rowsOf(outputs.bestLogits as Float32Array, longest * GROUP_TOKENS);
    const wholeLogits = rowsOf(outputs.wholeLogits as Float32Array, size);
    const drawn =
      drawnRows.length > 0 ? rowsOf(outputs.drawn as Float32Array, outputs.drawn.length / drawnRows.length) : [];

    const next = { row: 0, whole: 0, drawn: 0 };
    function nextRow(span: Span): Logits {
      const row = next.row++;
      const logits = read(span, row);
      return Number.isFinite(maximumOf(bestLogits[row], 0)) ? logits : NOT_FINITE;
    }
    function read(span: Span, row: number): Logits {
      const { draws, shortlist = 0 } = span;
      if (draws) {
        const sampled = drawnToken(drawn[next.drawn++], draws);
        return sampled === undefined ? UNDECIDED : { values: NO_VALUES, sampled };
      }
      if (!isShortlisted(span)) return { values: wholeLogits[next.whole++] };
      return shortlistOf(bestGroups.subarray(row * longest, row * longest + shortlist), bestLogits[row]);
    }
    return spans.map((span) => Array.from({ length: span.scored }, () => nextRow(span)));
  }

  /**
   * The operator finds a block by absolute position, and some of its kernels read the blocks before a window and then
   * mask them. So a freed entry repeats the sequence's own first block: it is in bounds, and its values are finite.
   */
  #blockTableFeed(spans: Span[], group: number): [string, Tensor] {
    const { state } = this.cacheGroups[group];
    const freed = spans.map(({ start }) => freedBlocks(state, start, this.traits.blockTokens));
    const width = Math.max(...spans.map(({ blockTables }, row) => freed[row] + blockTables[group].length));
    const data = new Int32Array(spans.length * width);
    for (const [row, { blockTables }] of spans.entries()) {
      const firstKept = row * width + freed[row];
      data.fill(blockTables[group][0], row * width, firstKept).set(blockTables[group], firstKept);
    }
    return [groupPort("blockTable", state), { data, shape: [spans.length, width] }];
  }
}

function attentionFeeds(spans: Span[]): Record<AttentionPort, Tensor> {
  const boundaries = [0];
  for (const [index, { tokens }] of spans.entries()) boundaries.push(boundaries[index] + tokens.length);
  const maxTokens = Math.max(...spans.map(({ tokens }) => tokens.length));
  const longest = Math.max(...spans.map(({ start, tokens }) => start + tokens.length));
  return {
    boundaries: list(boundaries),
    pastLengths: list(spans.map(({ start }) => start)),
    // The last is a lower bound, which lets CUDA split a long context among its multiprocessors.
    bounds: list([maxTokens, longest, longest]),
  };
}

/** NaN if any of the group's logits is. */
function maximumOf(logits: Float32Array, rank: number): number {
  let largest = -Infinity;
  for (let index = 0; index < GROUP_TOKENS; index++) largest = Math.max(largest, logits[rank * GROUP_TOKENS + index]);
  return largest;
}

/** The logit groups come best first. Each has a logit as large as the last one's maximum, so none below that counts. */
function shortlistOf(groups: BigInt64Array, logits: Float32Array): Logits {
  const floor = maximumOf(logits, groups.length - 1);
  const entries: { token: number; value: number }[] = [];
  for (let index = 0, end = groups.length * GROUP_TOKENS; index < end; index++) {
    if (logits[index] < floor) continue;
    const token = Number(groups[Math.floor(index / GROUP_TOKENS)]) * GROUP_TOKENS + (index % GROUP_TOKENS);
    entries.push({ token, value: logits[index] });
  }
  entries.sort((a, b) => a.token - b.token);
  return { values: new Float32Array(entries.map(({ value }) => value)), tokens: entries.map(({ token }) => token) };
}
