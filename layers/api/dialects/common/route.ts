// What a dialect declares for each of its routes. app.ts serves the declarations, and openapi/ describes them.

import type * as z from "zod";
import type { StoredBatches } from "../../../background/batches/stored-batches.ts";
import type { Cancellations } from "../../../background/cancellations.ts";
import type { StoredResponses } from "../../../background/response-store.ts";
import type { ModelResolver } from "../../../config/model-resolver.ts";
import type { Backend, Caller, Job, ModelListing, Status } from "../../../core/job.ts";
import type { ModelKind } from "../../../core/model-description.ts";
import type { CheckModel } from "../../../core/model-report.ts";
import type { Download } from "../../../core/progress.ts";
import type { Hold, RunningModel, WorkerReport } from "../../../core/usage.ts";
import type { KeyManager } from "../../../keys/key-manager.ts";
import type { Usage, UsageQuery } from "../../../keys/usage.ts";
import type { ErrorFormat } from "../../http/error-reply.ts";
import { isForm } from "../../http/upload.ts";
import type { VideoJobs } from "../../videos/video-jobs.ts";
import type { ChoiceOutput, JobRequest } from "./job-request.ts";
import type { RequestParser } from "./request-parser.ts";

export interface Route<Body = unknown> {
  method: "get" | "post" | "delete";
  /** In Hono's syntax. */
  path: string;
  /** OpenAPI's operationId. */
  id: string;
  summary: string;
  /** The route needs no API key. */
  isPublic?: boolean;
  /** Any key but an administrator's gets 403. */
  needsAdmin?: boolean;
  params?: Record<string, z.ZodType>;
  /** On a route with a body, the query is an alternative to it. */
  query?: Record<string, z.ZodType>;
  body?: { schema: z.ZodType<Body>; example: object; maxBytes?: number; acceptsForm?: boolean };
  /** A form with a file, which the handler reads as it arrives, and limits by itself. `body` is then for JSON alone. */
  upload?: { schema: z.ZodType; example: Record<string, string> };
  /** Only the OpenAPI document needs these schemas, so they are built lazily. A test checks replies against them. */
  replies(): { json?: z.ZodType; event?: z.ZodType; line?: z.ZodType; rawTypes?: string[]; error?: z.ZodType };
  /** OpenAI's by default. */
  errorFormat?: ErrorFormat;
  /** Gives the reply, or a job for respond.ts to run. Throws on a request that it cannot honour. */
  handle(context: RouteContext<Body>): Response | JobRequest | Promise<Response | JobRequest>;
}

export type ListedModel = ModelListing & { kind?: ModelKind };

/** What a server does with its models, apart from running their jobs. Names are resolved, as for a backend. */
export interface ModelManagement {
  /** Copies a model into the store, if a request could have it fetched. `signal` ends the wait, and the copy goes on. */
  pull(model: string, onStatus: (status: Status) => void, signal: AbortSignal): Promise<void>;
  downloads(): Promise<Download[]>;
  /** Stops a listed download, unless a request waits for it. */
  cancelDownload(model: string): Promise<void>;
  loaded(): Promise<{ id: string; residentBytes?: number }[]>;
  ps(): Promise<RunningModel[]>;
  warm(model: string, seconds: number | undefined, signal: AbortSignal): Promise<Hold>;
  /** Gives the models that it unloaded. */
  stop(model: string, signal: AbortSignal): Promise<string[]>;
  /** Only on AWS. */
  workers?(): Promise<WorkerReport>;
}

export interface RouteContext<Body = unknown> {
  request: Request;
  /** The request's key. All else here is already held to its limits, and to what is its own. */
  caller: Caller;
  params: Record<string, string>;
  query: Record<string, string>;
  /** Not yet validated, and undefined if empty. */
  rawBody: unknown;
  /** Validates the body against the route's schema. */
  parseBody(): Body;
  parse: RequestParser["parse"];
  ignore: RequestParser["ignore"];
  /** Runs a job to its end, for a handler that needs its output to build the main job. */
  runJob(job: Job): Promise<ChoiceOutput[]>;
  backend: Pick<Backend, "models">;
  /** Logs a failure, and formats it for the client, for a handler that streams by itself. */
  reportError(error: unknown): object;
  /** How long a reply may wait for its model. */
  coldStartMs: number;
  /** Absent if an upstream server has the models. */
  management?: ModelManagement;
  checkModel?: CheckModel;
  modelKinds?: { addTo(wanted: ModelListing[], listings: ModelListing[]): Promise<ListedModel[]> };
  resolver: ModelResolver;
  usageReport(query: UsageQuery): Promise<Usage[]>;
  keys: KeyManager;
  videos: VideoJobs;
  /** Those of the request's key. */
  responses: StoredResponses;
  cancellations: Cancellations;
  /** The files and batches of the request's key. Throws on a server that keeps none. */
  batches(): StoredBatches;
  /** Tells the runner that a batch has been added or cancelled. */
  onBatchChange(): Promise<void>;
  /** VILA's `--conv-mode`. */
  convMode?: string;
}

/** Infers the type of the handler's body from the schema. */
export function defineRoute<Body>(
  method: Route["method"],
  path: string,
  route: Omit<Route<Body>, "method" | "path">,
): Route {
  return { method, path, ...route };
}

/** Whether the handler reads this request's body itself. */
export function isUpload({ body, upload }: Pick<Route, "body" | "upload">, request: Request): boolean {
  return upload !== undefined && (body === undefined || isForm(request));
}

/** The model in the examples of text routes. */
export const EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
