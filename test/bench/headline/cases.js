// The headline's cases are short, since llama.cpp prefills a 3B model at some 20 tokens a second on two cores.

import { randomTokens, range } from "../../support/data/random.js";

/** Tokens that are ordinary pieces of words. */
export const wordsOf = (seed, count) => randomTokens(`headline/${seed}`, count, { from: 1000, below: 20_000 });

/** The whole of `prefill`, and the start of `decodeLong` and of each conversation in `agent`. */
export const SYSTEM_PROMPT = wordsOf("system", 2000);

export const DECODE = { name: "decode", streams: 1, promptTokens: 16, newTokens: 33 };
export const DECODE_LONG = { name: "decodeLong", streams: 1, promptTokens: 1, newTokens: 17 };
export const BATCH = { name: "batch8", streams: 8, promptTokens: 4, newTokens: 12 };
export const TURN = { name: "turn", streams: 8, promptTokens: 12, newTokens: 12 };
export const TURNS = 5;

/** Each side's KV cache, which holds any of the cases. */
export const CACHE_TOKENS = 4096;

/** The tokens that each case's timed part handles. Those of `agent` are its answers'. */
export const COUNTED_TOKENS = {
  decode: DECODE.newTokens - 1,
  batch8: BATCH.streams * BATCH.newTokens,
  prefill: SYSTEM_PROMPT.length,
  decodeLong: DECODE_LONG.newTokens - 1,
  agent: TURNS * TURN.streams * TURN.newTokens,
};

/** A prompt for each stream, which is new in each round. */
export const promptsOf = ({ name, streams, promptTokens }, round) =>
  range(streams).map((stream) => wordsOf(`${name}/${round}/${stream}`, promptTokens));
