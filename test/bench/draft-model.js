// What a draft model gains on prose, over a server that has only prompt lookup.

import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { scrape } from "../support/servers/metrics.js";
import { startServer } from "../support/servers/server.js";
import { timeStream } from "./runners.js";

const PAIR = "HuggingFaceTB/SmolLM2-1.7B-Instruct=HuggingFaceTB/SmolLM2-135M-Instruct";

/** None has a passage to copy, and each takes more than `NEW_TOKENS` to answer. */
const QUESTIONS = [
  "Explain in a few paragraphs why the seasons change.",
  "Write a short story about a lighthouse keeper who finds a letter.",
  "What should I think about before I adopt a dog? Answer in prose.",
  "Describe how bread is made, from the field to the table.",
  "Write an email that asks my landlord to repair the heating, and explains why it is urgent.",
  "Why did the printing press matter so much? Write a short essay.",
];
const WARM_UP = "Tell me at length about the life of a honeybee.";
const WARM_UP_TOKENS = 48;
const NEW_TOKENS = 96;

/** A model of this size is slow at fp32. */
const EXACT = { questions: 2, newTokens: 32 };

const CASES = { draftModel: 0, draftModelSampled: 0.7 };

const home = fileURLToPath(new URL("../../.cache/bench", import.meta.url));

/** Prints a table, and gives the speedups. It fails if the draft model changes a greedy answer at fp32. */
export async function benchDraftModel({ pair = PAIR, precision: [precision] = ["q8"], rounds, ...flags }) {
  const [model, draft] = pair.split("=");
  const questions = QUESTIONS.slice(0, Number(rounds ?? Infinity));
  const timed = { ...flags, model, precision };
  const ratios = await withServer(timed, (plain) =>
    withServer({ ...timed, draft }, (drafting) => measure(plain, drafting, questions)),
  );

  const exact = { ...flags, model, device: "cpu", precision: "fp32" };
  const expected = await withServer(exact, greedyAnswers);
  const { text, accepted } = await withServer({ ...exact, draft }, greedyAnswers);
  if (text !== expected.text) throw new Error(`The answers differ at fp32:\n${expected.text}\n\n${text}`);
  if (accepted <= expected.accepted) throw new Error("None of the draft model's tokens was accepted at fp32.");
  console.log(`At fp32 the answers are the same, with ${accepted} draft tokens accepted.`);
  return ratios;
}

async function measure(plain, drafting, questions) {
  for (const server of [plain, drafting]) await server.ask(WARM_UP, { max_tokens: WARM_UP_TOKENS, temperature: 0 });
  const [ratios, table] = [{}, {}];
  for (const [name, temperature] of Object.entries(CASES)) {
    const before = await drafting.draftCounts();
    const seconds = new Map([plain, drafting].map((server) => [server, 0]));
    for (const [round, question] of questions.entries()) {
      for (const server of round % 2 ? [plain, drafting] : [drafting, plain]) {
        const answer = await server.ask(question, { max_tokens: NEW_TOKENS, temperature });
        seconds.set(server, seconds.get(server) + answer.seconds);
      }
    }
    const [drafted, accepted] = (await drafting.draftCounts()).map((count, index) => count - before[index]);
    const speedOf = (server) => Number(((questions.length * (NEW_TOKENS - 1)) / seconds.get(server)).toFixed(1));
    ratios[name] = Number((seconds.get(plain) / seconds.get(drafting)).toFixed(2));
    table[name] = { without: speedOf(plain), with: speedOf(drafting), ratio: ratios[name], drafted, accepted };
  }
  console.log(`Tokens a second after the first, over ${questions.length} answers. That includes the draft's prefill:`);
  console.table(table);
  return ratios;
}

async function greedyAnswers(server) {
  const texts = [];
  for (const question of QUESTIONS.slice(0, EXACT.questions)) {
    texts.push((await server.ask(question, { max_tokens: EXACT.newTokens, temperature: 0 })).text);
  }
  const [, accepted] = await server.draftCounts();
  return { text: texts.join("\n"), accepted };
}

/** The model is loaded before `use`, so that a second server finds its graph compiled. */
async function withServer({ model, draft, device, precision, threads }, use) {
  const models = ["--model", model, ...(draft ? ["--draft-model", draft] : [])];
  const args = ["--device", device, "--precision", precision, "--threads", threads, ...models];
  const server = await startServer({ home, args, env: { PILOTLIGHT_KV_CACHE_TOKENS: "1024" } });
  try {
    const client = clientOf(server, model);
    await client.ask("Hello.", { max_tokens: 1 });
    return await use(client);
  } finally {
    await server.stop();
  }
}

function clientOf(server, model) {
  return {
    async ask(content, fields) {
      const body = { model, messages: [{ role: "user", content }], ...fields };
      const { firstAt, endAt, chunks } = await timeStream(server, "/v1/chat/completions", body);
      return {
        seconds: (endAt - firstAt) / 1000,
        text: chunks.map(({ choices }) => choices[0]?.delta.content).join(""),
      };
    },
    /** A model's process reports its counts just after its last answer. */
    async draftCounts() {
      await setTimeout(500);
      const metric = await scrape(server.url);
      return [metric("draft_tokens_total"), metric("accepted_draft_tokens_total")];
    },
  };
}
