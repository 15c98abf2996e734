import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { onTestFinished } from "vitest";
import { LocalMachine } from "../../../layers/backends/host/local-machine.ts";
import { ModelHost } from "../../../layers/backends/host/model-host.ts";
import { Router } from "../../../layers/backends/router.ts";
import { ModelResolver } from "../../../layers/config/model-resolver.ts";
import { Cache } from "../../../layers/store/cache/cache.ts";
import { openTestStore } from "../servers/store.js";

/** A real host, with `home/store` and `home/cache`. With `inBucket`, that store poses as a bucket. */
export async function startMachine(home, hubUrl, options = {}) {
  const { inBucket = false, policy, defaultModels, draftModels, cache = "cache" } = options;
  const cacheFolder = join(home, cache);
  const wrap = (blobs) => ({ ...blobs, isLocal: !inBucket });
  const parts = await openTestStore(join(home, "store"), { url: hubUrl }, { cache: cacheFolder, wrap, policy });
  const messages = [];
  const log = pino({}, { write: (line) => messages.push(JSON.parse(line).msg) });
  const settings = { device: "cpu", precision: "fp32", threads: 1, memoryBytes: 8e9, idleSeconds: 0, maxQueue: 8 };
  const machine = new LocalMachine({ ...settings, draftModels });
  const host = new ModelHost({ source: parts.catalog, machine, log, cacheFolder, ...settings });
  const router = new Router(new ModelResolver({ served: defaultModels }), host);
  onTestFinished(() => host.close());

  async function run(job) {
    const events = [];
    for await (const event of router.run(job, new AbortController().signal)) events.push(event);
    return {
      results: events.filter(({ type }) => ["delta", "artifact", "file"].includes(type)),
      text: events.map(({ text }) => text).join(""),
      phases: [...new Set(events.flatMap(({ phase }) => phase ?? []))],
    };
  }
  return { ...parts, host, cache: new Cache(cacheFolder), messages, run };
}

/** The whole paths of the files whose paths under `folder` match. */
export function filesUnder(folder, pattern = /./) {
  const names = readdirSync(folder, { recursive: true }).filter((name) => pattern.test(name));
  const paths = names.sort().map((name) => join(folder, name));
  return paths.filter((path) => statSync(path).isFile());
}

/** Flips a bit in place, as a failing disk would. `bit` wraps around the file, and defaults to its middle. */
export function flipBit(path, bit) {
  const bytes = readFileSync(path);
  const place = (bit ?? 4 * bytes.length) % (8 * bytes.length);
  bytes[place >> 3] ^= 1 << (place & 7);
  writeFileSync(path, bytes, { flag: "r+" });
}
