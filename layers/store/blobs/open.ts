import { PilotlightError } from "../../core/errors.ts";
import type { Settings } from "../../core/settings.ts";
import { type BlobStore, Gone } from "./blob-store.ts";
import { FolderBlobs } from "./folder.ts";

/** `location` is a folder, `s3://bucket/prefix` or `gs://bucket/prefix`. A cloud's client is loaded only if it is named. */
export async function openBlobs(
  location: string,
  googleCredentials?: Settings["googleCredentials"],
): Promise<BlobStore> {
  const [, scheme, bucket, path] = location.match(/^(s3|gs):\/\/([^/]+)(.*)$/) ?? [];
  if (!scheme) return explained(new FolderBlobs(location));

  const prefix = `${path}/`.replace(/\/+/g, "/").slice(1);
  if (scheme === "gs") return explained(new (await import("./gcs.ts")).GcsBlobs(bucket, prefix, googleCredentials));
  // The lockfile keeps a version that runs on Node 20, so the SDK's notice about later ones is only noise.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
  return explained(new (await import("./s3.ts")).S3Blobs(bucket, prefix));
}

/** The same store, with its clients' many kinds of error turned into ours. */
function explained(blobs: BlobStore): BlobStore {
  const explain = (error: unknown): never => {
    if (error instanceof PilotlightError || error instanceof Gone) throw error;
    const cause = new Error(blobs.location, { cause: error });
    if (["ENOSPC", "EDQUOT", "EFBIG"].includes((error as NodeJS.ErrnoException).code ?? "")) {
      throw new PilotlightError("store_full", "The disk is full. Free some space, and try again.", { cause });
    }
    const check = blobs.isLocal ? "folder's path and permissions" : "bucket's name, the credentials and the region";
    throw new PilotlightError("store_unavailable", `The store cannot be used. Check the ${check}.`, { cause });
  };
  async function* stream<T>(items: AsyncIterable<T>): AsyncGenerator<T> {
    try {
      yield* items;
    } catch (error) {
      explain(error);
    }
  }
  return {
    location: blobs.location,
    isLocal: blobs.isLocal,
    stat: (key) => blobs.stat(key).catch(explain),
    list: (prefix) => stream(blobs.list(prefix)),
    read: (key, range) => stream(blobs.read(key, range)),
    write: (key, bytes, sizeBytes) => blobs.write(key, bytes, sizeBytes).catch(explain),
    create: (key, bytes) => blobs.create(key, bytes).catch(explain),
    join: (key, parts, deadline) => blobs.join(key, parts, deadline).catch(explain),
    remove: (key) => blobs.remove(key).catch(explain),
  };
}
