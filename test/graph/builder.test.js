import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { Compiled, findCompiledGraph } from "../../layers/engine/load/graph-cache.ts";
import { DownloadingFiles } from "../../layers/formats/downloading-files.ts";
import { openCheckpoint } from "../../layers/graph/checkpoint/open-checkpoint.ts";
import { GraphBuilder } from "../../layers/graph/ops/builder.ts";
import { splitRange } from "../../layers/store/blobs/read-ahead.ts";
import { range } from "../support/data/random.js";
import { flipBit } from "../support/engine/machine.js";
import { writeSafetensors } from "../support/models/safetensors.js";
import { scratchFolders } from "../support/scratch.js";
import { until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const PAGE = { type: "float32", shape: [1024] };
const pageOf = (value) => new Float32Array(1024).fill(value);
const pagesOf = (values) => Buffer.concat(values.map((value) => Buffer.from(pageOf(value).buffer)));

function graphOf(count, chunksOf) {
  const graph = new GraphBuilder(21);
  for (const index of range(count)) graph.weights([PAGE], () => chunksOf(index));
  return graph;
}

test("several weights are saved at once, but not all, and each lies in its place", async () => {
  const running = { now: 0, most: 0 };
  const progress = [];
  const folder = newFolder();
  await graphOf(40, async function* (index) {
    running.most = Math.max(running.most, ++running.now);
    await setImmediate();
    yield [pageOf(index)];
    running.now--;
  }).save(folder, (doneBytes) => progress.push(doneBytes));
  expect(running.most).toBeGreaterThan(1);
  expect(running.most).toBeLessThanOrEqual(12);
  expect(readFileSync(join(folder, "weights.bin")).equals(pagesOf(range(40)))).toBe(true);
  expect(progress).toEqual(progress.toSorted((a, b) => a - b));
  expect(progress.at(-1)).toBe(40 * 4096);
});

test("one weight's failure is the save's, once the others have stopped", async () => {
  const fault = new Error("unreadable");
  const counts = { started: 0, ended: 0 };
  const graph = graphOf(40, async function* (index) {
    counts.started++;
    try {
      if (index === 1) throw fault;
      yield [pageOf(index)];
    } finally {
      counts.ended++;
    }
  });
  await expect(graph.save(newFolder())).rejects.toBe(fault);
  expect(counts.started).toBeLessThan(40);
  expect(counts.ended).toBe(counts.started);
});

/** Starts to compile 40 tensors, in the reverse of their order in a file of which nothing has arrived yet. */
function compileDownloading() {
  const [staging, cacheFolder] = [newFolder(), newFolder()];
  const tensors = range(40).map((index) => ({ name: `t${index}`, shape: [1024], values: pageOf(index) }));
  writeSafetensors(join(staging, "hub"), tensors.toReversed(), "BF16");
  const bytes = readFileSync(join(staging, "hub"));
  const ranges = [...splitRange({ start: 0, end: bytes.length }, 1500)];
  const parts = ranges.map((part) => ({ ...part, path: join(staging, String(part.start)) }));
  const file = { name: "model.safetensors", path: join(staging, "blob"), sizeBytes: bytes.length, parts };
  const files = new DownloadingFiles(new Map([[file.name, file.path]]), [file]);

  const read = new Set();
  async function build() {
    const checkpoint = await openCheckpoint(files);
    return graphOf(40, async function* (index) {
      for await (const chunk of checkpoint.get(`t${index}`, [1024]).chunks()) yield [chunk];
      read.add(index);
    });
  }
  let grant;
  const context = {
    model: { id: "tiny", revision: "r", files, download: { files: [file], scratchFolder: newFolder() } },
    options: { cacheFolder, device: "cpu", precision: "fp32" },
    hooks: { onStatus() {}, request: () => new Promise((resolve) => (grant = resolve)) },
  };
  return {
    parts,
    read,
    graphs: join(cacheFolder, "graphs"),
    ended: findCompiledGraph(context, build).catch((error) => error),
    stage: (some) => some.map(({ path, start, end }) => writeFileSync(path, bytes.subarray(start, end))),
    verify({ pruned = false } = {}) {
      if (!pruned) writeFileSync(file.path, bytes);
      for (const { path } of parts) rmSync(path, { force: true });
      grant();
    },
  };
}

test("the tensors that have arrived are compiled first, and the rest from the joined file", async () => {
  const { parts, read, graphs, ended, stage, verify } = compileDownloading();
  stage(parts.slice(0, 30));
  await until(() => read.has(30));
  expect([read.has(0), existsSync(graphs)]).toEqual([false, false]);
  verify();
  expect(await ended).toBeInstanceOf(Compiled);
  const weights = readFileSync(join(graphs, readdirSync(graphs)[0], "weights.bin"));
  expect(weights.equals(pagesOf(range(40)))).toBe(true);
});

test("no graph is published from a part that differs from the file that passed its hash", async () => {
  const { parts, read, graphs, ended, stage, verify } = compileDownloading();
  stage(parts.slice(1));
  flipBit(parts[20].path);
  stage(parts.slice(0, 1));
  await until(() => read.size === 40);
  verify();
  expect(await ended).toMatchObject({ code: "bad_download" });
  expect(existsSync(graphs)).toBe(false);
});

test("a file that is pruned as soon as it has arrived is not waited for", async () => {
  const { parts, read, ended, stage, verify } = compileDownloading();
  stage(parts.slice(0, 30));
  await until(() => read.has(30));
  verify({ pruned: true });
  expect(await ended).toMatchObject({ code: "ENOENT" });
});
