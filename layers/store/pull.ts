import { quote } from "../core/errors.ts";
import { damaged, SINGLE_WEIGHTS_FILE, WEIGHTS_INDEX_FILE, weightFileNames } from "../core/model-file.ts";
import type { OpenOptions } from "../core/model-source.ts";
import { progressReporter } from "../core/progress.ts";
import type { FolderStore } from "./folder-store.ts";
import type { Hub, HubFile, Snapshot } from "./hub.ts";
import { FORMAT_VERSION, type Manifest, type StoredFile } from "./manifest.ts";

/** What belongs with the weights: configs, the tokenizer, templates, the model card and the licence. */
const COMPANION =
  /(config|tokenizer|vocab|tokens|tokens_map|chat_template)\.json$|\.(jinja|model|md)$|^(merges|vocab)\.txt$|^(LICENSE|NOTICE)/;

/** Copies one format of a model's weights, and their companions, into the store. It fetches no blob that is there. */
export async function pull(
  hub: Hub,
  store: FolderStore,
  snapshot: Snapshot,
  { vet, onStatus }: OpenOptions,
): Promise<Manifest> {
  async function copy(file: HubFile, onBytes: (count: number) => void = () => {}): Promise<StoredFile> {
    const { digest } = file;
    if (digest && (await store.holds({ ...file, digest }))) {
      onBytes(file.sizeBytes);
      return { ...file, digest };
    }
    async function* counted() {
      for await (const chunk of hub.download(snapshot, file)) {
        onBytes(chunk.length);
        yield chunk;
      }
    }
    return store.putBlob(file, counted());
  }

  // First just enough to decide whether, and which, weights are wanted.
  const names = snapshot.files.map(({ path }) => path);
  const guides = ["config.json", ...(names.includes(SINGLE_WEIGHTS_FILE) ? [] : [WEIGHTS_INDEX_FILE])];
  const files: StoredFile[] = [];
  for (const file of snapshot.files.filter(({ path }) => guides.includes(path))) files.push(await copy(file));
  await vet(store.locate(files), names);

  const weights = await weightFileNames(store.locate(files));
  const missing = weights.find((name) => !names.includes(name));
  if (missing !== undefined) throw damaged(quote(missing), "is missing");

  const rest = snapshot.files.filter(
    ({ path }) => !guides.includes(path) && (weights.includes(path) || COMPANION.test(path)),
  );
  const totalBytes = rest.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  const report = progressReporter({ model: snapshot.id, phase: "mirroring" }, totalBytes, onStatus);
  let doneBytes = 0;
  for (const file of rest) {
    const stored = await copy(file, (count) => {
      doneBytes += count;
      report(doneBytes);
    });
    files.push(stored);
  }
  return {
    formatVersion: FORMAT_VERSION,
    id: snapshot.id,
    commit: snapshot.commit,
    storedAt: new Date().toISOString(),
    files,
  };
}
