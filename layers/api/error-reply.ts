import type { Logger } from "pino";
import { PilotlightError } from "../core/errors.ts";

const RETRY_AFTER_SECONDS = 2;

/** OpenAI's error object. Of a fault on our side, the log gets the detail and the client does not. */
export function errorBody(thrown: unknown, log: Logger): object {
  const error = PilotlightError.from(thrown);
  const { code, status, param = null } = error;
  const unexpected = code === "internal_error";
  if (status >= 500) log.error({ code, err: unexpected ? thrown : undefined }, error.detail);
  const message = unexpected ? "The server failed to answer. Its log has the cause." : error.message;
  return { error: { message, type: typeOf(status), param, code } };
}

export function errorResponse(thrown: unknown, log: Logger): Response {
  const { status } = PilotlightError.from(thrown);
  const headers = new Headers();
  if (status === 401) headers.set("www-authenticate", "Bearer");
  if (status === 429 || status === 503) headers.set("retry-after", String(RETRY_AFTER_SECONDS));
  return Response.json(errorBody(thrown, log), { status, headers });
}

function typeOf(status: number): string {
  if (status === 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}
