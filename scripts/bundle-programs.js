// Replaces the compiled entry points of the command and of a model's process with bundles. Node takes longer to find,
// read and link their hundreds of modules than to run them.

import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { buildSync } from "esbuild";

const CHUNKS = resolve("dist/chunks");

/** Of the packages, only those that every start imports are bundled. */
const ES_MODULES = ["@hono/node-server", "@huggingface/hub", "hono", "lru-cache", "p-limit", "p-map", "p-retry", "zod"];
const COMMON_JS = ["busboy", "cli-progress", "commander", "dotenv", "ipaddr.js", "pino", "prom-client"];

/** The CommonJS packages in a bundle still call `require` for Node's own modules. */
const REQUIRE =
  'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);';

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));

/** Each program is bundled alone, since the chunks that they shared would be many and small. */
function bundle(entryPoint, packages, banner = "") {
  return buildSync({
    entryPoints: [entryPoint],
    outbase: ".",
    outdir: "dist",
    chunkNames: "chunks/[name]-[hash]",
    bundle: true,
    splitting: true,
    external: ["#*", ...Object.keys(dependencies).filter((name) => !packages.includes(name))],
    banner: { js: banner },
    format: "esm",
    platform: "node",
    target: "node20",
    metafile: true,
    write: false,
  });
}

/** The bundled packages' licences require that their notices ship with the bundle. */
function licences(inputs) {
  const packageOf = (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [];
  const notices = [...new Set(inputs.flatMap(packageOf))].sort().map((folder) => {
    const { name, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
    const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
    return `${name}\n\n${file ? readFileSync(join(folder, file), "utf8") : license}`;
  });
  return notices.join("\n\n");
}

// A deployment bundles the model's process once more, with a banner of its own.
const bundles = [
  bundle("functions/cli/main.ts", [...ES_MODULES, ...COMMON_JS], REQUIRE),
  bundle("layers/backends/host/child.ts", ES_MODULES),
];
const inputs = bundles.flatMap(({ metafile }) => Object.keys(metafile.inputs));
const files = [
  { path: join(CHUNKS, "LICENSES.txt"), contents: licences(inputs) },
  ...bundles.flatMap(({ outputFiles }) => outputFiles),
];

mkdirSync(CHUNKS, { recursive: true });
// Renamed into place, and each program after its chunks, since one may be starting from dist/.
const isChunk = ({ path }) => dirname(path) === CHUNKS;
for (const { path, contents } of files.toSorted((a, b) => isChunk(b) - isChunk(a))) {
  writeFileSync(`${path}.${process.pid}`, contents);
  renameSync(`${path}.${process.pid}`, path);
}

const current = new Set(files.map(({ path }) => path));
for (const path of readdirSync(CHUNKS).map((name) => join(CHUNKS, name))) {
  if (path.endsWith(".js") && !current.has(path)) rmSync(path, { force: true });
}
