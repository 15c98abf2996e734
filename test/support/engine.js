import { blueprintOf } from "../../layers/engine/text/blueprint.ts";
import { logSumExp } from "../../layers/engine/text/logits.ts";
import { Planner } from "../../layers/engine/text/planner.ts";
import { TextEngine } from "../../layers/engine/text/text-engine.ts";
import { DecoderSession } from "../../layers/graph/decoder-session.ts";
import { BLOCK_TOKENS } from "../../layers/graph/paged-attention.ts";
import { openSession } from "../../layers/graph/session.ts";
import { range } from "./random.js";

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

/** A model in this process. Each engine or session that it gives has an empty cache of its own. */
export async function compile(files, precision, folder) {
  const { shape, graph } = await blueprintOf(files, precision);
  await graph.save(folder);
  const session = await openSession(folder, 2);
  const planner = await Planner.load(files, shape, shape.contextTokens);
  const newSession = (blocks) => new DecoderSession(session, shape, blocks);
  return {
    planner,
    newSession,
    newEngine: (blocks = 64) => new TextEngine(newSession(blocks), planner),

    /** The logits at every position, computed `chunk` tokens at a time, alone or in a batch with another sequence. */
    logits(tokens, chunk = 100, { batched = false } = {}) {
      const blocks = range(Math.ceil(tokens.length / BLOCK_TOKENS)).reverse();
      const decoder = newSession(blocks.length + 1);
      const others = batched ? [{ tokens: [1], start: 0, blocks: [blocks.length], scored: 0 }] : [];
      const rows = [];
      for (let start = 0; start < tokens.length; start += chunk) {
        const piece = tokens.slice(start, start + chunk);
        const fresh = decoder.run([...others, { tokens: piece, start, blocks, scored: piece.length }]).at(-1);
        rows.push(...fresh.map((row) => row.slice()));
      }
      return rows;
    },
  };
}

/** Submits a job, and gives its choices, which fill as the engine steps. */
export function submit(engine, job) {
  const before = engine.scheduler.waiting.length;
  const { cancel } = engine.submit(job, (event) => {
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

export function drain(engine) {
  while (!engine.idle) engine.step();
}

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
