import { once, setMaxListeners } from "node:events";
import { createRequire } from "node:module";
import { MessageChannel, Worker } from "node:worker_threads";
import type { Order } from "./receiver-thread.ts";

/** Copies ranges of a link to the same places in a file, on a thread of its own, so that this one is free to hash. */
export class Receiver {
  /** By its name in package.json, so that it is the built file even when this one runs from source. */
  readonly #worker = new Worker(createRequire(import.meta.url).resolve("#receiver-thread"));
  readonly #ended = new AbortController();

  constructor() {
    setMaxListeners(0, this.#ended.signal);
    this.#worker.on("error", () => {}).on("exit", () => this.#ended.abort());
  }

  /** Tells whether the whole range came. If not, the bucket's own client can try it, and say what is wrong. */
  async receive(order: Order): Promise<boolean> {
    const { port1, port2: port } = new MessageChannel();
    this.#worker.postMessage({ order, port }, [port]);
    const [isWhole] = await once(port1, "message", { signal: this.#ended.signal }).catch(() => [false]);
    port1.close();
    return isWhole;
  }

  async close(): Promise<void> {
    await this.#worker.terminate();
  }
}
