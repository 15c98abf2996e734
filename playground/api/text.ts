import { type ApiCall, withFields } from "./call.ts";
import { type ApiClient, incompleteReply, type OnStatus } from "./client.ts";

export interface ToolCall {
  id: string;
  name: string;
  /** JSON, unless the answer was cut inside it. */
  arguments: string;
}

interface Delta {
  content?: string;
  reasoning_content?: string;
  tool_calls?: { index: number; id?: string; function?: { name?: string; arguments?: string } }[];
}

/** A chunk of a chat or of a completion. */
interface Chunk {
  choices: { text?: string; delta?: Delta; finish_reason: string | null }[];
  usage?: { completion_tokens: number } | null;
}

export interface Reply {
  text: string;
  reasoning: string;
  toolCalls: ToolCall[];
  /** While the reply streams this counts its chunks, and at the end it is the server's count. */
  tokens: number;
  /** Timed from sending the request, so it includes a cold start. */
  firstTokenSeconds?: number;
  /** The rate of the tokens after the first. */
  tokensPerSecond?: number;
  finishReason?: string;
}

export const EMPTY_REPLY: Reply = { text: "", reasoning: "", toolCalls: [], tokens: 0 };

const STREAM_OPTIONS = { stream: true, stream_options: { include_usage: true } };

/** Tokens arrive in batches, so over a shorter time their rate is noise. */
const MIN_TIMING_MS = 200;

/** Yields the reply so far, each time that it grows. */
export async function* streamReply(client: ApiClient, call: ApiCall, signal: AbortSignal, onStatus: OnStatus) {
  const sentAt = performance.now();
  let firstAt: number | undefined;
  let reply = EMPTY_REPLY;
  for await (const { choices, usage } of client.events<Chunk>(withFields(call, STREAM_OPTIONS), signal, onStatus)) {
    const [choice] = choices;
    const text = choice?.text ?? choice?.delta?.content ?? "";
    const reasoning = choice?.delta?.reasoning_content ?? "";
    const callPieces = choice?.delta?.tool_calls;
    const tokens = usage?.completion_tokens ?? reply.tokens + (text || reasoning || callPieces ? 1 : 0);
    if (tokens === 0 && !choice?.finish_reason) continue;

    const now = performance.now();
    firstAt ??= now;
    reply = {
      text: reply.text + text,
      reasoning: reply.reasoning + reasoning,
      toolCalls: extended(reply.toolCalls, callPieces),
      tokens,
      firstTokenSeconds: (firstAt - sentAt) / 1000,
      tokensPerSecond: now - firstAt < MIN_TIMING_MS ? undefined : (1000 * (tokens - 1)) / (now - firstAt),
      finishReason: choice?.finish_reason ?? reply.finishReason,
    };
    yield reply;
  }
  if (!reply.finishReason) throw incompleteReply();
}

/** Whether the model has begun to answer. */
export function hasBegun({ firstTokenSeconds }: Reply): boolean {
  return firstTokenSeconds !== undefined;
}

function extended(calls: ToolCall[], pieces: Delta["tool_calls"]): ToolCall[] {
  const all = [...calls];
  for (const { index, id, function: piece } of pieces ?? []) {
    const call = all[index] ?? { id, name: piece?.name, arguments: "" };
    all[index] = { ...call, arguments: call.arguments + (piece?.arguments ?? "") };
  }
  return all;
}
