import type { ApiCall } from "./call.ts";
import { onLeaving } from "./cancel.ts";
import { type ApiClient, incompleteReply, type OnStatus } from "./client.ts";

/** Sends one request, and resolves to the files that it generates. */
export type MediaRequest = (
  client: ApiClient,
  call: ApiCall,
  signal: AbortSignal,
  onStatus: OnStatus,
) => Promise<Blob[]>;

export const generateImages: MediaRequest = async (client, call, signal, onStatus) => {
  const images: Blob[] = [];
  for await (const event of client.events<{ type: string; b64_json: string }>(call, signal, onStatus)) {
    if (event.type === "image_generation.completed") images.push(blobOf([event.b64_json], "image/png"));
  }
  if (images.length === 0) throw incompleteReply();
  return images;
};

export const generateSpeech: MediaRequest = async (client, call, signal, onStatus) => {
  const parts: string[] = [];
  for await (const event of client.events<{ type: string; audio: string }>(call, signal, onStatus)) {
    if (event.type === "speech.audio.done") return [blobOf(parts, "audio/mpeg")];
    parts.push(event.audio);
  }
  throw incompleteReply();
};

interface Video {
  id: string;
  status: "queued" | "in_progress" | "completed" | "failed";
  status_detail: string | null;
  progress: number;
  error?: { message: string } | null;
}

const POLL_MS = 1000;

export const generateVideo: MediaRequest = async (client, call, signal, onStatus) => {
  // A job outlives its request, so the POST is not aborted: stopping needs the id, to delete the job.
  let video: Video = await (await client.post(call)).json();
  const path = `${call.path}/${video.id}`;
  const stopListening = onLeaving(signal, () => client.notify("DELETE", path));
  try {
    while (video.status !== "completed") {
      if (video.status === "failed") throw new Error(video.error?.message);
      onStatus(video.status === "queued" ? (video.status_detail ?? "queued") : `rendering: ${video.progress}%`);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      video = await client.get(path, signal);
    }
    return [await (await client.fetch(`${path}/content`, { signal })).blob()];
  } finally {
    stopListening();
  }
};

function blobOf(base64Parts: string[], type: string): Blob {
  const bytesOf = (base64: string) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Blob(base64Parts.map(bytesOf), { type });
}
