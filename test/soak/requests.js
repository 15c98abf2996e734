// What the soak's clients ask, and the one right answer to each.

import { randomInt, randomUUID } from "node:crypto";
import { randomTokens, range } from "../support/data/random.js";
import { readReply } from "./dialects.js";
import { MODELS } from "./models.js";

const WORDS = "the pilot light burns low while a small flame waits for someone to ask it a question".split(" ");
const wordsOf = (seed, count) => randomTokens(seed, count, { below: WORDS.length }).map((word) => WORDS[word]);
const GREEDY = { temperature: 0, ignore_eos: true };

export const pick = (items) => items[randomInt(items.length)];

/** Half of these share a long prefix, to exercise the prefix cache. */
const promptOf = (index) =>
  [...wordsOf("shared", index % 2 ? 30 : 0), ...wordsOf(`own ${index}`, 4 + (index % 20))].join(" ");
const lengthOf = (index) => 24 + ((37 * index) % 100);

function repeatableRequests(model) {
  return range(60).map((index) => {
    const text = promptOf(index);
    const chat = { path: "/v1/chat/completions", messages: [{ role: "user", content: text }] };
    const completion = { path: "/v1/completions", prompt: text };
    const kinds = [
      chat,
      completion,
      { ...chat, n: 3 },
      { ...completion, logprobs: 5 },
      { ...completion, num_beams: 2 },
    ];
    return { model, ...GREEDY, max_tokens: lengthOf(index), ...kinds[index % kinds.length] };
  });
}

function otherDialects(model) {
  return range(60).map((index) => {
    const messages = [{ role: "user", content: promptOf(100 + index) }];
    const kinds = [
      { path: "/v1/responses", input: messages, temperature: 0, max_output_tokens: lengthOf(index) },
      { path: "/v1/messages", messages, temperature: 0, max_tokens: lengthOf(index) },
      { path: "/api/chat", messages, options: { temperature: 0, num_predict: lengthOf(index) } },
    ];
    return { model, stream: false, ...kinds[index % kinds.length] };
  });
}

/** A chat whose schema allows one answer: the marker, as JSON. */
export function markerRequest(model, marker) {
  const response_format = { type: "json_schema", json_schema: { schema: { const: marker } } };
  return { model, messages: [{ role: "user", content: marker }], response_format };
}

/** A request never sent before, so that any cache of prompts or schemas keeps growing. Its answer is its marker. */
function uniqueRequest() {
  const marker = randomUUID();
  const model = pick([MODELS.longLived, MODELS.restarted]);
  const chat = (model) => ({
    request: { path: "/v1/chat/completions", ...markerRequest(model, marker) },
    expected: [`"${marker}"`],
  });
  return pick([
    { request: { path: "/v1/completions", model, prompt: marker, echo: true, max_tokens: 0 }, expected: [marker] },
    chat(model),
    // A batch changes llama.cpp's rounding, so only an answer that is forced can be compared.
    chat(MODELS.llamaCpp),
  ]);
}

/** Asks each repeatable request alone, once. Returns a factory of requests, each with its expected texts. */
export async function recordBaseline(url) {
  const requests = [MODELS.longLived, MODELS.restarted].flatMap(repeatableRequests);
  const known = [];
  for (const request of [...requests, ...otherDialects(MODELS.withDraft)]) {
    const texts = [];
    await readReply(request.path, await send(url, request), texts);
    known.push({ request, expected: texts });
  }
  const distinct = new Set(known.map(({ expected }) => expected[0])).size;
  if (distinct < 0.8 * known.length) throw new Error(`Only ${distinct} answers differ, so a mix-up would not show.`);
  return () => (randomInt(4) === 0 ? uniqueRequest() : pick(known));
}

export function send(url, { path, ...body }, signal) {
  return fetch(url + path, { method: "POST", body: JSON.stringify(body), signal });
}
