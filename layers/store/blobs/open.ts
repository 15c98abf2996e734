import type { Settings } from "../../core/settings.ts";
import type { BlobStore } from "./blob-store.ts";
import { explained } from "./faults.ts";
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
