import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DockerImageAsset, Platform } from "aws-cdk-lib/aws-ecr-assets";
import type { Construct } from "constructs";
import type { PoolSettings } from "../layers/core/deployment.ts";
import { bundle, PACKAGE_FOLDER, withScratchFolder } from "./bundle.ts";

/** These load native code or their own files, and so cannot be bundled. The Dockerfile picks what it needs of each. */
const INSTALLED = ["onnxruntime-node", "@huggingface/transformers", "@mlc-ai/web-xgrammar", "sharp"];

/** The processes and threads that a worker starts, by their names among the imports of package.json. */
const STARTED = {
  "model-process": "layers/engine/host/child.js",
  "darkroom-thread": "layers/engine/vision/darkroom-thread.js",
  "receiver-thread": "layers/store/blobs/receiver-thread.js",
};

/** The Dockerfile's context is made here. Docker is needed only to deploy it. */
export function createWorkerImage(scope: Construct, device: PoolSettings["device"]): DockerImageAsset {
  const { dependencies } = JSON.parse(readFileSync(join(PACKAGE_FOLDER, "package.json"), "utf8"));
  const manifest = {
    private: true,
    type: "module",
    imports: Object.fromEntries(Object.keys(STARTED).map((name) => [`#${name}`, `./code/${name}.js`])),
    dependencies: Object.fromEntries(INSTALLED.map((name) => [name, dependencies[name]])),
  };
  return withScratchFolder((directory) => {
    bundle({ worker: "functions/worker/main.js", ...STARTED }, join(directory, "code"), INSTALLED);
    writeFileSync(join(directory, "package.json"), JSON.stringify(manifest));
    copyFileSync(join(PACKAGE_FOLDER, "infra/Dockerfile"), join(directory, "Dockerfile"));
    return new DockerImageAsset(scope, `Image-${device}`, {
      directory,
      target: device,
      platform: Platform.LINUX_AMD64,
    });
  });
}
