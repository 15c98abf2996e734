import { logSumExp } from "../../../layers/engine/sampling/logits.ts";
import { decoderGraphOf } from "../../../layers/engine/text/decoder-graph.ts";
import { InputProcessor } from "../../../layers/engine/text/input-processor.ts";
import { TextEngine } from "../../../layers/engine/text/text-engine.ts";
import { CpuDecoderSession } from "../../../layers/graph/cpu/decoder-session.ts";
import { openCpuSession } from "../../../layers/graph/cpu/session.ts";
import { freedBlocks } from "../../../layers/graph/decoder/layer-state.ts";
import { NativeDecoderSession, openKernelSession } from "../../../layers/graph/native/decoder-session.ts";
import { TRAITS } from "../../../layers/graph/target.ts";
import { range } from "../data/random.js";

export const textJob = (fields) => ({
  kind: "text",
  choicesPerPrompt: 1,
  sampling: { temperature: 0 },
  stop: [],
  ignoreEos: true,
  echo: false,
  ...fields,
});

export const tokenJob = (tokens, maxTokens, fields) =>
  textJob({ prompts: [{ kind: "tokens", tokens }], maxTokens, ...fields });

/** A model on the CPU, in this process. Each engine or session that it gives has an empty KV cache of its own. */
export async function compile(files, precision, folder, target) {
  const { shape, graph } = await decoderGraphOf(files, { device: "cpu", precision, ...target });
  await graph.save(folder);
  // Test files share the cores, and a second thread would spin while it waited for one.
  const session = target?.native ? openKernelSession(folder, { threads: 1 }) : openCpuSession(folder, 1);
  const Session = target?.native ? NativeDecoderSession : CpuDecoderSession;
  const processor = await InputProcessor.load(files, shape, shape.contextTokens);
  const newDecoder = (blockCount, options) => new Session(session, shape, { blockCount, ...options });
  return {
    shape,
    processor,
    newDecoder,
    newEngine: (blocks = 64, { speculates = true, draftModel, ...options } = {}) =>
      new TextEngine(newDecoder(blocks, options), processor, { speculates, draftModel }),
    /** A session that returns its logits as plain arrays. */
    newSession(blocks) {
      const decoder = newDecoder(blocks);
      return { run: (spans) => decoder.run(spans).map((rows) => rows.map(({ values }) => values)) };
    },
    logits: (tokens, chunk, options) =>
      logitsOf(newDecoder(2 * blocksFor(tokens, TRAITS.cpu), options), tokens, chunk, options),
  };
}

const blocksFor = (tokens, { blockTokens }) => Math.ceil(tokens.length / blockTokens);

/**
 * The logits at every position, computed `chunk` tokens at a time after the first `lead`.
 * With `decodedAt`, only the tokens at those positions are computed alone, and those between them are prefilled.
 * Each pass also has another sequence's token if `batched`, or its prefill chunk if `crowded`.
 */
export function logitsOf(decoder, tokens, chunk = 100, options = {}) {
  const { lead = chunk, batched = false, crowded = false, decodedAt } = options;
  const blocks = range(blocksFor(tokens, decoder.traits)).reverse();
  const tablesAt = (start, own) =>
    decoder.cacheGroups.map(({ state }) => own.slice(freedBlocks(state, start, decoder.traits.blockTokens)));
  // Beside a prefill, a decode on the CPU attends page by page.
  const other = { tokens: crowded ? [1, 1] : [1], start: 0, blockTables: tablesAt(0, [blocks.length]), scored: 0 };
  const others = batched || crowded ? [other] : [];
  const rows = [];
  while (rows.length < tokens.length) {
    const start = rows.length;
    const nextDecoded = decodedAt?.find((position) => position >= start) ?? 0;
    const piece = tokens.slice(start, Math.max(nextDecoded, start + (start === 0 ? lead : chunk)));
    const span = {
      tokens: piece,
      start,
      blockTables: tablesAt(start, blocks),
      scored: piece.length,
      sequenceTokens: tokens.length,
    };
    const fresh = decoder.run([...others, span]).at(-1);
    rows.push(...fresh.map(({ values }) => values.slice()));
  }
  return rows;
}

/** As `engine.prepare`, for a job that needs no grammar and no other thread. */
export const prepareSync = (engine, job) => ({ job, requests: engine.processor.process(job) });

/** Submits a job, and gives its choices, which fill as the engine steps. */
export function submit(engine, job) {
  const before = engine.scheduler.waiting.length;
  const { cancel } = engine.submit(prepareSync(engine, job), (event) => {
    const answer = answers[event.choice];
    if (event.type === "finish")
      Object.assign(answer, event, { tokens: answer.sequence.tokens.slice(answer.promptLength) });
    else Object.assign(answer, { text: answer.text + event.text, scored: [...answer.scored, ...(event.tokens ?? [])] });
  });
  const answers = engine.scheduler.waiting
    .slice(before)
    .map((sequence) => ({ sequence, promptLength: sequence.tokens.length, text: "", scored: [], cancel }));
  return answers;
}

/** Steps the engine until it is idle, and returns the number of steps. */
export function drain(engine) {
  let steps = 0;
  for (; !engine.idle; steps++) engine.step();
  return steps;
}

/** The number of KV blocks in use in each cache group. */
export const usedBlocks = ({ cacheManager }) => cacheManager.groups.map(({ pool }) => pool.capacity - pool.available);

/** Runs jobs together, and gives all their choices. */
export function generate(engine, ...jobs) {
  const answers = jobs.flatMap((job) => submit(engine, job));
  drain(engine);
  return answers;
}

/** The mean Kullback-Leibler divergence, in nats, of rows of logits from the exact ones. */
export function meanDivergence(exactRows, roundedRows) {
  let total = 0;
  for (const [row, exact] of exactRows.entries()) {
    const rounded = roundedRows[row];
    const [exactSum, roundedSum] = [logSumExp(exact), logSumExp(rounded)];
    for (let token = 0; token < exact.length; token++) {
      total += Math.exp(exact[token] - exactSum) * (exact[token] - exactSum - (rounded[token] - roundedSum));
    }
  }
  return total / exactRows.length;
}
