import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { type AddressInfo, BlockList } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { createApp } from "../../layers/api/app.ts";
import { PilotlightError, quote } from "../../layers/core/errors.ts";
import type { Flags } from "../../layers/core/settings.ts";
import { loadSettings } from "./environment.ts";
import { createLocalHost, createLog } from "./local-host.ts";
import { ProgressDisplay } from "./progress.ts";

/** Longer than clients and proxies keep a connection, so that they are the ones who close it. */
const KEEP_ALIVE_MS = 75_000;

export async function serve({
  model: models = [],
  auth,
  ...flags
}: Flags & { model?: string[]; auth: boolean }): Promise<void> {
  const settings = loadSettings(flags);
  const address = await listenAddress(settings.host, { mayExpose: settings.apiKeys.length > 0 || !auth });
  const log = createLog(settings.logLevel);
  const progress = new ProgressDisplay();
  const backend = createLocalHost(settings, models, log, progress.show);
  const app = createApp({ backend, apiKeys: settings.apiKeys, log });
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, getRequestListener(app.fetch));

  const interrupted = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
  try {
    console.log(`Pilotlight is listening on ${await listen(server, address, settings.port)}`);
    const preload = async () => {
      for (const model of models) await backend.load(model);
    };
    await Promise.race([preload().then(() => interrupted), interrupted]);
  } finally {
    progress.stop();
    server.close();
    await backend.close();
  }
}

async function listenAddress(host: string, { mayExpose }: { mayExpose: boolean }): Promise<string> {
  const { address, family } = await lookup(host).catch((cause: unknown) => {
    throw new PilotlightError(
      "invalid_request",
      `The host ${quote(host)} is unknown. Use an address, such as 127.0.0.1.`,
      { cause },
    );
  });
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  if (mayExpose || loopback.check(address, family === 6 ? "ipv6" : "ipv4")) return address;
  const message = `Other machines could reach ${host}. Set PILOTLIGHT_API_KEY, or pass --no-auth to let anyone in.`;
  throw new PilotlightError("invalid_request", message);
}

async function listen(server: Server, address: string, port: number): Promise<string> {
  await once(server.listen(port, address), "listening").catch((cause: unknown) => {
    throw new PilotlightError(
      "invalid_request",
      `Cannot listen on port ${port} of ${address}. Choose another with --port or --host.`,
      { cause },
    );
  });
  const bound = server.address() as AddressInfo;
  return `http://${bound.family === "IPv6" ? `[${address}]` : address}:${bound.port}`;
}
