import { setTimeout } from "node:timers/promises";
import { randomTokens, range } from "../support/data/random.js";

/** `counted` is the tokens that the timed part handles. */
const CASES = {
  decode: { streams: 1, promptTokens: 32, newTokens: 129, timesPrompt: false, counted: 128 },
  decodeLong: { streams: 1, promptTokens: 2000, newTokens: 49, timesPrompt: false, counted: 48 },
  batch8: { streams: 8, promptTokens: 16, newTokens: 48, timesPrompt: true, counted: 8 * 48 },
  prefill: { streams: 1, promptTokens: 512, newTokens: 1, timesPrompt: true, counted: 512 },
  batch32: { streams: 32, promptTokens: 32, newTokens: 128, timesPrompt: true, counted: 32 * 128 },
  sampled32: { streams: 32, promptTokens: 32, newTokens: 32, timesPrompt: true, counted: 32 * 32, temperature: 1 },
  prefillLong: { streams: 1, promptTokens: 4096, newTokens: 1, timesPrompt: true, counted: 4096 },
};

/** Lets the last runner's threads stop spinning. */
const PAUSE_MS = 150;

export const median = (values) => {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
};

export const geometricMean = (values) => values.reduce((product, value) => product * value) ** (1 / values.length);

/** Every round has new prompts, of tokens that are ordinary pieces of words. */
export function trialOf(name, round) {
  if (!(name in CASES)) throw new Error(`With this --shape or --device there is no case ${name}.`);
  const { streams, promptTokens, newTokens, timesPrompt, temperature } = CASES[name];
  const prompts = range(streams).map((stream) =>
    randomTokens(`${name}/${round}/${stream}`, promptTokens, { from: 1000, below: 20_000 }),
  );
  return { name, prompts, newTokens, timesPrompt, temperature };
}

/** Median seconds of each runner. They run in a rotating order, after a warm-up round if it `warmsUp`. */
export async function medianSeconds(runners, rounds, trialAt = () => ({}), { warmsUp = true } = {}) {
  const names = Object.keys(runners);
  const times = Object.fromEntries(names.map((runner) => [runner, []]));
  for (const round of range(rounds + 1).slice(warmsUp ? 0 : 1)) {
    for (const turn of names.keys()) {
      const runner = names[(round + turn) % names.length];
      await setTimeout(PAUSE_MS);
      const seconds = await runners[runner](trialAt(round));
      if (round > 0) times[runner].push(seconds);
    }
  }
  return Object.fromEntries(names.map((runner) => [runner, median(times[runner])]));
}

/** Median tokens a second of each runner. */
export async function compare(name, runners, rounds) {
  const times = await medianSeconds(runners, rounds, (round) => trialOf(name, round));
  return Object.fromEntries(Object.entries(times).map(([runner, seconds]) => [runner, CASES[name].counted / seconds]));
}

export function roundedSpeeds(speeds) {
  return Object.fromEntries(Object.entries(speeds).map(([runner, speed]) => [runner, Number(speed.toFixed(1))]));
}
