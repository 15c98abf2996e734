import { on, setMaxListeners } from "node:events";
import { createRequire } from "node:module";
import { MessageChannel, Worker } from "node:worker_threads";
import type { Order, Report } from "./receiver-thread.ts";

/** Copies ranges of a link to the same places in a file, on a thread of its own, so that this one is free to serve. */
export class Receiver {
  /** By its name in package.json, so that it is the built file even when this one runs from source. */
  readonly #worker = new Worker(createRequire(import.meta.url).resolve("#receiver-thread"));
  readonly #ended = new AbortController();

  constructor() {
    setMaxListeners(0, this.#ended.signal);
    this.#worker.on("error", () => {}).on("exit", () => this.#ended.abort());
  }

  /** Gives the range's CRC-32, if all of it came. If not, the bucket's own client can try it, and say what is wrong. */
  async receive(order: Order, onProgress: (doneBytes: number) => void = () => {}): Promise<number | undefined> {
    const { port1, port2: port } = new MessageChannel();
    this.#worker.postMessage({ order, port }, [port]);
    try {
      for await (const [report] of on(port1, "message", this.#ended) as AsyncIterable<Report[]>) {
        if (!("doneBytes" in report)) return report.crc32;
        onProgress(report.doneBytes);
      }
    } catch (error) {
      if (!this.#ended.signal.aborted) throw error;
    } finally {
      port1.close();
    }
    return undefined;
  }

  async close(): Promise<void> {
    await this.#worker.terminate();
  }
}
