// How each text API frames its reply. `textsOf` gives a chunk's or a whole reply's text, as pairs of choice and text.

import { createParser } from "eventsource-parser";

const OPENAI = {
  textsOf: ({ choices }) =>
    choices.map(({ index, text, delta, message }) => [index, text ?? (delta ?? message).content]),
  isLast: (chunk) => chunk === "[DONE]",
};

const DIALECTS = {
  "/v1/chat/completions": OPENAI,
  "/v1/completions": OPENAI,
  "/v1/responses": {
    textsOf: ({ delta, output }) => [[0, delta ?? output?.[0]?.content[0].text]],
    isLast: ({ type }) => ["response.completed", "response.incomplete"].includes(type),
  },
  "/v1/messages": {
    textsOf: ({ delta, content }) => [[0, (delta ?? content?.[0])?.text]],
    isLast: ({ type }) => type === "message_stop",
  },
  "/api/chat": {
    textsOf: ({ message }) => [[0, message.content]],
    isLast: ({ done }) => done,
  },
};

/** Gives a function to feed with a stream's text, which calls `onData` with each event's data or each line. */
function splitter(contentType, onData) {
  if (contentType.startsWith("text/event-stream")) return createParser({ onEvent: ({ data }) => onData(data) }).feed;
  let rest = "";
  return (text) => {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    for (const line of lines) onData(line);
  };
}

/** Adds each choice's text to `texts` as it comes. A failure, or a stream with no end, is thrown with its code. */
export async function readReply(path, response, texts, afterRead = () => {}) {
  const { textsOf, isLast } = DIALECTS[path];
  const take = (chunk) => {
    if (chunk.error) {
      // Anthropic's and Ollama's errors have no code.
      const code = chunk.error.code ?? (response.status === 429 ? "queue_full" : undefined);
      throw Object.assign(new Error(JSON.stringify(chunk.error)), { code });
    }
    for (const [choice, text] of textsOf(chunk)) texts[choice] = (texts[choice] ?? "") + (text ?? "");
  };
  const contentType = response.headers.get("content-type");
  if (contentType.startsWith("application/json")) return take(await response.json());

  let ended = false;
  const feed = splitter(contentType, (data) => {
    const chunk = data === "[DONE]" ? data : JSON.parse(data);
    ended = isLast(chunk);
    if (chunk !== "[DONE]") take(chunk);
  });
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    feed(text);
    await afterRead();
  }
  if (!ended) throw Object.assign(new Error("The stream stopped before its last chunk."), { code: "cut_off" });
}
