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
const NEW_TOKENS = 96;

/** A model of this size is slow at fp32. */
const EXACT = { questions: 2, newTokens: 48 };

const CASES = { draftModel: 0, draftModelSampled: 0.7 };

const home = fileURLToPath(new URL("../../.cache/bench", import.meta.url));

/** Prints a table, and gives the speedups. It fails if the draft model changes a greedy answer at fp32. */
export async function benchDraftModel({ pair = PAIR, precision: [precision] = ["q8"], ...flags }) {
  const ratios = await withServers(pair, { ...flags, precision }, measure);
  await withServers(pair, { ...flags, device: "cpu", precision: "fp32" }, checkSameText);
  return ratios;
}

async function measure({ plain, drafting }) {
  for (const server of [plain, drafting]) await server.ask(WARM_UP, { max_tokens: NEW_TOKENS, temperature: 0 });
  const [ratios, table] = [{}, {}];
  for (const [name, temperature] of Object.entries(CASES)) {
    const before = await drafting.draftCounts();
    const seconds = new Map([plain, drafting].map((server) => [server, 0]));
    for (const [round, question] of QUESTIONS.entries()) {
      for (const server of round % 2 ? [plain, drafting] : [drafting, plain]) {
        const answer = await server.ask(question, { max_tokens: NEW_TOKENS, temperature });
        seconds.set(server, seconds.get(server) + answer.seconds);
      }
    }
    const [drafted, accepted] = (await drafting.draftCounts()).map((count, index) => count - before[index]);
    const speedOf = (server) => Number(((QUESTIONS.length * (NEW_TOKENS - 1)) / seconds.get(server)).toFixed(1));
    ratios[name] = Number((seconds.get(plain) / seconds.get(drafting)).toFixed(2));
    table[name] = { without: speedOf(plain), with: speedOf(drafting), ratio: ratios[name], drafted, accepted };
  }
  console.log(`Tokens a second after the first, over ${QUESTIONS.length} answers. That includes the draft's prefill:`);
  console.table(table);
  return ratios;
}

async function checkSameText({ plain, drafting }) {
  for (const question of QUESTIONS.slice(0, EXACT.questions)) {
    const fields = { max_tokens: EXACT.newTokens, temperature: 0 };
    const [expected, given] = [await plain.ask(question, fields), await drafting.ask(question, fields)];
    if (given.text !== expected.text) throw new Error(`The answers differ at fp32:\n${expected.text}\n\n${given.text}`);
  }
  const [[, byLookup], [, accepted]] = [await plain.draftCounts(), await drafting.draftCounts()];
  if (accepted <= byLookup) throw new Error("None of the draft model's tokens was accepted at fp32.");
  console.log(`At fp32 the answers are the same, with ${accepted} draft tokens accepted.`);
}

async function withServers(pair, { device, precision, threads }, use) {
  const [model, draft] = pair.split("=");
  const args = ["--device", device, "--precision", precision, "--threads", threads, "--model", model];
  const servers = {};
  try {
    for (const [name, own] of Object.entries({ plain: [], drafting: ["--draft-model", draft] })) {
      const server = await startServer({ home, args: [...args, ...own], env: { PILOTLIGHT_KV_CACHE_TOKENS: "1024" } });
      servers[name] = clientOf(server, model);
      // The second server finds the graph that the first has compiled.
      await servers[name].ask("Hello.", { max_tokens: 1 });
    }
    return await use(servers);
  } finally {
    for (const server of Object.values(servers)) await server.stop();
  }
}

function clientOf(server, model) {
  return {
    stop: server.stop,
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
