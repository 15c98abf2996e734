import { hash } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { PilotlightError } from "../../layers/core/errors.ts";
import { parseHubName } from "../../layers/core/model-name.ts";
import { openBlobs } from "../../layers/store/blobs/open.ts";
import { LocalCopies, locate } from "../../layers/store/cache/local-copies.ts";
import { digesterOf } from "../../layers/store/digest.ts";
import { prune } from "../../layers/store/maintenance/prune.ts";
import { FileTransfer } from "../../layers/store/pull/file-transfer.ts";
import { Store } from "../../layers/store/store.ts";
import { combineCrc32 } from "../../layers/system/checksum.ts";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { keysOf, noise, openTestStore } from "../support/servers/store.js";

vi.mock("../../layers/store/digest.ts", { spy: true });

const MODEL = "acme/tiny";
/** Three ranges, and parts that end elsewhere. */
const WEIGHTS = noise("weights", 18e6);
const SIZES = { smallBytes: 1000, partBytes: 3e6, verifyBytes: 7e6 };
const BLOB = `blobs/sha256/${hash("sha256", WEIGHTS)}`;
const CHECKSUM = `checksums/${BLOB}.json`;

const newFolder = scratchFolders();
let hub;
let root;
let store;
let pull;
let cache;
beforeEach(async () => {
  hub = await startFakeHub();
  hub.push(MODEL, { "model.safetensors": WEIGHTS });
  root = newFolder();
  const wrap = (blobs) => ({ ...blobs, isLocal: false });
  ({ store, pull } = await openTestStore(root, { url: hub.url }, { sizes: SIZES, wrap }));
  cache = new Store(await openBlobs(newFolder()));
  await pull(MODEL);
});
afterEach(() => hub.close());

async function load(onStatus = () => {}) {
  const { files } = await store.find(parseHubName(MODEL));
  digesterOf.mockClear();
  await new LocalCopies(store, cache).fetch(MODEL, files, onStatus);
  const isWhole = readFileSync(locate(cache, files).get("model.safetensors")).equals(WEIGHTS);
  return { isWhole, wasHashed: digesterOf.mock.calls.length > 0 };
}

test("the CRC-32s of any ranges combine to zlib's of the whole", () => {
  const cuts = fc.array(fc.integer({ min: 0, max: 300_000 }), { maxLength: 6 });
  const joins = fc.property(cuts, (lengths) => {
    let end = 0;
    const ranges = lengths.map((length) => {
      const start = end;
      end += length;
      return { start, end, crc32: crc32(WEIGHTS.subarray(start, end)) };
    });
    expect(combineCrc32(ranges)).toBe(crc32(WEIGHTS.subarray(0, end)));
  });
  fc.assert(joins, { seed: 1 });
});

test("a copy that has the checksum of its pull is not hashed", async () => {
  expect(JSON.parse(readFileSync(join(root, CHECKSUM)))).toEqual({ formatVersion: 1, crc32: crc32(WEIGHTS) });
  expect(await load()).toEqual({ isWhole: true, wasHashed: false });
});

test("nor is one whose pull hashed it in several steps", async () => {
  rmSync(join(root, CHECKSUM));
  vi.spyOn(FileTransfer.prototype, "fitsInMemory").mockReturnValueOnce(false);
  await pull(MODEL, { force: true });
  expect(await load()).toEqual({ isWhole: true, wasHashed: false });
});

const CHECKSUM_FAULTS = [
  ["missing, as in an earlier release's store", (path) => rmSync(path)],
  ["unreadable", (path) => writeFileSync(path, "{")],
  ["wrong", (path) => writeFileSync(path, JSON.stringify({ formatVersion: 1, crc32: 7 }))],
];

test.each(CHECKSUM_FAULTS)("an intact blob whose checksum is %s is hashed, and loads", async (_, spoil) => {
  spoil(join(root, CHECKSUM));
  expect(await load()).toEqual({ isWhole: true, wasHashed: true });
});

test.each([["right", () => {}], ...CHECKSUM_FAULTS])(
  "a blob with one wrong bit, whose checksum is %s, is refused and not kept",
  async (_, spoil) => {
    spoil(join(root, CHECKSUM));
    writeFileSync(join(root, BLOB), Buffer.from(WEIGHTS).fill(WEIGHTS[9e6] ^ 1, 9e6, 9e6 + 1));
    await expect(load()).rejects.toThrow(/"model.safetensors" is damaged.*pull --force/);
    expect(await keysOf(cache.blobs, "")).toEqual([]);
  },
);

test("a range that breaks off starts over, and is counted once", async () => {
  const { read } = store.blobs;
  let isFirst = true;
  store.blobs.read = async function* (key, range) {
    yield* read(key, range);
    if (key !== BLOB || !isFirst) return;
    isFirst = false;
    throw new PilotlightError("store_unavailable", "The connection broke.");
  };
  const progress = [];
  expect(await load((status) => progress.push(status.progress.doneBytes))).toEqual({ isWhole: true, wasHashed: false });
  expect([isFirst, Math.max(...progress)]).toEqual([false, WEIGHTS.length]);
});

test("a checksum is pruned with its blob, and no sooner", async () => {
  await prune(store);
  expect(await keysOf(store.blobs, "checksums/")).toEqual([CHECKSUM]);
  rmSync(join(root, "manifests"), { recursive: true });
  await prune(store, { dryRun: true });
  expect(await keysOf(store.blobs, "checksums/")).toEqual([CHECKSUM]);
  await prune(store);
  expect(await keysOf(store.blobs, "checksums/")).toEqual([]);
});
