// Start-up, memory and responsiveness. Memory is read from /proc, so this needs Linux.

import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { graphsFolder } from "../../dist/layers/formats/cached-graph.js";
import { range } from "../support/data/random.js";
import { startServer, until } from "../support/servers/server.js";
import { complete, pilotlight } from "./runners.js";
import { median, trialOf } from "./speed.js";

/** `server` has run the other cases, so its peak memory is that of serving. */
export async function reportFootprint(server, options, { name, commit, folder }, gguf) {
  const healthMs = await measureHealth(server, name);
  const [{ modelPid, kvCacheBytes }] = server.logs("loading model");
  const serverMegabytes = peakMegabytes(server.pid);
  const servingMegabytes = peakMegabytes(modelPid) + serverMegabytes;
  const compile = await measureCompile(options, name, commit);
  const startSeconds = await measureStart(options, name);

  const megabytes = (path) => statSync(path).size / 1e6;
  const against = (measured, limit) => ({
    measured: Number(measured.toFixed(2)),
    limit: Math.round(limit),
    met: measured < limit,
  });
  console.table({
    "first token after process start, s": against(startSeconds, 3),
    "slowest /health beside 8 streams, ms": against(healthMs, 50),
    "compiling, peak MB (limit: the checkpoint)": against(
      compile.megabytes,
      megabytes(join(folder, "model.safetensors")),
    ),
    "serving, peak MB of both processes": against(servingMegabytes, 1.5 * megabytes(gguf) + kvCacheBytes / 1e6 + 300),
  });
  console.log(`Compiling took ${compile.seconds.toFixed(1)} s.`);
  console.log(`Of the two processes, the server's took ${Math.round(serverMegabytes)} MB.`);
}

export function peakMegabytes(pid) {
  return (Number(readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1]) * 1024) / 1e6;
}

/** Compiles the model afresh. The peak is read as the last weight is written. */
async function measureCompile(options, model, commit) {
  const graphs = graphsFolder(join(options.home, "cache"));
  for (const name of readdirSync(graphs)) if (name.startsWith(commit)) rmSync(join(graphs, name), { recursive: true });
  const server = await startServer(options);
  try {
    const compiled = async () => {
      const { modelPid } = await until(() => server.logs("loading model")[0], 600);
      const start = performance.now();
      await until(() => /^compiling .*100%/m.test(server.output.stderr), 600);
      return { seconds: (performance.now() - start) / 1000, megabytes: peakMegabytes(modelPid) };
    };
    const [result] = await Promise.all([compiled(), complete(server, model, "Once upon a time", 1)]);
    return result;
  } finally {
    await server.stop();
  }
}

/** Median seconds from starting the server's process to the first token at the client. */
async function measureStart(options, model) {
  const seconds = [];
  for (const _ of range(5)) {
    const startAt = performance.now();
    const server = await startServer(options);
    const { firstAt } = await complete(server, model, "Once upon a time", 1).finally(() => server.stop());
    seconds.push((firstAt - startAt) / 1000);
  }
  return median(seconds);
}

/** The slowest answer of /health, in milliseconds, from the arrival of eight streams to their end. */
async function measureHealth(server, model) {
  const ask = async () => (await fetch(`${server.url}/health`)).json();
  // The first `fetch` loads Node's client, which is no part of the server's time.
  await ask();

  let streaming = true;
  const streams = pilotlight(
    server,
    model,
  )(trialOf("batch8", "health")).finally(() => {
    streaming = false;
  });
  let slowest = 0;
  while (streaming) {
    const start = performance.now();
    await ask();
    slowest = Math.max(slowest, performance.now() - start);
    await setTimeout(20);
  }
  await streams;
  return slowest;
}
