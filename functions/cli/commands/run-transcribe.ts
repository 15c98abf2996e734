// `run MODEL FILE`: transcribes audio or a video.

import { existsSync } from "node:fs";
import { stat, writeFile } from "node:fs/promises";
import { extname } from "node:path";
import { pathToFileURL } from "node:url";
import { TRANSCRIPT_FILES } from "../../../layers/api/dialects/transcription/subtitles.ts";
import { quote } from "../../../layers/core/errors.ts";
import type { Backend, Delta } from "../../../layers/core/job.ts";
import { LIMITS } from "../../../layers/core/limits.ts";
import type { TranscriptionJob } from "../../../layers/core/media-job.ts";
import type { ProgressDisplay } from "../terminal/progress.ts";
import { checkWritable, refuse } from "./run-file.ts";
import { numberOf, type RunFlags, refuseOtherMediaFlags } from "./run-flags.ts";

const RECORDING =
  /\.(aac|aiff?|amr|au|avi|caf|flac|m4[abv]|mk[av]|mov|mp[234]|mpe?g|mpga|og[agv]|opus|wav|webm|wm[av])$/i;

const FORMAT_BY_EXTENSION = new Map([
  [".txt", TRANSCRIPT_FILES.text],
  [".srt", TRANSCRIPT_FILES.srt],
  [".vtt", TRANSCRIPT_FILES.vtt],
]);

const formatOf = (path: string) => FORMAT_BY_EXTENSION.get(extname(path).toLowerCase());

/** Whether the command line names a recording in place of a prompt, or has a flag that only a transcript takes. */
export function asksForTranscript(words: string[], { out, language, translate, prompt }: RunFlags): boolean {
  if ((language ?? translate ?? prompt) !== undefined || (out !== undefined && formatOf(out))) return true;
  return words.length === 1 && RECORDING.test(words[0]) && existsSync(words[0]);
}

export async function planTranscript(words: string[], flags: RunFlags): Promise<TranscriptionJob> {
  const { out, language, translate: translates, prompt } = flags;
  refuseOtherMediaFlags(flags, "transcription");
  const temperature = numberOf(flags, "temperature");
  if (out !== undefined) {
    if (!formatOf(out)) refuse(`--out is ${quote(out)}: for a transcript, use a name that ends in .txt, .srt or .vtt`);
    await checkWritable(out);
  }
  if (words.length !== 1) refuse("Name one file to transcribe, after the model");
  const [path] = words;
  const stats = await stat(path).catch(() => undefined);
  if (!stats?.isFile()) refuse(`There is no file ${quote(path)} to transcribe`);
  if (stats.size > LIMITS.audioBytes) refuse(`${quote(path)} is over ${LIMITS.audioBytes} bytes. Compress its audio`);
  const audioUrl = pathToFileURL(path).href;
  const timesSegments = out !== undefined && formatOf(out) !== TRANSCRIPT_FILES.text;
  return { kind: "transcription", audioUrl, language, translates, prompt, temperature, timesSegments };
}

/** Without a `path`, the text goes to standard output as it comes. */
export async function writeTranscript(
  path: string | undefined,
  job: TranscriptionJob,
  backend: Backend,
  progress: ProgressDisplay,
): Promise<void> {
  const deltas: Delta[] = [];
  for await (const event of backend.run(job, new AbortController().signal)) {
    if (event.type === "progress" && path) progress.showPercent(`making ${path}`, event);
    if (event.type !== "delta") continue;
    if (path) deltas.push(event);
    else process.stdout.write(event.text);
  }
  if (!path) return void process.stdout.write("\n");
  await writeFile(path, (formatOf(path) ?? TRANSCRIPT_FILES.text).write(deltas));
  progress.say(`Wrote ${path}`);
}
