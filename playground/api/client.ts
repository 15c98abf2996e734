import { EventSourceParserStream } from "eventsource-parser/stream";
import { type ApiCall, formFields } from "./call.ts";
import { newId } from "./id.ts";

/** The server's own refusal or failure, as opposed to a network's. */
export class ApiError extends Error {
  readonly status: number;
  readonly code: string | undefined;
  /** The request's field that is at fault. */
  readonly param: string | undefined;

  constructor(status: number, error?: { message?: string; code?: string; param?: string | null }) {
    super(error?.message ?? `The server answered with status ${status}.`);
    this.status = status;
    this.code = error?.code;
    this.param = error?.param ?? undefined;
  }
}

/** Receives the server's text about a request's progress. */
export type OnStatus = (text: string) => void;

const RETRY_MS = 1000;

/** Calls the server that the page came from. */
export class ApiClient {
  readonly #headers: Record<string, string>;
  readonly #onUnauthorized: () => void;

  constructor(key: string, onUnauthorized: () => void) {
    // `Prefer: wait=1` makes a stream open within a second, so that it can report a cold start's progress.
    this.#headers = { prefer: "wait=1", ...(key && { authorization: `Bearer ${key}` }) };
    this.#onUnauthorized = onUnauthorized;
  }

  async fetch(path: string, init: RequestInit = {}): Promise<Response> {
    const headers = { ...this.#headers, ...init.headers };
    const response = await fetch(path, { ...init, headers }).catch((cause: unknown) => {
      throw new Error("The server did not answer. See that it is running, and try again.", { cause });
    });
    if (response.ok) return response;
    if (response.status === 401) this.#onUnauthorized();
    // An error from a proxy may not be JSON.
    const body = await response.json().catch(() => undefined);
    throw new ApiError(response.status, body?.error);
  }

  async get<Body>(path: string, signal?: AbortSignal): Promise<Body> {
    return (await this.fetch(path, { signal })).json();
  }

  post({ method = "POST", path, body, file }: ApiCall, signal?: AbortSignal, id?: string): Promise<Response> {
    // The browser gives a form its own content type.
    const headers = { ...(!file && { "content-type": "application/json" }), ...(id && { "x-client-request-id": id }) };
    return this.fetch(path, { method, headers, body: file ? formOf(body, file) : JSON.stringify(body), signal });
  }

  /** The whole reply to a job, which is cancelled if `signal` fires or the page is left. Like a stream, it outwaits a cold start. */
  async json<Body>(call: ApiCall, signal: AbortSignal): Promise<Body> {
    const job = this.#watch(signal);
    try {
      for (;;) {
        const response = await this.post(call, signal, job.id).catch((error: unknown) => {
          if (!(error instanceof ApiError && error.code === "model_loading")) throw error;
        });
        if (response) return await response.json();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    } catch (error) {
      throw job.failed(error);
    } finally {
      job.ended();
    }
  }

  /** Sends a request that outlives the page, and whose answer nobody reads. */
  notify(method: string, path: string): void {
    fetch(path, { method, headers: this.#headers, keepalive: true }).catch(() => {});
  }

  async *events<Event>(call: ApiCall, signal: AbortSignal, onStatus: OnStatus): AsyncGenerator<Event> {
    const job = this.#watch(signal);
    try {
      yield* this.#eventsOf<Event>(await this.post(call, signal, job.id), onStatus);
    } catch (error) {
      throw job.failed(error);
    } finally {
      job.ended();
    }
  }

  /** On AWS a server never learns that its client has left, so the page cancels a job by its id. */
  #watch(signal: AbortSignal) {
    const id = newId();
    const watching = new AbortController();
    const cancel = () => {
      if (watching.signal.aborted) return;
      watching.abort();
      this.notify("POST", `/requests/${id}/cancel`);
    };
    signal.addEventListener("abort", cancel, { signal: watching.signal });
    addEventListener("pagehide", cancel, { signal: watching.signal });
    return {
      id,
      ended: () => watching.abort(),
      failed(error: unknown) {
        // A browser that leaves the page may break off its requests before it sends `pagehide`.
        if (!(error instanceof ApiError)) cancel();
        return error;
      },
    };
  }

  async *#eventsOf<Event>({ body, status }: Response, onStatus: OnStatus): AsyncGenerator<Event> {
    if (!body) throw new Error("The server's reply was empty.");
    const events = body
      .pipeThrough(new TextDecoderStream())
      .pipeThrough(new EventSourceParserStream({ onComment: onStatus }))
      .getReader();
    const next = () => events.read().catch((cause: unknown) => Promise.reject(incompleteReply(cause)));
    for (let read = await next(); !read.done && read.value.data !== "[DONE]"; read = await next()) {
      const event = JSON.parse(read.value.data);
      if (event.error) throw new ApiError(status, event.error);
      yield event;
    }
  }
}

function formOf(body: object | undefined, file: File): FormData {
  const form = new FormData();
  for (const [name, value] of formFields(body)) form.set(name, value);
  form.set("file", file);
  return form;
}

export function incompleteReply(cause?: unknown): Error {
  return new Error("The reply broke off before its end. Try again.", { cause });
}
