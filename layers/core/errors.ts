import * as z from "zod";

/** Every error code, with its HTTP status. */
const STATUS = {
  invalid_request: 400,
  context_length_exceeded: 400,
  unsupported_model: 400,
  no_chat_template: 400,
  invalid_checkpoint: 400,
  model_too_large: 400,
  invalid_api_key: 401,
  admin_required: 403,
  model_gated: 403,
  model_not_allowed: 403,
  origin_not_allowed: 403,
  model_not_found: 404,
  not_found: 404,
  request_too_large: 413,
  queue_full: 429,
  rate_limit_exceeded: 429,
  /** As gRPC's CANCELLED. No client sends a request again after this status. */
  cancelled: 499,
  internal_error: 500,
  store_damaged: 500,
  missing_program: 501,
  bad_download: 502,
  mirror_failed: 502,
  upstream_failed: 502,
  hub_unavailable: 503,
  store_unavailable: 503,
  model_loading: 503,
  model_crashed: 503,
  out_of_memory: 503,
  shutting_down: 503,
  quota_exceeded: 503,
  no_capacity: 503,
  worker_failed: 503,
  worker_lost: 503,
  deadline_exceeded: 504,
  store_full: 507,
} as const;

export type ErrorCode = keyof typeof STATUS;

export const statusOf = (code: ErrorCode): number => STATUS[code];

/** An error as plain data, to cross a process boundary. */
export const Failure = z.object({
  code: z.enum(Object.keys(STATUS) as ErrorCode[]),
  message: z.string(),
  param: z.string().optional(),
  promptTokens: z.number().optional(),
});
export type Failure = z.infer<typeof Failure>;

/**
 * A message gives the bad value, the allowed ones and the fix. Clients see it, so what only the
 * operator should know goes in the `cause`.
 */
export class PilotlightError extends Error {
  readonly code: ErrorCode;
  /** The request field at fault, if there is one. */
  readonly param: string | undefined;
  /** For a prompt that is too long, the least that it has. A machine with more memory may have room for that. */
  readonly promptTokens: number | undefined;

  constructor(code: ErrorCode, message: string, options: Omit<Failure, "code" | "message"> & ErrorOptions = {}) {
    super(message, options);
    this.name = "PilotlightError";
    this.code = code;
    this.param = options.param;
    this.promptTokens = options.promptTokens;
  }

  /** Anything that we did not throw on purpose is an internal error. */
  static from(thrown: unknown): PilotlightError {
    if (thrown instanceof PilotlightError) return thrown;
    return new PilotlightError("internal_error", messageOf(thrown), { cause: thrown });
  }

  static fromFailure({ code, message, ...options }: Failure): PilotlightError {
    return new PilotlightError(code, message, options);
  }

  /** The message and its causes, for the operator. */
  get detail(): string {
    const messages = new Set([this.message]);
    for (let cause = this.cause; cause instanceof Error; cause = cause.cause) messages.add(cause.message);
    messages.delete("");
    return [...messages].join(" Cause: ");
  }

  get status(): (typeof STATUS)[ErrorCode] {
    return STATUS[this.code];
  }

  toFailure(): Failure {
    return { code: this.code, message: this.message, param: this.param, promptTokens: this.promptTokens };
  }

  /** What a client may see: nothing of an internal error. */
  toPublicFailure(): Failure {
    if (this.code !== "internal_error") return this.toFailure();
    return { code: this.code, message: "The server failed to answer. Its log has the cause." };
  }
}

/** Whether a signal fired because its work is no longer wanted. A client that only hung up may be back for it. */
export function isCancellation(reason: unknown): reason is PilotlightError {
  return reason instanceof PilotlightError && reason.code === "cancelled";
}

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

/** Quotes untrusted text for a message, truncated and on one line. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);
}

/** A system error's code, such as `ENOENT`. */
export function codeOf(error: unknown): string {
  return (error as NodeJS.ErrnoException).code ?? "";
}

/** For a `catch`: gives undefined for a missing file, and throws any other error again. */
export function unlessAbsent(error: unknown): undefined {
  if (codeOf(error) !== "ENOENT") throw error;
}

/** As `unlessAbsent`, but a file that the disk can no longer read counts as missing too. */
export function unlessLost(error: unknown): undefined {
  if (codeOf(error) !== "EIO") unlessAbsent(error);
}
