// Runs a dialect's job and replies: the waiting, collecting and cancelling that every dialect shares.

import type { Logger } from "pino";
import { type Cancellations, cancelledError } from "../background/cancellations.ts";
import { PilotlightError } from "../core/errors.ts";
import type { Accepted, Backend, Delta, Finish, Job } from "../core/job.ts";
import type { ChoiceOutput, JobRequest, StreamFormat } from "./dialects/common/job-request.ts";
import { type ErrorFormat, errorReply } from "./http/error-reply.ts";
import { JobEventReader } from "./job-event-reader.ts";
import { linesResponse, rawStreamResponse, sseResponse } from "./stream-reply.ts";

export interface Timeouts {
  /** How long a stream holds back its headers, so that it can still fail with a status. */
  streamHeadersMs: number;
  /** How long any other reply waits for its model. Node's clients give up after 300 s without headers. */
  coldStartMs: number;
  /** The longest silence in an open stream. */
  keepAliveMs: number;
}

export const TIMEOUTS: Timeouts = { streamHeadersMs: 10_000, coldStartMs: 280_000, keepAliveMs: 2000 };

/** With RFC 7240's `Prefer: wait=1`, a client's stream opens sooner, and shows all of a cold start's progress. */
export function timeoutsFor({ headers }: Request, timeouts: Timeouts): Timeouts {
  const [, seconds = Infinity] = headers.get("prefer")?.match(/(?:^|,)\s*wait=(\d+)/i) ?? [];
  return { ...timeouts, streamHeadersMs: Math.min(timeouts.streamHeadersMs, 1000 * Number(seconds)) };
}

/** A client that cancels its request hangs up too, which may arrive first. Only the cancellation stops a download. */
const CANCELLATION_LAG_MS = 2000;

const lingerMsOf = ({ clientRequestId }: RespondOptions) => (clientRequestId ? CANCELLATION_LAG_MS : 0);

interface RespondOptions {
  backend: Backend;
  signal: AbortSignal;
  log: Logger;
  timeouts: Timeouts;
  errorFormat?: ErrorFormat;
  /** Those of the request's key. */
  cancellations: Cancellations;
  /** The id that the client has given its request, to cancel it by. */
  clientRequestId?: string;
}

/** `onAccepted` is called if the job is accepted before the reply begins. */
export async function respond(
  { job, transform = (events) => events, format, stream }: JobRequest,
  options: RespondOptions,
  onAccepted: (accepted: Accepted) => void,
): Promise<Response> {
  const { backend, signal, log, timeouts, errorFormat } = options;
  function start(cancelled: AbortSignal) {
    const run = (given: Job) => backend.run(given, cancelled);
    return transform(run(job), run);
  }
  const reader = new JobEventReader(start, signal, lingerMsOf(options));
  // A stream that has not opened has told its id to nobody, so there is nothing of it to end.
  let opened: StreamFormat | undefined;
  cancelById(reader, options, stream?.cancellation?.id, () => {
    // The stream reports a failure of this, when it is next read.
    opened?.cancellation?.end().catch(() => {});
  });
  const reportError = (error: unknown) => errorReply(error, log, errorFormat).body;
  const source = { reader, keepAliveMs: timeouts.keepAliveMs, reportError };
  // Only server-sent events can report progress, so every other reply waits for its model.
  if (stream && !stream.rawType && !stream.jsonLines) {
    const accepted = await reader.accepted(timeouts.streamHeadersMs);
    if (accepted) onAccepted(accepted);
    opened = stream;
    return sseResponse(stream, accepted, source);
  }
  const accepted = await waitForModel(reader, timeouts);
  onAccepted(accepted);
  if (stream?.jsonLines) return linesResponse(stream.jsonLines.keepAlive, stream, accepted, source);
  if (stream?.rawType) return rawStreamResponse(stream.rawType, stream, accepted, source);
  const body = await format(await collect(reader, timeouts), accepted);
  return body instanceof Blob ? new Response(body, { headers: { "content-type": body.type } }) : Response.json(body);
}

export async function runJob(job: Job, options: RespondOptions): Promise<ChoiceOutput[]> {
  const { backend, signal, timeouts } = options;
  const reader = new JobEventReader((cancelled) => backend.run(job, cancelled), signal, lingerMsOf(options));
  cancelById(reader, options);
  await waitForModel(reader, timeouts);
  return collect(reader, timeouts);
}

/** Until the job ends, watches for a cancellation of the request's id, or of its stream's. */
function cancelById(reader: JobEventReader, options: RespondOptions, streamId?: string, onCancel?: () => void): void {
  const { cancellations, clientRequestId } = options;
  const ids = [clientRequestId, streamId].filter((id): id is string => Boolean(id));
  if (ids.length === 0 || reader.closed) return;
  reader.onEnd = cancellations.watch(ids)(() => {
    reader.cancel(cancelledError());
    onCancel?.();
  });
}

async function waitForModel(reader: JobEventReader, { coldStartMs }: Timeouts): Promise<Accepted> {
  const accepted = await reader.accepted(coldStartMs);
  if (accepted) return accepted;
  const message = `The model is not ready (${reader.status}). The work goes on: try again.`;
  const error = new PilotlightError("model_loading", message);
  reader.cancel(error);
  throw error;
}

type PartialOutput = Omit<ChoiceOutput, keyof Finish>;

async function collect(reader: JobEventReader, { keepAliveMs }: Timeouts): Promise<ChoiceOutput[]> {
  const partials: PartialOutput[] = [];
  const outputs: ChoiceOutput[] = [];
  for await (const event of reader.results(keepAliveMs)) {
    if (event.type === "timeout") continue;
    partials[event.choice] ??= { deltas: [], text: "", tokens: [], reasoning: "", toolCalls: [], parts: [] };
    const partial = partials[event.choice];
    if (event.type === "delta") append(partial, event);
    if (event.type === "artifact") partial.artifact = event.value;
    if (event.type === "file") partial.parts.push(event);
    if (event.type === "finish") outputs[event.choice] = { ...event, ...partial };
  }
  return outputs;
}

function append(output: PartialOutput, delta: Delta): void {
  const { text, reasoning = "", tokens = [], toolCall } = delta;
  output.deltas.push(delta);
  output.text += text;
  output.reasoning += reasoning;
  for (const token of tokens) output.tokens.push(token);
  if (!toolCall) return;
  const { index, id = "", name = "" } = toolCall;
  output.toolCalls[index] ??= { id, name, arguments: "" };
  output.toolCalls[index].arguments += toolCall.arguments;
}
