import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { BlockList } from "node:net";
import { join } from "node:path";
import type { Logger } from "pino";
import type { AppOptions } from "../../../layers/api/app.ts";
import { urlPolicyOf } from "../../../layers/api/attachments/inline.ts";
import { BatchRunner } from "../../../layers/api/batches/batch-runner.ts";
import type { ModelManagement } from "../../../layers/api/dialects/common/route.ts";
import { HttpServer, RequestContext } from "../../../layers/api/http-server.ts";
import { Metrics } from "../../../layers/api/metrics.ts";
import type { LocalMachine } from "../../../layers/backends/host/local-machine.ts";
import type { ModelHost } from "../../../layers/backends/host/model-host.ts";
import type { SpareProcess } from "../../../layers/backends/host/model-process.ts";
import { Planner } from "../../../layers/backends/host/planner.ts";
import { withJobSummaries } from "../../../layers/backends/job-summary.ts";
import { Router } from "../../../layers/backends/router.ts";
import { Stoppable } from "../../../layers/backends/stoppable.ts";
import { Upstream } from "../../../layers/backends/upstream/upstream.ts";
import { FolderResponseStore } from "../../../layers/background/folder-response-store.ts";
import { FolderVideoStore } from "../../../layers/background/folder-video-store.ts";
import { keyFaults } from "../../../layers/config/api-key.ts";
import { loadSettings } from "../../../layers/config/environment.ts";
import { ModelResolver } from "../../../layers/config/model-resolver.ts";
import type { Flags, Settings } from "../../../layers/config/settings.ts";
import { PilotlightError, quote } from "../../../layers/core/errors.ts";
import type { ModelSource } from "../../../layers/core/model-source.ts";
import { holdOf } from "../../../layers/core/usage.ts";
import { FolderUsageStore } from "../../../layers/keys/folder-usage-store.ts";
import type { KeyStore } from "../../../layers/keys/key.ts";
import { DAY_MS } from "../../../layers/keys/usage.ts";
import { mirror, noCounts } from "../../../layers/store/pull/mirror.ts";
import type { ModelListEntry } from "../../../layers/store/pull/model-list.ts";
import type { Puller } from "../../../layers/store/pull/puller.ts";
import { batchFolder } from "../../shared/batch-folder.ts";
import { createLocalHost } from "../../shared/local-host.ts";
import { createLog } from "../../shared/log.ts";
import { cacheFolderOf, dataFolderOf, openCatalog, openKeyStore } from "../../shared/store.ts";
import { newCommandKey, registerServer, unregisterServer } from "../loaded/running-servers.ts";
import { ProgressDisplay } from "../terminal/progress.ts";
import { interruption, shutDown } from "../terminal/shutdown.ts";
import { readModelList } from "./mirror.ts";
import { serverChecks } from "./serve-checks.ts";
import { servedModels } from "./served-models.ts";

/** The routes that monitors and the playground poll. They are logged only at the debug level, or they would drown the rest. */
const POLLED = ["/health", "/metrics", "/ps", "/downloads"];

const EXPIRY_INTERVAL_MS = 60 * 60 * 1000;

export async function serve({
  model: modelFlags = [],
  auth,
  mirrorList,
  spare,
  ...flags
}: Flags & { model?: string[]; auth: boolean; mirrorList?: string; spare?: SpareProcess }): Promise<void> {
  const { settings, names, folders } = servedModels(loadSettings(flags), modelFlags);
  const { address, exposed } = await listenAddress(settings.host);
  const keys = openKeyStore(settings);
  if (settings.apiKeys.length === 0) keys.checkNotMissing();
  if (exposed) requireStrongKeys(settings, keys, { auth });
  refuseSelfAsHub(settings);
  const wanted = mirrorList === undefined ? undefined : readModelList(mirrorList, settings.hubUrl);
  const context = new RequestContext();
  const log = createLog(settings.logLevel, () => ({ requestId: context.getStore()?.requestId }));
  const progress = new ProgressDisplay();
  const { upstream, host, machine, catalog, repositories, puller } = settings.upstream
    ? await connectUpstream(settings.upstream, settings, log)
    : { upstream: undefined, ...(await createLocalHost(settings, folders, log, progress.show, { spare })) };
  const metrics = new Metrics();
  metrics.watchHub(puller.context.hub);
  if (host) metrics.watchHost(host);

  const resolver = new ModelResolver(names);
  const router = new Router(resolver, host ?? upstream);
  const jobs = new Stoppable(router);
  const backend = withJobSummaries(jobs, (summary) => {
    metrics.countJob(summary);
    log.info(summary, "job");
  });
  const urlPolicy = urlPolicyOf(settings.mediaNetworks);
  const videos = { videoStore: new FolderVideoStore(join(cacheFolderOf(settings), "videos")) };
  const originPolicy = { origins: settings.corsOrigins, exposed };
  const commandKey = newCommandKey();
  const appOptions: AppOptions = {
    backend,
    repositories,
    management: host && localManagement(host, catalog, machine, puller),
    ...serverChecks({ settings, resolver, catalog, store: puller.context.store, machine }),
    apiKeys: settings.apiKeys,
    commandKey,
    keys,
    usage: openUsageStore(settings, log),
    metrics: () => metrics.response(),
    originPolicy,
    resolver,
    convMode: settings.convMode,
    urlPolicy,
    videos,
    responseStore: openResponseStore(settings, log),
    log,
  };
  const storage = batchFolder(dataFolderOf(settings, "batches"));
  const batches = new BatchRunner(appOptions, { storage, maxQueue: settings.maxQueue });
  const server = new HttpServer(batches.app, {
    context,
    report(summary) {
      metrics.countRequest(summary);
      log[POLLED.includes(summary.route) ? "debug" : "info"](summary, "request");
    },
  });

  const interrupted = interruption();
  try {
    const url = await server.listen(address, settings.port);
    await registerServer(settings, { url, key: commandKey }).catch((err: unknown) =>
      log.warn({ err }, "ps, warm and stop will not find this server"),
    );
    console.log(`Pilotlight is listening on ${url}`);
    if (wanted) void mirrorInBackground(puller, wanted, settings, log);
    const preload = async () => {
      for (const model of names.served) await router.load(model);
    };
    // A resumed batch would take the memory that these models need.
    const isLoaded = await Promise.race([preload().then(() => true), interrupted.then(() => false)]);
    if (isLoaded) batches.start();
    await interrupted;
    await Promise.all([batches.stop(), shutDown(server, jobs, settings.shutdownSeconds, log)]);
  } finally {
    await batches.stop();
    progress.stop();
    // A file that stays is passed over, since its process has ended.
    await unregisterServer(settings).catch(() => {});
    await router.close();
  }
}

/** A pull opens its model as a job does, so one that this machine cannot run is refused before its download. */
function localManagement(
  host: ModelHost,
  catalog: ModelSource,
  machine: LocalMachine,
  { downloads }: Puller,
): ModelManagement {
  const planner = new Planner(catalog, machine);
  return {
    async pull(name, onStatus, signal) {
      signal.throwIfAborted();
      await Promise.race([once(signal, "abort"), planner.open({ name, signal }, onStatus)]);
      signal.throwIfAborted();
    },
    downloads: async () => downloads.list(),
    cancelDownload: async (name) => downloads.cancel(name),
    loaded: async () => host.usage().models,
    ps: async () => host.loaded(),
    async warm(name, seconds, signal) {
      await host.load(name, seconds ?? Infinity, signal);
      return holdOf(name, seconds);
    },
    stop: (name) => host.stop(name),
  };
}

function openResponseStore(settings: Settings, log: Logger): FolderResponseStore {
  const store = new FolderResponseStore(join(cacheFolderOf(settings), "responses"));
  const expire = () => store.removeExpired().catch((err) => log.warn({ err }, "could not remove expired responses"));
  void expire();
  setInterval(expire, EXPIRY_INTERVAL_MS).unref();
  return store;
}

function openUsageStore(settings: Settings, log: Logger): FolderUsageStore {
  const store = new FolderUsageStore(dataFolderOf(settings, "usage"), (err) =>
    log.error({ err }, "could not record usage"),
  );
  const compact = () => store.compact().catch((err) => log.warn({ err }, "could not compact usage"));
  void compact();
  setInterval(compact, DAY_MS).unref();
  return store;
}

/** With an upstream server, the store is opened only for the Hub routes and for mirroring. */
async function connectUpstream(url: string, settings: Settings, log: Logger) {
  const upstream = new Upstream({ url, apiKey: settings.upstreamKey });
  const opened = await openCatalog(settings, (message) => log.warn(message));
  return { upstream, host: undefined, machine: undefined, ...opened };
}

async function mirrorInBackground(puller: Puller, wanted: ModelListEntry[], { maxModelBytes }: Settings, log: Logger) {
  const counts = noCounts();
  try {
    for await (const outcome of mirror(puller, wanted, { maxModelBytes, onStatus() {} })) {
      counts[outcome.result]++;
      log[outcome.reason ? "warn" : "info"](outcome, "mirror");
    }
    log.info(counts, "mirror finished");
  } catch (error) {
    log.error({ ...counts, reason: PilotlightError.from(error).detail }, "mirror stopped");
  }
}

/** HF_ENDPOINT is easily left pointing at this server, in a shell where it was set for other programs. */
function refuseSelfAsHub({ hubUrl, host, port }: Settings): void {
  if (![host, "localhost", "127.0.0.1", "[::1]"].some((name) => hubUrl === `http://${name}:${port}/hub`)) return;
  throw new PilotlightError("invalid_request", `HF_ENDPOINT is ${hubUrl}, which is this server. Unset it here.`);
}

async function listenAddress(host: string) {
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
  const exposed = !loopback.check(address, family === 6 ? "ipv6" : "ipv4");
  return { address, exposed };
}

function requireStrongKeys({ host, apiKeys }: Settings, keys: KeyStore, { auth }: { auth: boolean }): void {
  if (auth && apiKeys.length === 0 && !keys.wasEverUsed()) {
    const message = `Other machines could reach ${host}. Set PILOTLIGHT_API_KEY, run "pilotlight keys add NAME", or pass --no-auth to let anyone in.`;
    throw new PilotlightError("invalid_request", message);
  }
  const [fault] = keyFaults(apiKeys, "PILOTLIGHT_API_KEY");
  if (fault) throw new PilotlightError("invalid_request", `Other machines could reach ${host}. ${fault}`);
}
