// A GGUF through Pilotlight, beside the same llama-server with the same flags, called directly.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { range } from "../support/data/random.js";
import { freePort } from "../support/servers/listen.js";
import { startServer, until } from "../support/servers/server.js";
import { ggufTypeOf, home, realModel } from "./cpu.js";
import { installPeers } from "./install-peers.js";
import { timeStream } from "./runners.js";
import { medianSeconds, roundedSpeeds } from "./speed.js";

const CASES = { gguf1: { streams: 1, newTokens: 128 }, gguf8: { streams: 8, newTokens: 64 } };
/** V8 compiles the server's streaming code, on the model's cores, during its first few thousand tokens. */
const WARM_UP_BATCHES = 8;

/** Prints a table, and gives the ratio of the speeds at 1 stream and at 8, from a chat's request to its last token. */
export async function benchGguf({ threads, rounds = 15, precision: [precision] = ["q8"] }) {
  const gguf = installPeers(join(home, "peers")).toGguf(await realModel(), ggufTypeOf(precision));
  const args = ["--device", "cpu", "--threads", threads];
  const server = await startServer({ home, args, env: { PILOTLIGHT_ALIASES: `gguf=${gguf}` } });
  let direct;
  try {
    await chat(server, { streams: 1, newTokens: 1, round: "load" });
    direct = await startTwin(server.logs("loading model")[0].modelPid);
    const runners = { pilotlight: (trial) => chat(server, trial), direct: (trial) => chat(direct, trial) };
    for (const batch of range(WARM_UP_BATCHES)) {
      for (const run of Object.values(runners)) await run({ ...CASES.gguf8, round: `warm-up ${batch}` });
    }

    const [ratios, table] = [{}, {}];
    for (const [name, { streams, newTokens }] of Object.entries(CASES)) {
      console.error(`Measuring ${name}`);
      const seconds = await medianSeconds(runners, Number(rounds), (round) => ({ streams, newTokens, round }));
      const [pilotlight, alone] = [seconds.pilotlight, seconds.direct].map((time) => (streams * newTokens) / time);
      ratios[name] = Number((pilotlight / alone).toFixed(3));
      table[name] = { ...roundedSpeeds({ pilotlight, direct: alone }), ratio: ratios[name] };
    }
    console.log(`Tokens a second at ${precision}, median of ${rounds} rounds:`);
    console.table(table);
    return ratios;
  } finally {
    await direct?.stop();
    await server.stop();
  }
}

/** The seconds until the last of several chats has ended. No two begin alike, past the template's own text. */
async function chat(server, { streams, newTokens, round }) {
  const ask = (stream) => {
    const messages = [
      { role: "user", content: `${round}, ${streams}, ${stream}: tell me a long story about a lighthouse.` },
    ];
    return timeStream(server, "/v1/chat/completions", {
      model: "gguf",
      messages,
      max_tokens: newTokens,
      temperature: 0,
    });
  };
  const startAt = performance.now();
  const answers = await Promise.all(range(streams).map(ask));
  return (Math.max(...answers.map(({ endAt }) => endAt)) - startAt) / 1000;
}

/** Starts the program of a running process again, with its flags and its environment, but on a port and with no key. */
async function startTwin(pid) {
  const listIn = (name) => readFileSync(`/proc/${pid}/${name}`, "utf8").split("\0").slice(0, -1);
  const { LLAMA_API_KEY: _, ...env } = Object.fromEntries(listIn("environ").map((entry) => entry.split(/=(.*)/s)));
  const flags = listIn("cmdline").slice(1);
  const port = await freePort();
  const args = flags.toSpliced(flags.indexOf("--host"), 2, "--host", "127.0.0.1", "--port", String(port));
  const program = readlinkSync(`/proc/${pid}/exe`);
  const child = spawn(program, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(child, "close");
  let log = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    if (log.length < 100_000) log += text;
  });

  const url = `http://127.0.0.1:${port}`;
  await until(async () => (await fetch(`${url}/health`).catch(() => undefined))?.ok);
  const { build_info } = await (await fetch(`${url}/props`)).json();
  const features = log.match(/system_info: .*/)?.[0] ?? "Its log names no CPU features.";
  console.log(`${program}, build ${build_info}\n${features}\n${flags.join(" ")}`);
  if (!/(AVX2|NEON) = 1/.test(features)) console.log("This build has no vector kernels, which flatters the ratios.");
  return {
    url,
    stop() {
      child.kill();
      return closed;
    },
  };
}
