// Prints Pilotlight's divergence in each window. It is a program, since only a process's end frees a graph's memory.
// Arguments: the model's folder, its compiled graph's, the threads, and the reference's windows in JSON.

import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { openDecoder } from "../../../dist/layers/graph/device/open-decoder.js";
import { readTextSpec } from "../../../dist/layers/models/text/text-spec.js";
import { range } from "../../support/data/random.js";
import { divergence, mean, readRows } from "./accuracy.js";

const [folder, graphFolder, threads] = process.argv.slice(2);
const windows = JSON.parse(process.argv[5]);

const { shape } = await readTextSpec(new Map(readdirSync(folder).map((name) => [name, join(folder, name)])));
// Enough for a window in blocks of 16 tokens, or of more.
const blockCount = windows[0].tokens.length / 16;
const native = basename(graphFolder).includes("-cpu_native-");
const decoder = await openDecoder(graphFolder, shape, { device: "cpu", native, blockCount, threads: Number(threads) });
const { blockTokens, maxPrefillTokens } = decoder.traits;

const divergences = windows.map(({ tokens, path }) => {
  const exact = readRows(path, tokens.length);
  const blockTables = decoder.cacheGroups.map(() => range(tokens.length / blockTokens));
  const found = [];
  for (let start = 0; start < tokens.length; start += maxPrefillTokens) {
    const chunk = tokens.slice(start, start + maxPrefillTokens);
    const [rows] = decoder.run([
      { tokens: chunk, start, blockTables, scored: chunk.length, sequenceTokens: tokens.length },
    ]);
    found.push(...rows.map(({ values }, index) => divergence(exact[start + index], values)));
  }
  return mean(found);
});
console.log(JSON.stringify(divergences));
