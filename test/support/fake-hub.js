import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";

const hex = (kind, ...parts) => parts.reduce((hash, part) => hash.update(part), createHash(kind)).digest("hex");
const PAGE_SIZE = 3;

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

function treeEntry(path, bytes) {
  const lfs = path.endsWith(".safetensors") ? { oid: hex("sha256", bytes), size: bytes.length } : undefined;
  return { type: "file", path, size: bytes.length, oid: hex("sha1", `blob ${bytes.length}\0`, bytes), lfs };
}

/**
 * The Hub's routes for model info, a paged tree and downloads, which redirect to a second origin.
 * Set `intercept` to misbehave: it returns true for a request that it has answered.
 */
export async function startFakeHub() {
  const repositories = new Map();
  const commits = new Map();
  const hub = { requests: [], intercept: () => false, listed: (entry) => entry };

  const files = await listen((request, response) => {
    const [, commit, path] = request.url.split("/").map(decodeURIComponent);
    const bytes = commits.get(commit).get(path);
    const start = Number(request.headers.range?.match(/\d+/) ?? 0);
    hub.requests.push({ file: path, start, authorization: request.headers.authorization });
    if (!hub.intercept({ file: path, bytes, start }, response))
      response.writeHead(start ? 206 : 200).end(bytes.subarray(start));
  });

  const api = await listen((request, response) => {
    const url = new URL(request.url, api.url);
    hub.requests.push({ path: url.pathname, authorization: request.headers.authorization });
    if (hub.intercept({ path: url.pathname }, response)) return;
    const [, name, route, revision, path] = url.pathname.match(
      /^(?:\/api\/models)?\/(.+?)\/(revision|tree|resolve)\/([^/]+)\/?(.*)/,
    );
    const repository = repositories.get(name.toLowerCase());
    if (!repository) return response.writeHead(401).end();
    const commit = commits.has(revision) ? revision : repository.branches.get(decodeURIComponent(revision));
    if (!commit) return response.writeHead(404, { "x-error-code": "RevisionNotFound" }).end();

    if (route === "resolve") return response.writeHead(302, { location: `${files.url}/${commit}/${path}` }).end();
    if (route === "revision") return response.end(JSON.stringify({ id: repository.id, sha: commit }));
    const entries = [...commits.get(commit)].map(([file, bytes]) => hub.listed(treeEntry(file, bytes)));
    const next = Number(url.searchParams.get("cursor")) + PAGE_SIZE;
    if (next < entries.length) response.setHeader("link", `<${api.url}${url.pathname}?cursor=${next}>; rel="next"`);
    response.end(JSON.stringify(entries.slice(next - PAGE_SIZE, next)));
  });

  return Object.assign(hub, {
    url: api.url,
    downloads: () => hub.requests.filter(({ file }) => file).map(({ file }) => file),
    /** Publishes a folder, and gives the commit. */
    push(id, folder, { branch = "main", formerly = id } = {}) {
      const contents = new Map(readdirSync(folder).map((file) => [file, readFileSync(join(folder, file))]));
      const commit = hex("sha1", id, ...contents.values());
      const repository = repositories.get(id.toLowerCase()) ?? { id, branches: new Map() };
      repository.branches.set(branch, commit);
      commits.set(commit, contents);
      for (const name of [id, formerly]) repositories.set(name.toLowerCase(), repository);
      return commit;
    },
    close() {
      api.close();
      files.close();
    },
  });
}
