import fc from "fast-check";
import { expect, test } from "vitest";
import { KvCache } from "../../layers/graph/cpu/kv-cache.ts";
import { BLOCK_TOKENS } from "../../layers/graph/cpu/paged-attention.ts";
import { range } from "../support/random.js";

const SHAPE = { layers: 2, keyHeads: 2, headSize: 1 };
const BLOCKS = 12;

function tilesAt({ tensors, capacity }, place) {
  return Object.values(tensors).flatMap(({ data }) =>
    range(SHAPE.keyHeads).map((head) =>
      data.subarray((head * capacity + place) * BLOCK_TOKENS).subarray(0, BLOCK_TOKENS),
    ),
  );
}

test("a block keeps its contents however the lanes grow or shrink and its blocks move", () => {
  const uses = fc.array(
    fc.record({
      blocks: fc.shuffledSubarray(range(BLOCKS), { minLength: 1 }),
      room: fc.constantFrom("ample", "snug"),
      toFront: fc.boolean(),
    }),
  );
  fc.assert(
    fc.property(uses, (uses) => {
      const cache = new KvCache(SHAPE, BLOCKS);
      const written = new Set();
      for (const { blocks, room, toFront } of uses) {
        cache.hold(new Set(blocks), room);
        if (room === "snug") expect(cache.capacity).toBeLessThanOrEqual(blocks.length + 1);
        if (toFront) cache.bringToFront(blocks);
        const places = cache.placesOf(blocks);
        if (toFront) expect(places).toEqual(range(blocks.length));
        for (const [index, block] of blocks.entries()) {
          const tiles = tilesAt(cache, places[index]);
          if (!written.has(block)) for (const [lane, tile] of tiles.entries()) tile.fill(100 * block + lane);
          written.add(block);
          expect(tiles.every((tile, lane) => tile.every((value) => value === 100 * block + lane))).toBe(true);
        }
      }
    }),
  );
});
