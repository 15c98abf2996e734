import { type ApiCall, withFields } from "./call.ts";
import { type ApiClient, incompleteReply, type OnStatus } from "./client.ts";

/** Sends one request, and yields each file that it generates. */
export type MediaRequest = (
  client: ApiClient,
  call: ApiCall,
  signal: AbortSignal,
  onStatus: OnStatus,
) => AsyncGenerator<Blob>;

export const generateImages: MediaRequest = async function* (client, call, signal, onStatus) {
  const { n = 1 } = call.body as { n?: number };
  let made = 0;
  const onStep = counting(onStatus, (done, total) => {
    const stage = done < total ? `step ${done} of ${total}` : "decoding";
    return n === 1 ? stage : `image ${made + 1} of ${n}: ${stage}`;
  });
  for await (const event of client.events<{ b64_json: string }>(withFields(call, { stream: true }), signal, onStep)) {
    made++;
    yield blobOf([event.b64_json], "image/png");
  }
  if (made < n) throw incompleteReply();
};

export const generateSpeech: MediaRequest = async function* (client, call, signal, onStatus) {
  const onSentence = counting(onStatus, (done, total) => `sentence ${Math.min(done + 1, total)} of ${total}`);
  const streamed = withFields(call, { stream_format: "sse" });
  const parts: string[] = [];
  for await (const event of client.events<{ type: string; audio: string }>(streamed, signal, onSentence)) {
    if (event.type === "speech.audio.done") return yield blobOf(parts, "audio/mpeg");
    parts.push(event.audio);
  }
  throw incompleteReply();
};

/** Yields the transcript so far, each time that it grows. */
export async function* streamTranscript(client: ApiClient, call: ApiCall, signal: AbortSignal, onStatus: OnStatus) {
  const onSeconds = counting(onStatus, (done, total) => `transcribing: ${Math.floor((100 * done) / (total || 1))}%`);
  const events = client.events<{ type: string; delta: string }>(withFields(call, { stream: true }), signal, onSeconds);
  let text = "";
  for await (const event of events) {
    if (event.type === "transcript.text.done") return;
    text += event.delta;
    yield text;
  }
  throw incompleteReply();
}

/** The server calls every unit of work a step. This has `describe` name them for what they are. */
function counting(onStatus: OnStatus, describe: (done: number, total: number) => string): OnStatus {
  return (text) => {
    const [, done, total] = text.match(/^step (\d+) of (\d+)$/) ?? [];
    onStatus(total ? describe(Number(done), Number(total)) : text);
  };
}

function blobOf(base64Parts: string[], type: string): Blob {
  const bytesOf = (base64: string) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Blob(base64Parts.map(bytesOf), { type });
}
