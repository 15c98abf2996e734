// A video is a job on the server, which outlives the request and the page that began it.

import { useEffect, useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { type ApiClient, ApiError } from "../../api/client.ts";
import type { Params } from "../../api/fields.ts";
import { useConnection, useDownloadWatch } from "../../hooks/use-connection.ts";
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
  /** It was found on the server, and may be another client's. Only its own button stops it. */
  isAdopted?: boolean;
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

  /** Unfinished videos that were begun elsewhere. They hold up the next, so they are shown, but never fetched or stored. */
  const [found, setFound] = useState<Clip[]>([]);
  const [searchError, setSearchError] = useState<string>();
  const forget = ({ id }: Clip) => setFound((all) => all.filter((other) => other.id !== id));

  const isReady = access !== undefined && clips.isLoaded;
  useEffect(() => {
    setSearchError(undefined);
    if (!isReady || isCreating) return;
    async function findVideos(signal: AbortSignal) {
      const { data } = await client.get<{ data: Video[] }>(`${PATH}?limit=100`, signal);
      const unknown = data.filter(({ id }) => !clips.get(id));
      setFound(unknown.filter(isUnfinished).map(adopted));
      if (!unanswered) return true;
      const lost = unknown.find(({ prompt }) => prompt === unanswered);
      if (lost) clips.add(adopted(lost));
      setSearchError(lost ? undefined : "The server did not begin your last video. Send it again.");
      setUnanswered("");
      request.dismiss();
      return true;
    }
    return poll(findVideos, ({ message }) => {
      if (unanswered) setSearchError(`Your last video may have been begun, but could not be looked for. ${message}`);
    });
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
      } catch (error) {
        const isGone = error instanceof ApiError && error.status === 404;
        request.fail(
          isGone ? new Error("Nothing was stopped: the server no longer has that video.") : (error as Error),
        );
        if (!isGone) continue;
      }
      forget(clip);
      void clips.delete([clip]);
    }
  }

  return { clips, others: found.filter(({ id }) => !clips.get(id)), searchError, create, remove, forget };
}

function adopted({ id, prompt, model, created_at }: Video): Clip {
  return { id, createdAt: 1000 * created_at, prompt, params: { model }, isAdopted: true };
}

export interface ClipWatch {
  clip: Clip;
  /** Whether `onDone` gets the clip with its file. */
  wantsFile: boolean;
  onDone(clip: Clip): void;
}

/** Follows a clip's job. */
export function useClipProgress({ clip, wantsFile, onDone }: ClipWatch): { status: string; error?: string } {
  const { client, refresh } = useConnection();
  const [status, setStatus] = useState("queued");
  const [error, setError] = useState<string>();
  useDownloadWatch(!error && status.startsWith("mirroring"));
  useEffect(() => {
    const path = `${PATH}/${clip.id}`;
    async function look(signal: AbortSignal) {
      const video = await client.get<Video>(path, signal);
      if (video.status === "queued") setStatus(video.status_detail ?? "queued");
      if (video.status === "in_progress") setStatus(`rendering: ${video.progress}%`);
      if (video.status === "failed") setError(video.error?.message);
      if (!wantsFile && !isUnfinished(video)) onDone(clip);
      else if (video.status === "completed") {
        const file = await (await client.fetch(`${path}/content`, { signal })).blob();
        onDone({ ...clip, isAdopted: false, file, seconds: video.completed_at - video.created_at });
        void refresh();
      }
      return !isUnfinished(video);
    }
    setError(undefined);
    return poll(look, (failure) => {
      if (!isFinal(failure))
        setStatus(`${failure instanceof ApiError ? "the server failed" : "no connection"}: trying again`);
      else if (wantsFile) setError(failure.message);
      else onDone(clip);
    });
  }, [client, clip.id, wantsFile]);
  return { status, error };
}

function isUnfinished({ status }: Video): boolean {
  return status === "queued" || status === "in_progress";
}

function stopJob(client: ApiClient, id: string): Promise<Response> {
  return client.fetch(`${PATH}/${id}`, { method: "DELETE" });
}

/** A cut network, a server's failure and a limit may all pass. */
function isFinal(failure: Error): boolean {
  return failure instanceof ApiError && failure.status < 500 && ![408, 429].includes(failure.status);
}

/** Calls `look` until it gives true, its failure is final, or the function that this returns is called. */
function poll(look: (signal: AbortSignal) => Promise<boolean>, onFailure: (failure: Error) => void): () => void {
  const polling = new AbortController();
  const { signal } = polling;
  async function next() {
    const isOver = await look(signal).catch((failure: Error) => {
      if (!signal.aborted) onFailure(failure);
      return isFinal(failure);
    });
    if (!isOver && !signal.aborted) setTimeout(next, POLL_MS);
  }
  void next();
  return () => polling.abort();
}
