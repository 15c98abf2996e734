import { fileURLToPath } from "node:url";
import { parseSettings } from "../../layers/core/settings.ts";
import { vetTextModel } from "../../layers/engine/text/blueprint.ts";
import { Catalog } from "../../layers/store/catalog.ts";
import { FolderStore } from "../../layers/store/folder-store.ts";
import { Hub } from "../../layers/store/hub.ts";
import { readRecord } from "./records.js";

export const REAL_MODELS = [
  { id: "HuggingFaceTB/SmolLM2-135M-Instruct", record: readRecord("smollm2-135m-instruct") },
  { id: "openai-community/gpt2", record: readRecord("gpt2") },
];

/** The model at the commit that PyTorch saw, in a store that is kept between runs. */
export function fetchModel(id) {
  const { revision } = REAL_MODELS.find((model) => model.id === id).record;
  const { hubUrl, hubToken } = parseSettings({}, [process.env]);
  const store = new FolderStore(fileURLToPath(new URL("../../.cache/test-store", import.meta.url)));
  const catalog = new Catalog(store, new Hub({ url: hubUrl, token: hubToken }));
  return catalog.open(`${id}@${revision}`, { vet: vetTextModel, onStatus() {} });
}
