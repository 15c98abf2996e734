import { PilotlightError, quote } from "../../core/errors.ts";
import type { ByteRange } from "../../core/repository.ts";
import type { Digest } from "../digest.ts";
import { type HubConnection, type Reply, TRIES } from "./connection.ts";

export interface Origin {
  id: string;
  commit: string;
}

export interface HubFile {
  path: string;
  sizeBytes: number;
  /** Absent where the Hub masks it. */
  digest?: Digest;
}

/** One file on the Hub, to be read in any number of ranges. */
export class Download {
  readonly #connection: HubConnection;
  readonly #id: string;
  readonly #file: HubFile;
  readonly #url: string;
  /** Where the Hub last sent us. Going there directly spares its rate limit, until the signature expires. */
  #redirected: string | undefined;

  constructor(connection: HubConnection, { id, commit }: Origin, file: HubFile) {
    this.#connection = connection;
    this.#id = id;
    this.#file = file;
    this.#url = `${connection.url}/${id}/resolve/${commit}/${file.path.split("/").map(encodeURIComponent).join("/")}`;
  }

  /** A server may answer every range with the whole file, and then one pass is the only cheap way to read it. */
  async servesRanges(): Promise<boolean> {
    const reply = await this.#request({ start: 0, end: 1 });
    reply.close();
    return reply.status === 206;
  }

  /** Exactly the bytes of the range. A transfer that breaks or stalls is taken up where it stopped. */
  async *read({ start, end }: ByteRange): AsyncGenerator<Uint8Array> {
    const { sizeBytes } = this.#file;
    let next = start;
    let cause: unknown;
    for (let fruitless = 0; next < end && fruitless < TRIES; fruitless++) {
      const reply = await this.#request({ start: next, end });
      let position = reply.status === 200 ? 0 : startOf(reply);
      try {
        if (!(position <= next)) continue;
        for await (const chunk of reply.body) {
          const wanted = chunk.subarray(next - position, end - position);
          position += chunk.length;
          if (position > sizeBytes) throw this.#fault("is longer than its");
          if (wanted.length > 0) fruitless = 0;
          next += wanted.length;
          if (wanted.length > 0) yield wanted;
          if (position > end) break;
        }
      } catch (error) {
        if (error instanceof PilotlightError) throw error;
        cause = error;
      } finally {
        reply.close();
      }
    }
    if (next < end) throw this.#fault(`is truncated at ${next} of its`, cause);
  }

  async readInto(target: Uint8Array, start: number, onProgress: (doneBytes: number) => void = () => {}): Promise<void> {
    let filled = 0;
    for await (const chunk of this.read({ start, end: start + target.length })) {
      target.set(chunk, filled);
      filled += chunk.length;
      onProgress(filled);
    }
  }

  async #request({ start, end }: ByteRange): Promise<Reply> {
    const whole = start === 0 && end === this.#file.sizeBytes;
    const get = (url: string) =>
      this.#connection.get(url, this.#id, whole ? {} : { range: `bytes=${start}-${end - 1}` });
    const direct = this.#redirected && (await get(this.#redirected).catch(() => undefined));
    const reply = direct || (await this.#connection.retrying(() => get(this.#url), isExpiry));
    this.#redirected = reply.url === this.#url ? undefined : reply.url;
    return reply;
  }

  #fault(problem: string, cause?: unknown): PilotlightError {
    const { path, sizeBytes } = this.#file;
    const message = `The download of ${quote(path)} ${problem} ${sizeBytes} bytes. Try again.`;
    return new PilotlightError("bad_download", message, { cause });
  }
}

function startOf({ headers }: Reply): number {
  return Number(headers.get("content-range")?.match(/^bytes (\d+)-/)?.[1]);
}

function isExpiry(error: Error): boolean {
  return PilotlightError.from(error).code === "bad_download";
}
