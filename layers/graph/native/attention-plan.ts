// Divides a pass's attention among the kernel's tasks. kernels/kernels.h has the same tables as structs.
// Positions count from the start of a sequence's block table.

import type { Span } from "../decoder/decoder-session.ts";
import { bidirectionalTokensOf, freedBlocks, type LayerState, windowOf } from "../decoder/layer-state.ts";
import { TRAITS } from "../target.ts";

const { blockTokens } = TRAITS.cpu;

/** A context is cut into partitions of at least so many blocks, which grow so that it has no more than so many. */
const MIN_PARTITION_BLOCKS = 4;
const MAX_PARTITIONS = 16;

/** More tokens would leave a prefill too few tasks for its threads. Twelve fill the kernel's tiles. */
const MAX_READERS = 12;

export const PLAN_TABLES = ["queries", "partitions", "readers", "blocks"] as const;

export interface AttentionPlan extends Record<(typeof PLAN_TABLES)[number], number[]> {
  /** For each token: its slot in the cache, the first and last positions that it sees, its first partial, and their count. */
  queries: number[];
  /** For each task: the position of its first key, and the start and length of its `blocks` and of its `readers`. */
  partitions: number[];
  /** A token that reads a partition, and the partial result that this gives it. */
  readers: number[];
  blocks: number[];
}

interface Partition {
  position: number;
  blocks: number[];
  readers: [token: number, partial: number][];
}

/** Tokens of any sequences that have the same blocks read them together, as a shared system prompt's. */
export function planAttention(spans: Span[], group: number, state: LayerState): AttentionPlan {
  const partitions = new Map<string, Partition>();
  const queries: number[][] = [];
  let partials = 0;

  for (const span of spans) {
    const start = span.start - freedBlocks(state, span.start, blockTokens) * blockTokens;
    const end = start + span.tokens.length;
    const table = span.blockTables[group].slice(0, Math.ceil(end / blockTokens));
    // The cache manager gives such an image a span of its own.
    const seesWholeSpan = span.inputEmbeds && bidirectionalTokensOf(state) > 0;

    for (let position = start; position < end; position++) {
      const first = Math.max(0, position + 1 - windowOf(state));
      const last = seesWholeSpan ? end - 1 : position;
      const size = partitionBlocks(last);
      const firstPartial = partials;
      for (let at = size * Math.floor(first / blockTokens / size); at * blockTokens <= last; at += size) {
        const blocks = table.slice(at, Math.min(at + size, Math.floor(last / blockTokens) + 1));
        const key = `${at} ${blocks}`;
        const partition = partitions.get(key) ?? { position: at * blockTokens, blocks, readers: [] };
        partitions.set(key, partition);
        partition.readers.push([queries.length, partials++]);
      }
      const slot = table[Math.floor(position / blockTokens)] * blockTokens + (position % blockTokens);
      queries.push([slot, first, last, firstPartial, partials - firstPartial]);
    }
  }
  return { queries: queries.flat(), ...tablesOf([...partitions.values()]) };
}

/** It depends on the token's position alone, and so its result does not depend on the rest of the pass. */
function partitionBlocks(position: number): number {
  const blocks = Math.floor(position / blockTokens) + 1;
  return Math.max(MIN_PARTITION_BLOCKS, 2 ** Math.ceil(Math.log2(blocks / MAX_PARTITIONS)));
}

function tablesOf(all: Partition[]): Omit<AttentionPlan, "queries"> {
  const tables: Omit<AttentionPlan, "queries"> = { partitions: [], readers: [], blocks: [] };
  for (const { position, blocks, readers } of all) {
    for (let at = 0; at < readers.length; at += MAX_READERS) {
      const some = readers.slice(at, at + MAX_READERS);
      tables.partitions.push(position, tables.blocks.length, blocks.length, tables.readers.length / 2, some.length);
      tables.readers.push(...some.flat());
    }
    tables.blocks.push(...blocks);
  }
  return tables;
}
