import { useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { EMPTY_REPLY, type Reply, STREAM_OPTIONS, streamReply } from "../../api/text.ts";
import type { RequestState } from "../../hooks/use-request.ts";
import type { Settings } from "../../hooks/use-settings.ts";

export interface UserMessage {
  text: string;
  imageUrls: string[];
}

export interface Turn {
  message: UserMessage;
  reply: Reply;
}

export function useConversation({ params }: Settings, request: RequestState) {
  const [turns, setTurns] = useState<Turn[]>([]);

  /** Sends a message after the first `kept` turns. If no reply comes, it restores the conversation and gives false. */
  async function send(message: UserMessage, kept = turns.length): Promise<boolean> {
    const history = turns.slice(0, kept);
    // A conversation that has been cleared meanwhile stays so.
    const replace = (next: Turn[]) => setTurns((shown) => (shown.at(-1)?.message === message ? next : shown));

    let replied = false;
    setTurns([...history, { message, reply: EMPTY_REPLY }]);
    await request.start(async (client, signal, onStatus) => {
      for await (const reply of streamReply(client, chatCall(params, history, message), signal, onStatus)) {
        replied = true;
        replace([...history, { message, reply }]);
      }
    });
    if (!replied) replace(turns);
    return replied;
  }

  return { turns, send, clear: () => setTurns([]) };
}

export function chatCall(
  { system, model, ...fields }: Settings["params"],
  history: Turn[],
  next: UserMessage,
): ApiCall {
  const messages = [
    ...(system ? [{ role: "system", content: system }] : []),
    ...history.flatMap(({ message, reply }) => [apiMessage(message), { role: "assistant", content: reply.text }]),
    apiMessage(next),
  ];
  return { path: "/v1/chat/completions", body: { model, messages, ...fields, ...STREAM_OPTIONS } };
}

function apiMessage({ text, imageUrls }: UserMessage): object {
  if (imageUrls.length === 0) return { role: "user", content: text };
  const parts = imageUrls.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: [...parts, { type: "text", text }] };
}
