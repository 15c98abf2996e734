import { readFile, stat } from "node:fs/promises";
import * as z from "zod";
import { messageOf, PilotlightError, unlessAbsent } from "../core/errors.ts";
import type { LocalModel, ModelFiles, ModelMetadata } from "../core/model-source.ts";
import { firstProblem } from "../core/validation.ts";

export function damaged(name: string, problem: string): PilotlightError {
  return new PilotlightError("invalid_checkpoint", `The model's ${name} ${problem}. Check that the model is complete.`);
}

export function unsupported(message: string, cause?: unknown): PilotlightError {
  return new PilotlightError("unsupported_model", message, { param: "model", cause });
}

export function pathOf(files: ModelFiles, name: string): string {
  const path = files.get(name);
  if (path === undefined) throw damaged(name, "is missing");
  return path;
}

/** The metadata of a model on this machine. A file that is not here yet has no size. */
export async function metadataOf({ id, files }: Pick<LocalModel, "id" | "files">): Promise<ModelMetadata> {
  const sizeOf = async ([name, path]: [string, string]) =>
    [name, (await stat(path).catch(unlessAbsent))?.size ?? 0] as const;
  return { id, configs: files, fileSizes: new Map(await Promise.all([...files].map(sizeOf))) };
}

/** Drops a byte order mark, as `TextDecoder` would. That takes several times as long over a large tokenizer. */
export async function readText(files: ModelFiles, name: string): Promise<string> {
  const text = (await readFile(pathOf(files, name))).toString();
  return text.startsWith("\uFEFF") ? text.slice(1) : text;
}

export async function readLines(files: ModelFiles, name: string): Promise<string[]> {
  const lines = (await readText(files, name)).trimEnd().split(/\r\n?|\n/);
  return lines.map((line) => line.trimEnd());
}

export async function readJson<T>(files: ModelFiles, name: string, schema: z.ZodType<T>): Promise<T> {
  return parseJson(name, await readText(files, name), schema);
}

/** For a file that a repository may leave out: every field of the schema is then absent. */
export async function readOptionalJson<T>(files: ModelFiles, name: string, schema: z.ZodType<T>): Promise<T> {
  return files.has(name) ? readJson(files, name, schema) : schema.parse({});
}

/** A whole checkpoint or an index of shards, best first. */
export const WEIGHTS_FILES = [
  "model.safetensors",
  "model.safetensors.index.json",
  "pytorch_model.bin",
  "pytorch_model.bin.index.json",
];

/** `WEIGHTS_FILES` with diffusers' names too, and with the fp16 variant, which is all that some repositories hold. */
const CHECKPOINT_FILES = [
  ["model", "safetensors"],
  ["diffusion_pytorch_model", "safetensors"],
  ["pytorch_model", "bin"],
  ["diffusion_pytorch_model", "bin"],
].flatMap(([stem, format]) => [`${stem}.${format}`, `${stem}.${format}.index.json`, `${stem}.fp16.${format}`]);

export function hasWeights(fileNames: string[]): boolean {
  return CHECKPOINT_FILES.some((name) => fileNames.includes(name));
}

/** The checkpoint file that is read: the best of those that a folder `has`. */
export function checkpointFile(has: (name: string) => boolean): string | undefined {
  return CHECKPOINT_FILES.find(has);
}

export const WeightsIndex = z.object({ weight_map: z.record(z.string(), z.string()) });

export function shardNames({ weight_map }: z.infer<typeof WeightsIndex>): string[] {
  return [...new Set(Object.values(weight_map))];
}

/** The files that hold a model's weights: the shards of its index, if it has one. */
export async function weightFileNames(files: ModelFiles): Promise<string[]> {
  const best = checkpointFile((name) => files.has(name)) ?? WEIGHTS_FILES[0];
  return best.endsWith(".index.json") ? shardNames(await readJson(files, best, WeightsIndex)) : [best];
}

/** A string, or outside one a number that Python writes and JSON lacks. */
const STRING_OR_NON_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"?|Infinity|NaN/g;
const NON_FINITE: Record<string, string> = { Infinity: "1e999", NaN: "null" };

/** Reads JSON as Python writes it: a Mamba model's `time_step_limit` is `Infinity`. */
export function parseJson<T>(name: string, text: string, schema: z.ZodType<T>): T {
  let value: unknown;
  try {
    const isPlain = !/[\s:,[-](Infinity|NaN)\s*[,\]}]/.test(text);
    value = JSON.parse(isPlain ? text : text.replace(STRING_OR_NON_FINITE, (token) => NON_FINITE[token] ?? token));
  } catch (error) {
    throw damaged(name, `is not valid JSON (${messageOf(error)})`);
  }
  return expected(name, value, schema);
}

export function expected<T>(name: string, value: unknown, schema: z.ZodType<T>): T {
  const result = schema.safeParse(value);
  if (!result.success) throw damaged(name, `is not as expected (${firstProblem(result.error).description})`);
  return result.data;
}

export function missingFiles(accepted: string[], component?: string): PilotlightError {
  const holder = component ? `The model's ${component} folder` : "The model";
  const message = `${holder} has no ${accepted.join(" or ")}. Use a copy that a recent transformers has saved.`;
  return unsupported(message);
}
