// Collecting, streaming, keeping alive and cancelling, for every dialect.

import type { Logger } from "pino";
import { PilotlightError } from "../core/errors.ts";
import {
  type Accepted,
  type Backend,
  choiceCount,
  describeStatus,
  type Finish,
  type ScoredToken,
} from "../core/job.ts";
import type { Answer, Call } from "./dialects/dialect.ts";
import { errorBody } from "./error-reply.ts";
import { JobReader } from "./job-reader.ts";

export interface Patience {
  /** How long a stream holds its headers, so that it can still fail with a status. */
  streamHeadersMs: number;
  /** How long a whole reply waits for its model. Node's clients give up after 300 s without headers. */
  coldStartMs: number;
  /** The longest silence in an open stream. */
  keepAliveMs: number;
}

export const PATIENCE: Patience = { streamHeadersMs: 10_000, coldStartMs: 280_000, keepAliveMs: 2000 };

export interface Services {
  backend: Backend;
  log: Logger;
  patience: Patience;
}

export async function respond(call: Call, signal: AbortSignal, services: Services): Promise<Response> {
  const { backend, patience } = services;
  const reader = new JobReader(backend, call.job, signal);
  const accepted = await reader.accepted(call.stream ? patience.streamHeadersMs : patience.coldStartMs);
  if (call.stream) return eventStreamResponse(serverSentEvents(call, reader, accepted, services), reader);

  if (!accepted) {
    reader.close();
    throw new PilotlightError(
      "model_loading",
      `The model is not ready (${progressOf(reader)}). The work goes on: try again.`,
    );
  }
  return Response.json(call.wording(accepted).whole(await collect(reader, choiceCount(call.job), patience)));
}

async function collect(reader: JobReader, choices: number, { keepAliveMs }: Patience): Promise<Answer[]> {
  const drafts = Array.from({ length: choices }, () => ({ text: "", tokens: [] as ScoredToken[] }));
  const answers: Answer[] = [];
  for await (const event of reader.results(keepAliveMs)) {
    if (event === "quiet") continue;
    const draft = drafts[event.choice];
    if (event.type === "finish") {
      answers[event.choice] = { ...event, ...draft };
    } else {
      draft.text += event.text;
      for (const token of event.tokens ?? []) draft.tokens.push(token);
    }
  }
  return answers;
}

async function* serverSentEvents(
  call: Call,
  reader: JobReader,
  accepted: Accepted | undefined,
  { log, patience }: Services,
) {
  try {
    while (!accepted) {
      yield comment(progressOf(reader));
      accepted = await reader.accepted(patience.keepAliveMs);
    }
    const wording = call.wording(accepted);
    const finishes: Finish[] = [];
    yield* wording.opening().map(data);
    for await (const event of reader.results(patience.keepAliveMs)) {
      yield event === "quiet" ? comment("working") : data(wording.event(event));
      if (event !== "quiet" && event.type === "finish") finishes.push(event);
    }
    yield* wording.closing(finishes).map(data);
  } catch (error) {
    if (!reader.closed) yield data(errorBody(error, log));
  }
}

function eventStreamResponse(events: AsyncGenerator<string>, reader: JobReader): Response {
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { done, value } = await events.next();
      if (done) controller.close();
      else controller.enqueue(Buffer.from(value));
    },
    cancel: () => reader.close(),
  });
  const headers = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
  };
  return new Response(body, { headers });
}

function data(value: object | string): string {
  return `data: ${typeof value === "string" ? value : JSON.stringify(value)}\n\n`;
}

/** No blank line follows, since some parsers fail on the empty event that it would end. */
function comment(text: string): string {
  return `: ${text.replace(/[\r\n]/g, " ")}\n`;
}

function progressOf({ status }: JobReader): string {
  return status ? describeStatus(status) : "starting";
}
