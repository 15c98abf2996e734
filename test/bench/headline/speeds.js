// Times both sides of the headline.

import { writeFileSync } from "node:fs";
import { startServer } from "../../support/servers/server.js";
import { peakMegabytes } from "../footprint.js";
import { startLlama } from "../llama-cpp.js";
import { medianSeconds } from "../speed.js";
import { CACHE_TOKENS, COUNTED_TOKENS, wordsOf } from "./cases.js";
import { fastestSetup, llamaSide } from "./llama-side.js";
import { servingMegabytes } from "./memory.js";
import { answer, ourSide } from "./our-side.js";

/** In the order in which they run. */
export const SPEED_CASES = Object.keys(COUNTED_TOKENS);

/**
 * Reports each of `cases` as it ends, and then the peak memory. `setups` keeps llama.cpp's fastest for each case.
 * They differ in attention alone, which the weights' precision does not change, so a model's are found once.
 */
export async function measureSpeeds({ model, peers, gguf, threads, serving }, { cases, rounds, setups }, report) {
  const needsPrefill = cases.some((name) => ["decodeLong", "agent"].includes(name));
  const names = SPEED_CASES.filter((name) => cases.includes(name) || (name === "prefill" && needsPrefill));

  const done = new AbortController();
  const server = await startServer(serving(CACHE_TOKENS));
  try {
    await answer(server, model.name, wordsOf("load", 16), 2);
    const llama = startLlama(peers, gguf, threads, done.signal);
    for (const name of names) setups[name] ??= await fastestSetup(llama, name);
    // The setups that lost must not count in its peak.
    await llama.open({ tokens: CACHE_TOKENS, attention: "flash" });
    writeFileSync(`/proc/${llama.pid}/clear_refs`, "5");

    const [ours, theirs] = [ourSide(server, model.name), llamaSide(llama, setups)];
    const time = (part, count) =>
      medianSeconds({ ours: ours[part], llama: theirs[part] }, count, (round) => round, { warmsUp: false });
    const seconds = {};
    for (const name of names) {
      if (name === "agent") {
        const turns = await time("turns", 1);
        seconds.agent = { ours: seconds.prefill.ours + turns.ours, llama: seconds.prefill.llama + turns.llama };
      } else seconds[name] = await time(name, name === "prefill" ? 1 : rounds);

      const speedOf = (side) => COUNTED_TOKENS[name] / seconds[name][side];
      const { attention } = setups[name];
      const detail = `${seconds[name].ours.toFixed(1)} s and ${seconds[name].llama.toFixed(1)} s; ${attention} attention`;
      report(name, { ours: speedOf("ours"), theirs: speedOf("llama"), unit: "tokens/s", detail });
    }
    report("peakMemory", { ours: servingMegabytes(server), theirs: peakMegabytes(llama.pid), unit: "MB" });
  } finally {
    done.abort();
    await server.stop();
  }
}
