import type { ApiCall } from "./call.ts";
import { type ApiClient, incompleteReply, type OnStatus } from "./client.ts";

/** A chunk of a chat or of a completion. */
interface Chunk {
  choices: { text?: string; delta?: { content?: string; reasoning_content?: string }; finish_reason: string | null }[];
  usage?: { completion_tokens: number } | null;
}

export interface Reply {
  text: string;
  reasoning: string;
  /** While the reply streams this counts its chunks, and at the end it is the server's count. */
  tokens: number;
  /** Timed from sending the request, so it includes a cold start. */
  firstTokenSeconds?: number;
  /** The rate of the tokens after the first. */
  tokensPerSecond?: number;
  finishReason?: string;
}

export const EMPTY_REPLY: Reply = { text: "", reasoning: "", tokens: 0 };

export const STREAM_OPTIONS = { stream: true, stream_options: { include_usage: true } };

/** Tokens arrive in batches, so over a shorter time their rate is noise. */
const MIN_TIMING_MS = 200;

/** Yields the reply so far, each time that it grows. */
export async function* streamReply(client: ApiClient, call: ApiCall, signal: AbortSignal, onStatus: OnStatus) {
  const sentAt = performance.now();
  let firstAt: number | undefined;
  let reply = EMPTY_REPLY;
  for await (const { choices, usage } of client.events<Chunk>(call, signal, onStatus)) {
    const [choice] = choices;
    const text = choice?.text ?? choice?.delta?.content ?? "";
    const reasoning = choice?.delta?.reasoning_content ?? "";
    const tokens = usage?.completion_tokens ?? reply.tokens + (text || reasoning ? 1 : 0);
    if (tokens === 0 && !choice?.finish_reason) continue;

    const now = performance.now();
    firstAt ??= now;
    reply = {
      text: reply.text + text,
      reasoning: reply.reasoning + reasoning,
      tokens,
      firstTokenSeconds: (firstAt - sentAt) / 1000,
      tokensPerSecond: now - firstAt < MIN_TIMING_MS ? undefined : (1000 * (tokens - 1)) / (now - firstAt),
      finishReason: choice?.finish_reason ?? reply.finishReason,
    };
    yield reply;
  }
  if (!reply.finishReason) throw incompleteReply();
}
