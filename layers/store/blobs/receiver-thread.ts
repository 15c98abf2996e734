// The thread that copies ranges of a link into a file. Each call comes with a port for its reports.

import { writeSync } from "node:fs";
import { open } from "node:fs/promises";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { type MessagePort, parentPort } from "node:worker_threads";
import { crc32 } from "node:zlib";
import type { ByteRange } from "../../core/repository.ts";

export interface Order extends ByteRange {
  link: string;
  path: string;
}

/** How far a range has come, or at last its CRC-32 if it is whole. */
export type Report = { doneBytes: number } | { crc32: number | undefined };

const SILENCE_MS = 30_000;
const REPORT_EVERY_MS = 500;

/** Every connection reads into this, and what it has read is written before the next does. */
const buffer = Buffer.allocUnsafeSlow(1024 * 1024);

/**
 * Node's client allocates twice for each 64 KiB of a body, which costs more than receiving, writing and hashing them.
 * So it is shown the connection only until it has the head, and cannot use it again.
 */
function receive(
  { link, start, end }: Order,
  file: number,
  tell: (report: Report) => void,
): Promise<number | undefined> {
  return new Promise((resolve) => {
    let response: IncomingMessage | undefined;
    let position = start;
    let sum = 0;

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
          sum = crc32(body.subarray(0, written), sum);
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
    const reporting = setInterval(() => tell({ doneBytes: position - start }), REPORT_EVERY_MS);
    request.on("timeout", () => request.destroy()).on("error", () => {});
    request.on("close", () => {
      clearInterval(reporting);
      resolve(position === end ? sum : undefined);
    });
  });
}

parentPort?.on("message", async ({ order, port }: { order: Order; port: MessagePort }) => {
  const tell = (report: Report) => port.postMessage(report);
  const received = open(order.path, "r+").then((file) => receive(order, file.fd, tell).finally(() => file.close()));
  tell({ crc32: await received.catch(() => undefined) });
});
