import { join } from "node:path";
import type { FileDownload } from "../../core/model-source.ts";
import { isAdapter } from "../../formats/adapter.ts";
import type { StoredFile } from "../manifest.ts";
import type { StoreContext } from "../steps/context.ts";
import type { Plan } from "../steps/plan.ts";
import { stagedFileOf } from "../steps/staging.ts";
import { blobKey } from "../store.ts";
import { engineFiles, isGraphSource } from "./engine-files.ts";

/** So few parts all arrive at once, which leaves no time for other work. */
const MIN_PARTS = 16;

/**
 * The engine's files of a plan, and where the parts of its checkpoint will be staged. Undefined unless that is worth
 * reading as it arrives, and can be: it is safetensors, its parts are local files, and the Hub has listed every hash.
 */
export function downloadsOf(context: StoreContext, plan: Plan) {
  const { isLocal, location } = context.store.blobs;
  const listed = engineFiles(plan.files);
  const files = listed.filter((file): file is StoredFile & { held: boolean } => file.digest !== undefined);
  const checkpoint = files.filter(({ path }) => isGraphSource(path));
  const isReadable = files.length === listed.length && checkpoint.every(({ path }) => path.endsWith(".safetensors"));
  if (!isLocal || !isReadable || isAdapter(files.map(({ path }) => path))) return undefined;

  const downloadOf = (file: StoredFile): FileDownload => ({
    name: file.path,
    path: join(location, blobKey(file.digest)),
    sizeBytes: file.sizeBytes,
    parts: stagedFileOf(context, plan, file).parts.map(({ key, ...range }) => ({
      ...range,
      path: join(location, key),
    })),
  });
  const downloads = checkpoint.filter(({ held, sizeBytes }) => !held && sizeBytes > 0).map(downloadOf);
  return downloads.flatMap(({ parts }) => parts).length > MIN_PARTS ? { files, downloads } : undefined;
}
