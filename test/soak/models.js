// The soak's tiny models, its stand-in for the Hub, and a server that has all three engines.

import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { writeTinyWhisper } from "../support/models/tiny-whisper.js";
import { writeGgufs } from "../support/servers/llama-server.js";
import { findProgram } from "../support/servers/programs.js";
import { PADDING } from "../support/servers/slow-download.js";

const MOCK_ENGINE = fileURLToPath(new URL("../support/servers/mock-engine-program.js", import.meta.url));

export const MODELS = {
  longLived: "llama",
  restarted: "qwen2",
  withDraft: "with-draft",
  stopped: "gpt2",
  embedder: "bert",
  reranker: "bert-reranker",
  transcriber: "whisper",
  llamaCpp: "acme/tiny-GGUF:F32",
  vllm: "acme/moe",
  neverDownloaded: "acme/large",
};

/** Writes the models under `home` and to `hub`. Returns the arguments and the environment that serve them. */
export function installModels(home, hub) {
  const at = (name) => join(home, name);
  const folders = [
    writeTinyModel("llama", at(MODELS.withDraft)),
    ...[MODELS.longLived, MODELS.restarted, MODELS.stopped].map((name) => writeTinyModel(name, at(name))),
    ...[MODELS.embedder, MODELS.reranker].map((name) => writeTinyEncoder(name, at(name))),
    writeTinyWhisper(at(MODELS.transcriber)),
  ];

  const [gguf] = writeGgufs(writeTinyModel("llama", at("gguf")));
  hub.push(MODELS.llamaCpp.split(":")[0], { "model-F32.gguf": readFileSync(gguf) });
  const onlyForVllm = { ...TINY_MODELS.llama.config, model_type: "phimoe", architectures: ["PhiMoEForCausalLM"] };
  hub.push(MODELS.vllm, writeTinyModel("llama", at("moe"), { "config.json": onlyForVllm }));
  hub.push(MODELS.neverDownloaded, writeTinyModel("llama", at("large"), { "model.safetensors": String(PADDING) }));

  const programs = at("programs");
  mkdirSync(programs);
  for (const name of ["llama-server", "ffmpeg"]) symlinkSync(findProgram(name), join(programs, name));
  const vllm = `[ "$1" = --version ] && echo 1.0 || exec "${process.execPath}" "${MOCK_ENGINE}" "${programs}" vllm "$@"`;
  writeFileSync(join(programs, "vllm"), `#!/bin/sh\n${vllm}\n`, { mode: 0o755 });

  return {
    args: ["--draft-model", writeTinyModel("llama", at("draft")), "--model", ...folders],
    env: { HF_ENDPOINT: hub.url, PATH: [programs, process.env.PATH].join(delimiter) },
  };
}
