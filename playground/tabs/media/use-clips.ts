// A video is a job on the server, which outlives the request and the page that began it.

import { useEffect, useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { type ApiClient, ApiError } from "../../api/client.ts";
import type { Params } from "../../api/fields.ts";
import { useConnection } from "../../hooks/use-connection.ts";
import type { RequestState } from "../../hooks/use-request.ts";
import { useCollection, useStorage } from "../../hooks/use-storage.ts";
import type { Stored } from "../../storage/collection.ts";

/** As the API gives it. */
interface Video {
  id: string;
  model: string;
  prompt: string;
  status: "queued" | "in_progress" | "completed" | "failed";
  status_detail: string | null;
  progress: number;
  created_at: number;
  completed_at: number;
  error: { message: string } | null;
}

/** As the page keeps it, under the video's id. */
export interface Clip extends Stored {
  prompt: string;
  params: Params;
  /** These two come when it is done. */
  file?: Blob;
  seconds?: number;
}

const PATH = "/v1/videos";
const POLL_MS = 1000;

export function videoCall(prompt: string, { model, ...fields }: Params): ApiCall {
  return { path: PATH, body: { model, prompt, ...fields } };
}

export function useClips(request: RequestState) {
  const { client, access } = useConnection();
  const clips = useCollection<Clip>("video");
  // The prompt of a request whose reply has not come. The server may have begun its video all the same.
  const [unanswered, setUnanswered] = useStorage("video.unanswered");
  const isCreating = request.running !== undefined;

  const isReady = access !== undefined && clips.isLoaded;

  // Any unfinished video of this key would hold up the next, so it is shown, whoever began it.
  useEffect(() => {
    if (!isReady || isCreating) return;
    async function findVideos(signal: AbortSignal) {
      const { data } = await client.get<{ data: Video[] }>(`${PATH}?limit=100`, signal);
      const lost = unanswered ? data.find(({ prompt }) => prompt === unanswered) : undefined;
      for (const video of data.filter((each) => each === lost || isUnfinished(each))) {
        const { id, prompt, model, created_at } = video;
        if (!clips.get(id)) clips.add({ id, createdAt: 1000 * created_at, prompt, params: { model } });
      }
      if (lost) request.dismiss();
      if (unanswered) setUnanswered("");
      return true;
    }
    // A refusal is reported when the user sends something.
    return poll(findVideos, () => {});
  }, [client, isReady, isCreating]);

  const create = (prompt: string, params: Params) =>
    request.start("starting", async (_, signal) => {
      setUnanswered(prompt);
      try {
        // It is not aborted, since stopping the job needs its id.
        const { id }: Video = await (await client.post(videoCall(prompt, params))).json();
        if (signal.aborted) await stopJob(client, id);
        else clips.add({ id, createdAt: Date.now(), prompt, params });
        setUnanswered("");
      } catch (error) {
        if (error instanceof ApiError) setUnanswered("");
        throw error;
      }
    });

  /** A clip stays until its job is known to have stopped. */
  async function remove(unwanted: Clip[]) {
    for (const clip of unwanted) {
      try {
        if (!clip.file) await stopJob(client, clip.id);
        void clips.delete([clip]);
      } catch (error) {
        request.fail(error as Error);
      }
    }
  }

  return { clips, create, remove };
}

/** Follows a clip's job, and gives `onDone` the clip with its file. */
export function useClipProgress(clip: Clip, onDone: (clip: Clip) => void): { status: string; error?: string } {
  const { client, refresh } = useConnection();
  const [status, setStatus] = useState("queued");
  const [error, setError] = useState<string>();
  useEffect(() => {
    const path = `${PATH}/${clip.id}`;
    async function look(signal: AbortSignal) {
      const video = await client.get<Video>(path, signal);
      if (video.status === "queued") setStatus(video.status_detail ?? "queued");
      if (video.status === "in_progress") setStatus(`rendering: ${video.progress}%`);
      if (video.status === "failed") setError(video.error?.message);
      if (video.status === "completed") {
        const file = await (await client.fetch(`${path}/content`, { signal })).blob();
        onDone({ ...clip, file, seconds: video.completed_at - video.created_at });
        void refresh();
      }
      return !isUnfinished(video);
    }
    setError(undefined);
    return poll(look, (refusal) => (refusal ? setError(refusal.message) : setStatus("no connection: trying again")));
  }, [client, clip.id]);
  return { status, error };
}

function isUnfinished({ status }: Video): boolean {
  return status === "queued" || status === "in_progress";
}

async function stopJob(client: ApiClient, id: string): Promise<void> {
  await client.fetch(`${PATH}/${id}`, { method: "DELETE" }).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
  });
}

/**
 * Calls `look` until it gives true, the server refuses it, or the function that this returns is called.
 * `onFailure` gets the refusal, or nothing for a failure that may pass, such as a cut network.
 */
function poll(look: (signal: AbortSignal) => Promise<boolean>, onFailure: (refusal?: ApiError) => void): () => void {
  const polling = new AbortController();
  const { signal } = polling;
  async function next() {
    const isOver = await look(signal).catch((error: unknown) => {
      const isRefusal = error instanceof ApiError && error.status <= 500 && error.status !== 429;
      if (!signal.aborted) onFailure(isRefusal ? error : undefined);
      return isRefusal;
    });
    if (!isOver && !signal.aborted) setTimeout(next, POLL_MS);
  }
  void next();
  return () => polling.abort();
}
