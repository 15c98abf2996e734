// `run --out`: makes an image, speech or a video, according to the file's extension.

import { access, constants, stat, writeFile } from "node:fs/promises";
import { dirname, extname } from "node:path";
import { PilotlightError, quote } from "../../../layers/core/errors.ts";
import type { Backend } from "../../../layers/core/job.ts";
import { LIMITS, SPEECH_SPEED } from "../../../layers/core/limits.ts";
import { joinParts } from "../../../layers/core/media-file.ts";
import type { DiffusionJob, FilePart, ImageJob, SpeechJob, VideoJob } from "../../../layers/core/media-job.ts";
import type { ProgressDisplay } from "../terminal/progress.ts";
import { numberOf, type RunFlags, refuseOtherMediaFlags } from "./run-flags.ts";

type FileJob = ImageJob | SpeechJob | VideoJob;
type JobBuilder = (prompt: string, flags: RunFlags) => FileJob;

const image =
  (format: ImageJob["format"]): JobBuilder =>
  (prompt, flags) => ({ kind: "image", ...diffusionOf(prompt, flags), count: 1, format });

const speech =
  (format: SpeechJob["format"]): JobBuilder =>
  (text, flags) => {
    const speed = numberOf(flags, "speed") ?? 1;
    const { min, max } = SPEECH_SPEED;
    if (speed < min || speed > max) refuse(`--speed is ${speed}: use a number from ${min} to ${max}`);
    return { kind: "speech", text, voice: flags.voice, speed, format };
  };

const video: JobBuilder = (prompt, flags) => {
  const [seconds, frames] = [numberOf(flags, "seconds"), numberOf(flags, "frames")];
  if (seconds !== undefined && frames !== undefined) refuse("Give --seconds or --frames, not both");
  if (seconds === 0) refuse("--seconds is 0: use a number above that");
  const length = (seconds && { seconds }) || (frames && { frames }) || undefined;
  return { kind: "video", ...diffusionOf(prompt, flags), length };
};

const JOB_BY_EXTENSION = new Map<string, JobBuilder>([
  [".png", image("png")],
  [".jpg", image("jpeg")],
  [".jpeg", image("jpeg")],
  [".webp", image("webp")],
  ...(["wav", "mp3", "opus", "flac", "aac", "pcm"] as const).map((format) => [`.${format}`, speech(format)] as const),
  [".mp4", video],
]);

/** Builds the job, and validates the flags and the path first, since making the file can take an hour. */
export async function planFile(path: string, prompt: string, flags: RunFlags): Promise<FileJob> {
  const buildJob = JOB_BY_EXTENSION.get(extname(path).toLowerCase());
  if (!buildJob) refuse(`--out is ${quote(path)}: use a name that ends in ${[...JOB_BY_EXTENSION.keys()].join(", ")}`);
  const job = buildJob(prompt, flags);
  refuseOtherMediaFlags(flags, job.kind);
  if (prompt.trim() === "") refuse("There is no prompt. Give it after the model, or on standard input");
  await checkWritable(path);
  return job;
}

export async function checkWritable(path: string): Promise<void> {
  const existing = await stat(path).catch(() => undefined);
  if (existing?.isDirectory()) refuse(`--out is ${quote(path)}, which is a folder. Name a file`);
  await access(existing ? path : dirname(path), constants.W_OK).catch(() =>
    refuse(`--out is ${quote(path)}, which cannot be written. Name a file in a folder of your own`),
  );
}

/** An existing file is replaced only once the job has succeeded. */
export async function makeFile(path: string, job: FileJob, backend: Backend, progress: ProgressDisplay): Promise<void> {
  const parts: FilePart[] = [];
  for await (const event of backend.run(job, new AbortController().signal)) {
    if (event.type === "progress")
      progress[job.kind === "image" ? "showSteps" : "showPercent"](`making ${path}`, event);
    if (event.type === "file") parts.push(event);
  }
  await writeFile(path, joinParts(parts).bytes);
  progress.say(`Wrote ${path}`);
}

function diffusionOf(prompt: string, flags: RunFlags): DiffusionJob {
  const steps = numberOf(flags, "steps");
  if (steps && steps > LIMITS.diffusionSteps) refuse(`--steps is ${steps}: use at most ${LIMITS.diffusionSteps}`);
  return {
    prompt,
    negativePrompt: flags.negative,
    size: flags.size === undefined ? undefined : sizeOf(flags.size),
    steps,
    guidance: numberOf(flags, "guidance"),
    seed: numberOf(flags, "seed"),
  };
}

function sizeOf(text: string): DiffusionJob["size"] {
  const [, width, height] =
    text.match(/^([1-9]\d*) *[x×] *([1-9]\d*)$/i) ??
    refuse(`--size is ${quote(text)}: use WIDTHxHEIGHT, such as 512x512`);
  return { width: Number(width), height: Number(height) };
}

export function refuse(problem: string): never {
  throw new PilotlightError("invalid_request", `${problem}.`);
}
