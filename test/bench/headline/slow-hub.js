// A Hub of one model, in a process of its own, whose connections share one rate.
// Arguments: the model as realModel gives it, in JSON, and the megabytes a second.

import { createReadStream } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { setTimeout } from "node:timers/promises";
import { listen } from "../../support/servers/listen.js";

const { name, commit, folder, files } = JSON.parse(process.argv[2]);
const bytesPerMs = 1000 * Number(process.argv[3]);
const CHUNK_BYTES = 256 * 1024;
/** A link that has been idle may catch up on this much, as TCP's buffers let a real one. */
const BURST_MS = 20;

let dueAt = 0;
async function* throttle(chunks) {
  for await (const chunk of chunks) {
    dueAt = Math.max(dueAt, performance.now() - BURST_MS) + chunk.length / bytesPerMs;
    if (dueAt > performance.now()) await setTimeout(dueAt - performance.now());
    yield chunk;
  }
}

function treeEntry({ path, sizeBytes: size, digest }) {
  const [kind, hash] = digest.split(":");
  const ids = kind === "sha256" ? { oid: commit, lfs: { oid: hash, size } } : { oid: hash };
  return { type: "file", path, size, ...ids };
}

const hub = await listen(({ url, method, headers }, response) => {
  const [, route, path] = new URL(url, hub.url).pathname.match(/\/(tree|resolve)\/[^/]+\/?(.*)/) ?? [];
  const json = (value) => response.end(JSON.stringify(value));
  if (!route) return json({ id: name, sha: commit, siblings: files.map((file) => ({ rfilename: file.path })) });
  if (route === "tree") return json(files.map(treeEntry));

  const file = files.find((candidate) => candidate.path === path);
  if (!file) return response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
  const [ranged, first = 0, last] = headers.range?.match(/(\d+)-(\d*)/) ?? [];
  const [start, end] = [Number(first), Math.min(last ? Number(last) : Infinity, file.sizeBytes - 1)];
  response.writeHead(ranged ? 206 : 200, {
    "x-repo-commit": commit,
    etag: `"${file.digest.split(":")[1]}"`,
    "content-length": end + 1 - start,
    ...(ranged && { "content-range": `bytes ${start}-${end}/${file.sizeBytes}` }),
  });
  if (method === "HEAD" || end < start) return response.end();
  const bytes = createReadStream(join(folder, path), { start, end, highWaterMark: CHUNK_BYTES });
  // A client may hang up.
  pipeline(bytes, throttle, response).catch(() => {});
});

process.on("disconnect", () => process.exit());
process.send(hub.url);
