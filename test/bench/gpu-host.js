// What the host spends on a GPU's decoding step, while the device would wait. The device is a stub that takes no time.
//
// node test/bench/gpu-host.js FOLDER, where the folder has a model's config and tokenizer. No weight is read.

import { InputProcessor } from "../../dist/layers/engine/text/input-processor.js";
import { TextEngine } from "../../dist/layers/engine/text/text-engine.js";
import { GpuDecoderSession } from "../../dist/layers/graph/gpu/decoder-session.js";
import { GROUP_TOKENS } from "../../dist/layers/graph/gpu/selection.js";
import { TRAITS } from "../../dist/layers/graph/target.js";
import { readTextSpec } from "../../dist/layers/models/text/text-spec.js";
import { openFolder } from "../../dist/layers/store/catalog/model-folder.js";
import { randomTokens, range, uniform } from "../support/data/random.js";
import { median } from "./speed.js";

const SAMPLINGS = {
  greedy: { temperature: 0 },
  temperature: { temperature: 1, topP: 1, topK: 0 },
  top_p: { temperature: 1, topP: 0.9, topK: 0 },
  "top_k of 50": { temperature: 1, topP: 0.9, topK: 50 },
};
const BATCHES = [32, 128];
const PROMPT_TOKENS = 1000;
const CASE_MS = 1000;

const { files } = await openFolder("model", process.argv[2]);
const { shape } = await readTextSpec(files);
const processor = await InputProcessor.load(files, shape, shape.contextTokens);

/** As a model's: most tokens are far below the likeliest few. */
const LOGITS = Float32Array.from(uniform("logits", shape.vocabularySize), (value) => -2 * Math.log(value + 1e-9));
const groups = range(Math.floor(LOGITS.length / GROUP_TOKENS))
  .map((index) => ({ index, logits: LOGITS.subarray(index * GROUP_TOKENS, (index + 1) * GROUP_TOKENS) }))
  .map((group) => ({ ...group, largest: Math.max(...group.logits) }))
  .sort((a, b) => b.largest - a.largest);

function repeated(row, count) {
  const rows = new row.constructor(count * row.length);
  for (let index = 0; index < count; index++) rows.set(row, index * row.length);
  return rows;
}

let deviceMs = 0;

function device({ scoredRows, groupsWanted, wholeRows, drawnRows }) {
  const startedAt = performance.now();
  const best = groups.slice(0, Number(groupsWanted.data[0]));
  const outputs = {
    bestGroups: repeated(
      BigInt64Array.from(best, ({ index }) => BigInt(index)),
      scoredRows.data.length,
    ),
    bestLogits: repeated(Float32Array.from(best.flatMap(({ logits }) => [...logits])), scoredRows.data.length),
    wholeLogits: repeated(LOGITS, wholeRows.data.length),
    drawn: repeated(Float32Array.of(1, 1000, 1, 0), drawnRows.data.length),
  };
  deviceMs += performance.now() - startedAt;
  return outputs;
}

async function msPerStep(sampling, batch) {
  const session = new GpuDecoderSession(device, shape, TRAITS.cuda, 4096);
  const engine = new TextEngine(session, processor, { speculates: false });
  for (const index of range(batch)) {
    const prompts = [{ kind: "tokens", tokens: randomTokens(`${index}`, PROMPT_TOKENS) }];
    const job = { kind: "text", prompts, sampling, choicesPerPrompt: 1, stop: [], ignoreEos: true, maxTokens: 4000 };
    engine.submit(await engine.prepare(job), () => {});
  }
  const { running, waiting } = engine.scheduler;
  while (waiting.length > 0 || running.some(({ pending }) => pending > 1)) engine.step();

  const times = [];
  for (const endAt = performance.now() + CASE_MS; performance.now() < endAt && running.length === batch; ) {
    const startedAt = performance.now() - deviceMs;
    engine.step();
    times.push(performance.now() - deviceMs - startedAt);
  }
  return Number(median(times).toPrecision(2));
}

const table = {};
for (const [name, sampling] of Object.entries(SAMPLINGS)) {
  table[name] = {};
  for (const batch of BATCHES) table[name][`${batch} sequences`] = await msPerStep(sampling, batch);
}
console.log(`Milliseconds of the host in a step, for a vocabulary of ${shape.vocabularySize}:`);
console.table(table);
