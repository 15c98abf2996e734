// A conversation is a tree of turns. Editing or retrying a turn adds a sibling, so nothing is overwritten.

import type { ApiCall } from "../../api/call.ts";
import type { Params } from "../../api/fields.ts";
import type { Reply, ToolCall } from "../../api/text.ts";
import type { Stored } from "../../storage/collection.ts";

export interface UserMessage {
  text: string;
  imageUrls: string[];
}

/** What a turn gives the models: a message, or the results of the tool calls of each one's last answer. */
export type Input = { message: UserMessage; results?: undefined } | { message?: undefined; results: string[][] };

export interface Answer {
  params: Params;
  reply: Reply;
  /** Why this model failed, where the one beside it did not. */
  error?: string;
}

export type Turn = Stored &
  Input & {
    conversationId: string;
    parentId?: string;
    /** One for each column. It is null for a model that called no tool, in a turn that answers the other's calls. */
    answers: (Answer | null)[];
  };

/** The turns from a conversation's start to this one. */
export function pathTo(id: string | undefined, turns: Turn[]): Turn[] {
  const byId = new Map<string | undefined, Turn>(turns.map((turn) => [turn.id, turn]));
  const path: Turn[] = [];
  for (let turn = byId.get(id); turn; turn = byId.get(turn.parentId)) path.push(turn);
  return path.reverse();
}

/** Keeps the order of `turns` within each group. */
export function groupBy(turns: Turn[], keyOf: (turn: Turn) => string): Map<string, Turn[]> {
  const groups = new Map<string, Turn[]>();
  for (const turn of turns) {
    const key = keyOf(turn);
    if (!groups.get(key)?.push(turn)) groups.set(key, [turn]);
  }
  return groups;
}

/** The versions of a turn have this in common. */
export function placeOf({ parentId, conversationId }: Turn): string {
  return parentId ?? conversationId;
}

/** The newest turn that follows from this one. `turns` are the oldest first. */
export function newestAfter(start: Turn, turns: Turn[]): Turn {
  const reached = new Set<string | undefined>([start.id]);
  return turns.reduce((newest, turn) => (reached.has(turn.parentId) && reached.add(turn.id) ? turn : newest), start);
}

/** A second model that joins a conversation takes the first one's earlier answers as its own. */
function columnOf<T>(columns: T[], column: number): T {
  return columns[Math.min(column, columns.length - 1)];
}

/** The request for one model's answer to `input`. Each model sees only its own answers. */
export function chatCall(params: Params, history: Turn[], input: Input, column: number): ApiCall {
  const { system, model, detail, tool_choice, ...fields } = params;
  const messages: object[] = system ? [{ role: "system", content: system }] : [];
  const inputs = [...history, input];
  for (const [index, { message, results }] of inputs.entries()) {
    const last = index > 0 ? columnOf(history[index - 1].answers, column)?.reply : undefined;
    // A call that the user left unanswered is left out, since many templates refuse one with no result.
    const calls = results ? (last?.toolCalls ?? []) : [];
    if (last) messages.push(assistantMessage(last.text, calls));
    if (message) messages.push(userMessage(message, detail));
    for (const [place, { id }] of calls.entries()) {
      messages.push({ role: "tool", tool_call_id: id, content: columnOf(results ?? [], column)[place] });
    }
  }
  // A model that had to call a tool after each result would never answer.
  const choice = fields.tools && input.message ? { tool_choice } : {};
  return { path: "/v1/chat/completions", body: { model, messages, ...fields, ...choice } };
}

/** The requests that were sent for the turn at `depth`. */
export function callsOfTurn(path: Turn[], depth: number): ApiCall[] {
  const [history, turn] = [path.slice(0, depth), path[depth]];
  return turn.answers.flatMap((answer, column) => (answer ? chatCall(answer.params, history, turn, column) : []));
}

function userMessage({ text, imageUrls }: UserMessage, detail: unknown): object {
  if (imageUrls.length === 0) return { role: "user", content: text };
  const parts = imageUrls.map((url) => ({ type: "image_url", image_url: { url, detail } }));
  return { role: "user", content: [...parts, { type: "text", text }] };
}

function assistantMessage(content: string, calls: ToolCall[]): object {
  const toolCalls = calls.map(({ id, ...called }) => ({ id, type: "function", function: called }));
  return { role: "assistant", content, ...(calls.length > 0 && { tool_calls: toolCalls }) };
}
