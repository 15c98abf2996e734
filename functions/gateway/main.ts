// The Function URL's handler: the app that `npm start` serves, with the fleet as its backend. It also runs batches.

import middy from "@middy/core";
import type { Context, LambdaFunctionURLEvent } from "aws-lambda";
import { type AppOptions, createApp } from "../../layers/api/app.ts";
import { urlPolicyOf } from "../../layers/api/attachments/inline.ts";
import type { OnBehalf } from "../../layers/api/auth.ts";
import { errorResponse } from "../../layers/api/http/error-reply.ts";
import { ModelKinds } from "../../layers/api/model-kinds.ts";
import { withRecentReports } from "../../layers/api/recent-reports.ts";
import { TIMEOUTS } from "../../layers/api/respond.ts";
import { Router } from "../../layers/backends/router.ts";
import { ModelResolver } from "../../layers/config/model-resolver.ts";
import { type BatchTask, POOL_HEADER } from "../../layers/config/resources.ts";
import { parseHubName } from "../../layers/core/model-name.ts";
import { GroupingFleet } from "../../layers/fleet/batches/grouping-fleet.ts";
import { CloudVideoStore } from "../../layers/fleet/cloud-video-store.ts";
import { Fleet } from "../../layers/fleet/fleet.ts";
import type { FleetOptions } from "../../layers/fleet/fleet-job.ts";
import { TableKeyStore } from "../../layers/fleet/keys/table-key-store.ts";
import { TableUsageStore } from "../../layers/fleet/keys/table-usage-store.ts";
import { Mirrors } from "../../layers/fleet/mirrors.ts";
import { TableCancellations } from "../../layers/fleet/relay/table-cancellations.ts";
import { batchBucket } from "../shared/batch-bucket.ts";
import { deployedSettings, variable } from "../shared/environment.ts";
import { createLog } from "../shared/log.ts";
import { deployedFunctions, deployedPoolServices, deployedRelay } from "../shared/pool-services.ts";
import { secretReader } from "../shared/secret.ts";
import { strongKeysOf } from "./api-keys.ts";
import { CloudBatches } from "./cloud-batches.ts";
import { domainOf, replyInTime, timeoutsBehind } from "./custom-domain.ts";
import { replyOf, requestOf, type StreamedReply } from "./function-url.ts";
import { fleetManagement } from "./management.ts";
import { metered } from "./metered.ts";
import { BucketModelStore } from "./model-store.ts";
import { failingVisibly } from "./raw-stream.ts";
import { bucketResponseStore } from "./response-store.ts";
import { signerOf } from "./signer.ts";

/** The time that is kept for sending the client an error, before Lambda kills the function. */
const ERROR_MARGIN_MS = 10_000;

const settings = deployedSettings();
const { aliases, defaultModels, convMode } = settings;
const resolver = new ModelResolver({ aliases: Object.entries(aliases), defaults: defaultModels, setIn: "cdk.json" });
const services = deployedPoolServices();
const mirrors = new Mirrors(variable("PILOTLIGHT_SYNC_MACHINE"), services.table, services.timing);
const store = new BucketModelStore(variable("PILOTLIGHT_STORE"), settings, mirrors, TIMEOUTS.coldStartMs);
const videoStore = new CloudVideoStore(services.table, store.bucket);
const responseStore = bucketResponseStore(store.bucket);
const urlPolicy = urlPolicyOf(settings.mediaNetworks);
const relay = deployedRelay();
const functions = deployedFunctions();
const checkModel = withRecentReports(
  async (model) => (await import("./remote-check.ts")).remoteCheck(variable("PILOTLIGHT_MIRROR_FUNCTION"), model),
  // A mirror changes the key, so that `stored` is not out of date.
  async (model) => `${model} ${await store.commitOf(parseHubName(model, settings.hubUrl))}`,
);
const modelKinds = new ModelKinds(resolver, (model) => store.kindOf(parseHubName(model)));
const rootLog = createLog("info");
const apiKeys = strongKeysOf(secretReader(variable("PILOTLIGHT_API_KEY_SECRET")), rootLog);
const keys = new TableKeyStore(services.table);
const batches = new CloudBatches({
  storage: batchBucket(variable("PILOTLIGHT_STORE")),
  table: services.table,
  gateway: variable("AWS_LAMBDA_FUNCTION_NAME"),
  apiKeys,
});

type GatewayEvent = LambdaFunctionURLEvent | BatchTask;

/** A video's cold start, or the recording of a job's usage, goes on after the reply for as long as the handler has not returned. */
const afterReply = new WeakMap<Context, Promise<unknown>>();

/** A job that was cancelled may still be telling its worker. */
const fleets = new WeakMap<Context, Fleet | GroupingFleet>();

const logOf = ({ awsRequestId }: Context) => rootLog.child({ requestId: awsRequestId });

function fleetOptionsOf(context: Context): FleetOptions {
  const deadline = Date.now() + context.getRemainingTimeInMillis() - ERROR_MARGIN_MS;
  const invocation = { log: logOf(context), deadline, requestId: context.awsRequestId };
  return { ...services, ...invocation, settings, store, mirrors, relay, functions, bucket: store.bucket };
}

async function appOptionsOf(context: Context, fleet: Fleet | GroupingFleet): Promise<AppOptions> {
  const log = logOf(context);
  const keepAliveFor = (work: Promise<void>) => afterReply.set(context, Promise.all([afterReply.get(context), work]));
  fleets.set(context, fleet);
  return {
    backend: metered(new Router(resolver, fleet), log, { isLive: fleet instanceof Fleet }),
    repositories: store,
    management: fleetManagement({ ...fleetOptionsOf(context), store }),
    apiKeys: await apiKeys(),
    keys,
    keysAreReadOnly: true,
    usage: new TableUsageStore(services.table, { log, keepAliveFor }),
    resolver,
    checkModel,
    modelKinds,
    convMode,
    urlPolicy,
    videos: { videoStore, keepAliveFor },
    responseStore,
    cancellations: new TableCancellations({ ...services, log }),
    batches: batches.forRequest(log),
    log,
  };
}

async function serveRequest(event: LambdaFunctionURLEvent, context: Context): Promise<StreamedReply> {
  let answeredBy: string | undefined;
  const onPool = (pool: string) => (answeredBy = pool);
  const options = await appOptionsOf(
    context,
    new Fleet({ ...fleetOptionsOf(context), onPool }, event.headers[POOL_HEADER]),
  );
  const domain = domainOf(event, settings.domain);
  const app = createApp({ ...options, timeouts: timeoutsBehind(domain) });
  const bindings: OnBehalf = { signerId: signerOf(event, settings.auth) };
  // A stream with `chunk_delay` can outlast its job. The job's deadline comes first, since it has the better message.
  const timeUp = AbortSignal.timeout(Math.max(0, context.getRemainingTimeInMillis() - ERROR_MARGIN_MS / 2));
  const response = await replyInTime(domain, async (signal) => {
    const request = requestOf(event, domain?.name, signal);
    return failingVisibly(request, await app.fetch(request, bindings), timeUp, options.log);
  });
  const reply = replyOf(response);
  if (answeredBy) reply.headers[POOL_HEADER] = answeredBy;
  return reply;
}

async function serveBatches(task: BatchTask, context: Context): Promise<StreamedReply> {
  const fleetOptions = fleetOptionsOf(context);
  await batches.perform(task, await appOptionsOf(context, new GroupingFleet(fleetOptions)), fleetOptions.deadline);
  return replyOf(new Response());
}

function logAndAddRequestId({ event, context, response }: middy.Request<GatewayEvent, StreamedReply>): void {
  if (!("requestContext" in event)) return;
  if (response) response.headers["x-request-id"] = context.awsRequestId;
  logOf(context).info({ method: event.requestContext.http.method, status: response?.statusCode }, "request");
}

export const handler = middy<GatewayEvent, StreamedReply>({
  streamifyResponse: true,
  timeoutEarlyInMillis: 0,
  requestEnd: async ({ context }) => {
    await afterReply.get(context);
    await fleets.get(context)?.settled();
  },
})
  .after(logAndAddRequestId)
  .onError((request) => {
    request.response = replyOf(errorResponse(request.error, logOf(request.context)));
    logAndAddRequestId(request);
  })
  .handler((event, context) =>
    "requestContext" in event ? serveRequest(event, context) : serveBatches(event, context),
  );
