import * as z from "zod";
import type { ModelFiles } from "../../core/model-source.ts";
import { ADAPTER_WEIGHTS_FILES } from "../../formats/adapter.ts";
import { APPLIED_ADAPTER, componentFiles } from "../../formats/components.ts";
import { DownloadingFiles } from "../../formats/downloading-files.ts";
import { pathOf, readOptionalJson, weightFileNames } from "../../formats/model-files.ts";
import { Checkpoint } from "../weights/checkpoint.ts";
import { openPytorch } from "../weights/pytorch.ts";
import { openSafetensors } from "../weights/safetensors.ts";
import type { LazyTensors } from "../weights/stored-tensor.ts";
import { asTensors } from "../weights/tensors.ts";
import { adaptedTensors } from "./lora/adapted-tensors.ts";
import { readLoraConfig } from "./lora/config.ts";
import { readQuantizationConfig } from "./quantized/config.ts";
import { quantizedTensors } from "./quantized/quantized-tensors.ts";

/** A model's checkpoint, with its adapter merged. A quantized tensor has the name and the shape that it had before. */
export async function openCheckpoint(files: ModelFiles): Promise<Checkpoint> {
  const config = await readOptionalJson(files, "config.json", z.looseObject({}));
  const quantization = readQuantizationConfig(config);
  const stored = await openAll(files, await weightFileNames(files));
  const base = quantization ? quantizedTensors(stored, quantization) : asTensors(stored);

  const adapter = componentFiles(files, APPLIED_ADAPTER);
  if (adapter.size === 0) return new Checkpoint(base);
  const fileName = ADAPTER_WEIGHTS_FILES.find((name) => adapter.has(name)) ?? ADAPTER_WEIGHTS_FILES[0];
  const saved = await openAll(adapter, [fileName]);
  return new Checkpoint(adaptedTensors(base, saved, await readLoraConfig(adapter), config.model_type));
}

async function openAll(files: ModelFiles, fileNames: string[]): Promise<LazyTensors> {
  const tensors: LazyTensors = new Map();
  for (const fileName of fileNames) {
    const path = pathOf(files, fileName);
    const download = files instanceof DownloadingFiles ? files.downloads.get(fileName) : undefined;
    const opening = fileName.endsWith(".bin") ? openPytorch(fileName, path) : openSafetensors(fileName, path, download);
    for (const [name, tensor] of await opening) tensors.set(name, tensor);
  }
  return tensors;
}
