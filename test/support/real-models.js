import { fileURLToPath } from "node:url";
import { parseSettings } from "../../layers/core/settings.ts";
import { vetTextModel } from "../../layers/engine/text/blueprint.ts";
import { readRecord } from "./records.js";
import { openParts } from "./store.js";

export const REAL_MODELS = [
  { id: "HuggingFaceTB/SmolLM2-135M-Instruct", record: readRecord("smollm2-135m-instruct") },
  { id: "openai-community/gpt2", record: readRecord("gpt2") },
];

/** The model at the commit that PyTorch saw, in a store that is kept between runs. */
export async function fetchModel(id) {
  const { revision } = REAL_MODELS.find((model) => model.id === id).record;
  const { hubUrl, hubToken, hubStallSeconds } = parseSettings({}, [process.env]);
  const kept = (name) => fileURLToPath(new URL(`../../.cache/${name}`, import.meta.url));
  const hub = { url: hubUrl, token: hubToken, stallSeconds: hubStallSeconds, firstRetryMs: 500 };
  const { catalog } = await openParts(kept("test-store"), hub, { cache: kept("test-cache") });
  return catalog.open(`${id}@${revision}`, { vet: vetTextModel, onStatus() {} });
}
