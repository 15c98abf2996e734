// Pilotlight's side of the headline, as an HTTP client sees it. Each case gives its seconds.

import { range } from "../../support/data/random.js";
import { timeStream } from "../runners.js";
import { BATCH, DECODE, DECODE_LONG, promptsOf, SYSTEM_PROMPT, TURN, TURNS } from "./cases.js";

/**
 * Every answer is made to repeat this token. The client then knows a conversation's tokens, and the first
 * token has text, which shows when decoding began. A step takes as long whichever token it chooses.
 */
const ANSWER_TOKEN = 1000;
/** The prefix cache may miss the end of what it has seen, which does not fill a block. */
const MAX_UNCACHED_TOKENS = 256;

/** Times one completion, whose first `seenTokens` must come from the prefix cache, and no others. */
export async function answer(server, model, prompt, newTokens, seenTokens = 0) {
  const fields = { model, prompt, max_tokens: newTokens, temperature: 0, logit_bias: { [ANSWER_TOKEN]: 100 } };
  const { firstAt, endAt, chunks, usage } = await timeStream(server, "/v1/completions", fields);
  const cached = usage.prompt_tokens_details.cached_tokens;
  if (cached > seenTokens || cached < seenTokens - MAX_UNCACHED_TOKENS)
    throw new Error(`${cached} tokens came from the prefix cache, where ${seenTokens} had been seen.`);
  const pieces = chunks.map(({ choices }) => choices[0]?.text).filter(Boolean);
  if (!/^[ -~]+$/.test(pieces.join(""))) throw new Error(`Token ${ANSWER_TOKEN} is no plain text in ${model}.`);
  return { firstAt, endAt };
}

export function ourSide(server, model) {
  async function wholeSeconds(prompts, newTokens, seenTokens) {
    const startAt = performance.now();
    const answers = await Promise.all(prompts.map((prompt) => answer(server, model, prompt, newTokens, seenTokens)));
    return (Math.max(...answers.map(({ endAt }) => endAt)) - startAt) / 1000;
  }

  async function decodeSeconds(prompt, newTokens, seenTokens) {
    const { firstAt, endAt } = await answer(server, model, prompt, newTokens, seenTokens);
    return (endAt - firstAt) / 1000;
  }

  return {
    decode: (round) => decodeSeconds(promptsOf(DECODE, round)[0], DECODE.newTokens),
    batch8: (round) => wholeSeconds(promptsOf(BATCH, round), BATCH.newTokens),
    prefill: () => wholeSeconds([SYSTEM_PROMPT], 1),
    decodeLong: (round) =>
      decodeSeconds(
        [...SYSTEM_PROMPT, ...promptsOf(DECODE_LONG, round)[0]],
        DECODE_LONG.newTokens,
        SYSTEM_PROMPT.length,
      ),
    async turns() {
      const histories = range(TURN.streams).map(() => [...SYSTEM_PROMPT]);
      let seconds = 0;
      for (const turn of range(TURNS)) {
        const questions = promptsOf(TURN, turn);
        const prompts = histories.map((history, stream) => [...history, ...questions[stream]]);
        seconds += await wholeSeconds(prompts, TURN.newTokens, histories[0].length);
        for (const [stream, history] of histories.entries())
          history.push(...questions[stream], ...range(TURN.newTokens).fill(ANSWER_TOKEN));
      }
      return seconds;
    },
  };
}
