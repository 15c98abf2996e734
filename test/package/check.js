// Run by .ci/check-package, in a project that has installed Pilotlight.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { readRecord } from "../support/data/records.js";
import { writeTinyModel } from "../support/models/tiny-models.js";
import { runCli, startServer } from "../support/servers/server.js";

const installed = { home: process.cwd(), cli: resolve("node_modules/.bin/pilotlight") };
const model = writeTinyModel("llama", resolve("model"));

const [{ messages, reply }] = readRecord("tiny-llama").chats;
const exact = ["--device", "cpu", "--precision", "fp32", "--temperature", "0", "--max-tokens", "24"];
const { stdout, stderr } = await runCli(["run", model, messages[0].content, ...exact], installed);
// transformers writes U+FFFD for the character that is cut off at the end.
assert.equal(stdout, `${reply.replace(/\ufffd$/, "")}\n`, `The answer is not PyTorch's: ${stdout}${stderr}`);

// With no PATH there is no compiler, so the kernels can only be those that came with the package.
const server = await startServer({ ...installed, args: ["--device", "cpu", "--model", model], env: { PATH: "" } });
try {
  const { system_fingerprint } = await server.client.completions.create({ prompt: "a", max_tokens: 4 });
  assert.match(system_fingerprint, /q8-cpu_native/);
  for (const path of ["/", "/playground/main.js", "/docs", "/metrics"]) {
    assert.equal((await fetch(server.url + path)).status, 200, path);
  }
} finally {
  await server.stop();
}

copyFileSync(new URL("own-app.js", import.meta.url), "own-app.js");
execFileSync(process.execPath, ["own-app.js"], { env: {}, stdio: "inherit" });
const assembled = (name) => JSON.parse(readFileSync(`cdk.out/Mine.${name}.json`, "utf8"));
const types = Object.values(assembled("template").Resources).map(({ Type }) => Type);
for (const type of ["AWS::Lambda::Url", "AWS::ECS::TaskDefinition"]) assert.ok(types.includes(type), type);
const [{ source }] = Object.values(assembled("assets").dockerImages);
for (const file of ["Dockerfile", "code/worker.js"]) assert.ok(existsSync(`cdk.out/${source.directory}/${file}`), file);
