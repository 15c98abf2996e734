import { fileURLToPath } from "node:url";
import { parseSettings } from "../../../layers/config/settings.ts";
import { locate } from "../../../layers/store/cache/local-copies.ts";
import { readRecord } from "../data/records.js";
import { openTestStore } from "../servers/store.js";
import { vetModel } from "./vet-model.js";

export const REAL_MODELS = [
  { id: "HuggingFaceTB/SmolLM2-135M-Instruct", record: readRecord("smollm2-135m-instruct") },
  { id: "openai-community/gpt2", record: readRecord("gpt2") },
  { id: "EleutherAI/pythia-70m", record: readRecord("pythia-70m") },
];

/** The models whose default is q8. Pythia-70M's is fp32. */
export const QUANTIZED_MODELS = REAL_MODELS.filter(({ record }) => !record.fp32Error);

export const TEST_STORE = fileURLToPath(new URL("../../../.cache/test-store", import.meta.url));

/** The model at the commit that PyTorch saw, in a store that is kept between runs. */
export async function fetchModel(id, { revision } = REAL_MODELS.find((model) => model.id === id).record) {
  const { hubUrl, hubToken, hubStallSeconds } = parseSettings({}, [process.env]);
  const hub = { url: hubUrl, token: hubToken, stallSeconds: hubStallSeconds, firstRetryMs: 500 };
  const { store, source } = await openTestStore(TEST_STORE, hub);
  const { files } = await source.repository({ repository: id, revision });
  return { files: locate(store, files) };
}

/** Fetches a model as a request would, into the same store. */
export async function openRealModel(id, revision, cache) {
  const { hubUrl: url, hubToken: token, hubStallSeconds: stallSeconds } = parseSettings({}, [process.env]);
  const { catalog } = await openTestStore(TEST_STORE, { url, token, stallSeconds, firstRetryMs: 500 }, { cache });
  return catalog.open(`${id}@${revision}`, {
    vet: ({ configs, fileSizes }) => vetModel(configs, [...fileSizes.keys()], id),
    onStatus() {},
  });
}
