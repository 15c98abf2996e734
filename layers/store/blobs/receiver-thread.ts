// The thread that copies ranges of a link into a file. Each call comes with a port for its answer.

import { writeSync } from "node:fs";
import { open } from "node:fs/promises";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { type MessagePort, parentPort } from "node:worker_threads";
import type { ByteRange } from "../../core/repository.ts";

export interface Order extends ByteRange {
  link: string;
  path: string;
}

const SILENCE_MS = 30_000;

/** Every connection reads into this, and what it has read is written before the next does. */
const buffer = Buffer.allocUnsafeSlow(1024 * 1024);

/**
 * Node's client allocates twice for each 64 KiB of a body, which costs more than receiving, writing and hashing them.
 * So it is shown the connection only until it has the head, and cannot use it again.
 */
function receive({ link, start, end }: Order, file: number): Promise<boolean> {
  return new Promise((resolve) => {
    let response: IncomingMessage | undefined;
    let position = start;

    const readHead = (bytes: Buffer): Buffer => {
      request.socket?.emit("data", bytes);
      return response?.read() ?? Buffer.of();
    };
    const callback = (count: number) => {
      if (request.destroyed) return;
      const bytes = buffer.subarray(0, count);
      let body = (response ? bytes : readHead(bytes)).subarray(0, end - position);
      try {
        while (body.length > 0) {
          const written = writeSync(file, body, 0, body.length, position);
          position += written;
          body = body.subarray(written);
        }
      } catch {
        request.destroy();
      }
      if (position === end) request.destroy();
    };

    const headers = { range: `bytes=${start}-${end - 1}` };
    const options = { headers, agent: false, timeout: SILENCE_MS, onread: { buffer, callback } };
    const request = (link.startsWith("https:") ? https : http).get(link, options, (head) => {
      if (head.statusCode === 206 && Number(head.headers["content-length"]) === end - start) response = head;
      else request.destroy();
    });
    request.on("timeout", () => request.destroy());
    request.on("error", () => {}).on("close", () => resolve(position === end));
  });
}

parentPort?.on("message", async ({ order, port }: { order: Order; port: MessagePort }) => {
  const received = open(order.path, "r+").then((file) => receive(order, file.fd).finally(() => file.close()));
  port.postMessage(await received.catch(() => false));
});
