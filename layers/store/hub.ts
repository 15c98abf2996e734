import { listFiles, modelInfo } from "@huggingface/hub";
import pRetry from "p-retry";
import { z } from "zod";
import { PilotlightError, quote } from "../core/errors.ts";
import { type HubName, isHubRepository } from "../core/model-name.ts";
import { Digest } from "./digest.ts";
import { hubError, hubUnavailable } from "./hub-errors.ts";
import { Commit } from "./manifest.ts";

/** Tries in a row that may fail, or bring no bytes, before we give up. */
const TRIES = 4;

const Info = z.object({ name: z.string().refine(isHubRepository), sha: Commit });

export interface HubFile {
  path: string;
  sizeBytes: number;
  /** Absent where the Hub masks it. */
  digest?: Digest;
}

/** A repository at one commit, under the name that the Hub has for it now. */
export interface Snapshot {
  id: string;
  commit: string;
  files: HubFile[];
}

export interface HubOptions {
  url: string;
  token?: string;
  firstRetryMs?: number;
}

export class Hub {
  readonly #options: HubOptions;

  constructor(options: HubOptions) {
    this.#options = options;
  }

  /** Lists the top folder only, which is where a transformers model lies. */
  async snapshot({ repository, revision }: HubName): Promise<Snapshot> {
    const label = revision === "main" ? repository : `${repository}@${revision}`;
    const access = { hubUrl: this.#options.url, fetch: (url: string | URL | Request) => this.#get(String(url), label) };
    try {
      const info = await modelInfo({ ...access, name: repository, revision, additionalFields: ["sha"] });
      const { name: id, sha: commit } = Info.parse(info);
      const files: HubFile[] = [];
      for await (const { type, path, size, oid, lfs } of listFiles({
        ...access,
        repo: { type: "model", name: id },
        revision: commit,
      })) {
        const digest = Digest.safeParse(lfs ? `sha256:${lfs.oid}` : `git-sha1:${oid}`).data;
        if (type === "file")
          files.push({
            path,
            sizeBytes: z
              .int()
              .nonnegative()
              .parse(lfs?.size ?? size),
            digest,
          });
      }
      return { id, commit, files };
    } catch (error) {
      throw error instanceof PilotlightError ? error : hubUnavailable(label, error);
    }
  }

  /** Exactly the file's length in bytes. A broken transfer is taken up where it stopped. */
  async *download({ id, commit }: Snapshot, { path, sizeBytes }: HubFile): AsyncGenerator<Uint8Array> {
    const url = `${this.#options.url}/${id}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
    let received = 0;
    let cause: unknown;
    for (let fruitless = 0; received < sizeBytes && fruitless < TRIES; fruitless++) {
      const response = await this.#get(url, id, received > 0 ? { range: `bytes=${received}-` } : {});
      // A server may answer a range with the whole file.
      let position = response.status === 206 ? received : 0;
      try {
        for await (const chunk of response.body ?? []) {
          const unseen = chunk.subarray(Math.max(0, received - position));
          position += chunk.length;
          received += unseen.length;
          if (received > sizeBytes) break;
          if (unseen.length > 0) fruitless = 0;
          yield unseen;
        }
      } catch (error) {
        cause = error;
      }
    }
    if (received === sizeBytes) return;
    const problem = received < sizeBytes ? `is truncated at ${received} of` : "is longer than";
    throw new PilotlightError(
      "bad_download",
      `The download of ${quote(path)} ${problem} its ${sizeBytes} bytes. Try again.`,
      { cause },
    );
  }

  /** The token goes to the Hub alone: `fetch` drops it on a redirect to another origin. */
  #get(url: string, model: string, extraHeaders: Record<string, string> = {}): Promise<Response> {
    const { token, firstRetryMs = 500 } = this.#options;
    const headers = new Headers({ ...extraHeaders, "accept-encoding": "identity", "user-agent": "pilotlight" });
    if (token && new URL(url).origin === new URL(this.#options.url).origin)
      headers.set("authorization", `Bearer ${token}`);

    const attempt = async () => {
      const response = await fetch(url, { headers }).catch((error: unknown) => {
        throw hubUnavailable(model, error);
      });
      // Asking for a range past the end of a file that is shorter than listed brings no bytes.
      if (response.status === 416) return new Response();
      if (!response.ok) throw await hubError(response, model);
      return response;
    };
    return pRetry(attempt, {
      retries: TRIES - 1,
      minTimeout: firstRetryMs,
      shouldRetry: ({ error }) => PilotlightError.from(error).code === "hub_unavailable",
    });
  }
}
