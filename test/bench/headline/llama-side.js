// llama.cpp's side of the headline, timed inside its process. Each case gives its seconds.

import { range } from "../../support/data/random.js";
import { ATTENTIONS } from "../llama-cpp.js";
import { BATCH, CACHE_TOKENS, DECODE, DECODE_LONG, promptsOf, SYSTEM_PROMPT, TURN, TURNS } from "./cases.js";

const PROBE_PREFILL = { name: "prefill", streams: 1, promptTokens: 128, newTokens: 1 };

/**
 * A case's `size`, the tokens that are `cached` before it, and the `steps` of decoding that its probe times.
 * A probe that is cheap has several `tries`, since one could be disturbed.
 */
const PLANS = {
  decode: { size: DECODE, cached: 0, steps: 3, tries: 3 },
  batch8: { size: BATCH, cached: 0, steps: 1, tries: 2 },
  // A chunk from the middle of the prompt costs what the average one does.
  prefill: { size: PROBE_PREFILL, cached: (SYSTEM_PROMPT.length - PROBE_PREFILL.promptTokens) / 2, steps: 0 },
  decodeLong: { size: DECODE_LONG, cached: SYSTEM_PROMPT.length, steps: 3, tries: 3 },
  agent: { size: TURN, cached: SYSTEM_PROMPT.length, steps: 2 },
};

/** Opens a context whose sequences all hold the same `cached` tokens. */
async function prepare(llama, { size, cached }, setup) {
  await llama.open({ tokens: CACHE_TOKENS, sequences: size.streams, ...setup });
  if (cached === 0) return;
  await llama.skip(0, cached);
  for (const sequence of range(size.streams - 1, 1)) await llama.share(0, sequence);
}

/** Tries a short piece of a case with each kind of attention and of KV cache, and gives the fastest setup. */
export async function fastestSetup(llama, name) {
  const { size, cached, steps, tries = 1 } = PLANS[name];
  // Only a unified KV cache holds a shared prefix once. For one sequence the two kinds are the same.
  const unifieds = size.streams > 1 && cached === 0 ? [false, true] : [true];
  const setups = unifieds.flatMap((unified) => ATTENTIONS.map((attention) => ({ attention, unified })));
  // These cases' prompts are not timed.
  const decodesOnly = name.startsWith("decode");
  const prompts = promptsOf(decodesOnly ? { ...size, promptTokens: 1 } : size, "probe");
  const timed = [];
  for (const setup of range(tries).flatMap(() => setups)) {
    await prepare(llama, PLANS[name], setup);
    const { prefillSeconds, decodeSeconds } = await llama.generate(prompts, steps + 1);
    const allSteps = steps && (decodeSeconds * (size.newTokens - 1)) / steps;
    timed.push({ setup, seconds: allSteps + (decodesOnly ? 0 : prefillSeconds) });
  }
  return timed.toSorted((a, b) => a.seconds - b.seconds)[0].setup;
}

/** `setups` has each case's fastest. */
export function llamaSide(llama, setups) {
  const total = ({ prefillSeconds, decodeSeconds }) => prefillSeconds + decodeSeconds;

  async function run(name, round) {
    const { size } = PLANS[name];
    await prepare(llama, PLANS[name], setups[name]);
    return llama.generate(promptsOf(size, round), size.newTokens);
  }

  return {
    decode: async (round) => (await run("decode", round)).decodeSeconds,
    batch8: async (round) => total(await run("batch8", round)),
    async prefill() {
      await llama.open({ tokens: CACHE_TOKENS, ...setups.prefill });
      return total(await llama.generate([SYSTEM_PROMPT], 1));
    },
    decodeLong: async (round) => (await run("decodeLong", round)).decodeSeconds,
    async turns() {
      await prepare(llama, PLANS.agent, setups.agent);
      let [seconds, lastTokens] = [0, undefined];
      for (const turn of range(TURNS)) {
        const questions = promptsOf(TURN, turn);
        const prompts = lastTokens?.map((token, stream) => [token, ...questions[stream]]) ?? questions;
        const result = await llama.generate(prompts, TURN.newTokens);
        seconds += total(result);
        lastTokens = result.lastTokens;
      }
      return seconds;
    },
  };
}
