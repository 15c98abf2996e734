import { type Context, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { matchedRoutes } from "hono/route";
import type { Logger } from "pino";
import type { BatchStorage } from "../background/batches/storage.ts";
import { StoredBatches } from "../background/batches/stored-batches.ts";
import { type Cancellations, cancellationsOf, MemoryCancellations } from "../background/cancellations.ts";
import { type ResponseStore, StoredResponses } from "../background/response-store.ts";
import type { ModelResolver } from "../config/model-resolver.ts";
import { PilotlightError, quote } from "../core/errors.ts";
import type { Backend, Caller } from "../core/job.ts";
import { LIMITS } from "../core/limits.ts";
import type { CheckModel } from "../core/model-report.ts";
import type { RepositorySource } from "../core/repository.ts";
import type { KeyStore } from "../keys/key.ts";
import { KeyManager } from "../keys/key-manager.ts";
import { Keyring } from "../keys/keyring.ts";
import type { UsageStore } from "../keys/usage.ts";
import type { UrlPolicy } from "./attachments/download.ts";
import { withInlineAttachments } from "./attachments/inline.ts";
import { authenticate, callerOf, type OnBehalf, requireAdmin, splitKeyPrefix } from "./auth.ts";
import { scopeOf } from "./caller-scope.ts";
import { allowOrigins, type OriginPolicy, rejectCrossOrigin } from "./cors.ts";
import { RequestParser } from "./dialects/common/request-parser.ts";
import { isUpload, type ModelManagement, type Route } from "./dialects/common/route.ts";
import { ROUTES_BY_TAG } from "./dialects/routes.ts";
import { CLIENT_CLOSED_REQUEST, errorReply, errorResponse } from "./http/error-reply.ts";
import { readFormOrJsonBody, readJsonBody } from "./http/json-body.ts";
import { addRateLimitHeaders } from "./http/rate-limit-headers.ts";
import { HUB_PREFIX, hubRoutes } from "./hub-routes.ts";
import type { ModelKinds } from "./model-kinds.ts";
import {
  PLAYGROUND_FILES,
  playgroundAccess,
  playgroundDownload,
  playgroundFile,
  playgroundModels,
  storageIds,
} from "./playground.ts";
import { respond, runJob, TIMEOUTS, type Timeouts, timeoutsFor } from "./respond.ts";
import { VideoJobs, type VideoOptions } from "./videos/video-jobs.ts";

const ROUTES = Object.values(ROUTES_BY_TAG).flat();

export interface AppOptions {
  backend: Backend;
  /** What the Hub-compatible routes serve. */
  repositories: RepositorySource;
  management?: ModelManagement;
  checkModel?: CheckModel;
  modelKinds?: ModelKinds;
  /** Administrators' keys. With none, and until `keys` has had one, anyone who can reach the app may use it. */
  apiKeys: string[];
  /** An administrator's key for this machine's commands. Unlike `apiKeys`, it does not make others need one. */
  commandKey?: string;
  keys?: KeyStore;
  /** No route adds or revokes a key. */
  keysAreReadOnly?: boolean;
  /** Without it nothing is counted, and no key is held to its tokens or its concurrency. */
  usage?: UsageStore;
  /** Answers `/metrics`. */
  metrics?(): Promise<Response>;
  /** By default the app is on loopback, and only its own pages may use it. */
  originPolicy?: OriginPolicy;
  resolver: ModelResolver;
  /** For VILA's clients: a named chat template, or "auto" for each model's own. */
  convMode?: string;
  /** Where media URLs may lead. */
  urlPolicy: UrlPolicy;
  videos: VideoOptions;
  responseStore: ResponseStore;
  /** By default they are kept in this process. */
  cancellations?: Cancellations;
  /** Without it, the routes of files and batches are refused. */
  batches?: { storage: BatchStorage; onChange(): Promise<void> };
  log: Logger;
  timeouts?: Timeouts;
}

/** The whole HTTP interface, as a function from a Request to a Response. */
export function createApp(options: AppOptions): Hono {
  const { repositories, metrics, modelKinds, resolver, convMode, log, timeouts = TIMEOUTS } = options;
  const services = { ...options, backend: withInlineAttachments(options.backend, options.urlPolicy) };
  const keyring = new Keyring(options.apiKeys, options.keys, options.commandKey);
  const keyManagerOf = (caller: Caller) =>
    new KeyManager(caller, { store: options.keys, isReadOnly: options.keysAreReadOnly, isOpen: keyring.isOpen });
  const runningVideos = new Set<string>();
  const allCancellations = options.cancellations ?? new MemoryCancellations();
  const app = new Hono({ getPath: (request) => splitKeyPrefix(request).path.replace(/(?<=.)\/$/, "") });

  function register({ method, path, needsAdmin, body, upload, errorFormat, handle }: Route): void {
    app.on(method, path, async (context) => {
      const { req } = context;
      const request = req.raw;
      const caller = callerOf(context);
      if (needsAdmin) requireAdmin(caller);
      const ownerKey = keyring.ownerKeyOf(caller);
      const parser = new RequestParser();
      const lineSignal = (context.env as OnBehalf | undefined)?.keyId ? request.signal : undefined;
      const { backend, headers, ...scope } = scopeOf(caller, services, (names) => parser.ignore(names), lineSignal);
      context.set("rateLimitHeaders", headers);
      const cancellations = cancellationsOf(allCancellations, ownerKey);
      const respondOptions = {
        backend,
        log,
        errorFormat,
        signal: request.signal,
        cancellations,
        clientRequestId: req.header("x-client-request-id"),
        timeouts: timeoutsFor(request, timeouts),
      };
      const readBody = body?.acceptsForm ? readFormOrJsonBody : readJsonBody;
      const rawBody = body && !isUpload({ body, upload }, request) ? await readBody(request) : undefined;
      const result = await handle({
        request,
        params: req.param(),
        query: req.query(),
        rawBody,
        parseBody: () => body && parser.parse(body.schema, rawBody),
        parse: parser.parse,
        ignore: (names) => parser.ignore(names),
        runJob: (job) => runJob(job, respondOptions),
        reportError: (error) => errorReply(error, log, errorFormat).body,
        coldStartMs: timeouts.coldStartMs,
        backend,
        ...scope,
        caller,
        modelKinds,
        resolver,
        keys: keyManagerOf(caller),
        videos: new VideoJobs({
          ...options.videos,
          backend,
          log,
          running: runningVideos,
          ownerKey,
          caller,
          acceptWaitMs: respondOptions.timeouts.streamHeadersMs,
        }),
        responses: new StoredResponses(options.responseStore, ownerKey),
        batches: () => new StoredBatches(options.batches?.storage ?? refuseBatches(), caller.id),
        cancellations,
        onBatchChange: async () => options.batches?.onChange(),
        convMode,
      });
      if (!("job" in result)) return parser.annotate(result);
      return parser.annotate(await respond(result, respondOptions, ({ ignored }) => parser.ignore(ignored)));
    });
  }

  const { originPolicy = { origins: [], exposed: false } } = options;
  const guardOrigin = rejectCrossOrigin(originPolicy);
  app.use((context, next) => (keyring.isOpen ? guardOrigin(context, next) : next()));
  if (originPolicy.origins.length > 0) app.use(allowOrigins(originPolicy.origins));

  app.on("GET", PLAYGROUND_FILES, playgroundFile);
  // The document and its page are imported on first use, to keep them out of the startup time.
  app.get("/openapi.json", async (context) => context.json((await import("./openapi/document.ts")).DOCUMENT));
  app.get("/docs", async (context) => (await import("./openapi/page.ts")).docsPage(context));
  ROUTES.filter((route) => route.isPublic).forEach(register);

  app.use(authenticate(keyring), addRateLimitHeaders);
  app.use((context, next) => {
    const route = routeOf(context);
    // `bodyLimit` would hold a body of unknown length in memory.
    if (route && isUpload(route, context.req.raw)) return next();
    const maxSize = route?.body?.maxBytes ?? LIMITS.bodyBytes;
    return bodyLimit({ maxSize, onError: () => refuseLargeBody(maxSize) })(context, next);
  });
  ROUTES.filter((route) => !route.isPublic).forEach(register);
  // The Hub cannot tell what an upstream server's model is, nor whether it runs there.
  const checkModel = options.management && options.checkModel;
  app.get("/playground/models", async (context) =>
    context.json(await playgroundModels(resolver, callerOf(context), checkModel)),
  );
  app.get("/playground/download", async (context) => {
    const { management } = scopeOf(callerOf(context), services, () => {});
    return context.json(await playgroundDownload(resolver.targetOf(context.req.query("model") ?? ""), management));
  });
  const storageIdOf = storageIds();
  app.get("/playground/access", async (context) => {
    const caller = callerOf(context);
    const access = await playgroundAccess(caller, keyManagerOf(caller), options.management, checkModel);
    return context.json({ ...access, storageId: await storageIdOf(caller) });
  });
  if (metrics) {
    app.get("/metrics", (context) => {
      requireAdmin(callerOf(context));
      return metrics();
    });
  }
  app.route(HUB_PREFIX, hubRoutes(repositories, resolver, log));

  app.notFound(({ req }) => {
    const message = `There is no route ${req.method} ${quote(req.path)}. GET /docs lists the routes.`;
    return errorResponse(new PilotlightError("not_found", message), log);
  });
  app.onError((error, context) => {
    if (context.req.raw.signal.aborted) return new Response(null, { status: CLIENT_CLOSED_REQUEST });
    return errorResponse(error, log, routeOf(context)?.errorFormat);
  });
  return app;
}

/** The route that a request matches or, if its method is wrong, the one at its path. */
function routeOf(context: Context): Route | undefined {
  const { method, path } = matchedRoutes(context).find((matched) => matched.method !== "ALL") ?? {};
  if (!method) return ROUTES.find((route) => route.path === context.req.path);
  return ROUTES.find((route) => route.path === path && route.method === method.toLowerCase());
}

function refuseBatches(): never {
  throw new PilotlightError("not_found", "This server keeps no files and batches.");
}

function refuseLargeBody(maxBytes: number): never {
  throw new PilotlightError("request_too_large", `The request body is over ${maxBytes} bytes. Send less at a time.`);
}
