import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readAttachment } from "../../functions/cli/commands/attach.ts";
import { makeFile, planFile } from "../../functions/cli/commands/run-file.ts";
import { asksForTranscript, planTranscript } from "../../functions/cli/commands/run-transcribe.ts";
import { ProgressDisplay } from "../../functions/cli/terminal/progress.ts";
import { scratchFolders } from "../support/scratch.js";
import { FINISH, fileEvent } from "../support/servers/scripted-app.js";

const newFolder = scratchFolders();
const plan = (name, flags, prompt = "A cat") => planFile(join(newFolder(), name), prompt, flags);

test.each([
  [
    "a.JPG",
    { size: "64x32", steps: "2" },
    { kind: "image", format: "jpeg", size: { width: 64, height: 32 }, steps: 2 },
  ],
  ["a.opus", { voice: "amy", speed: "1.5" }, { kind: "speech", format: "opus", voice: "amy", speed: 1.5 }],
  ["a.mp4", { frames: "5", seed: "0" }, { kind: "video", length: { frames: 5 }, seed: 0 }],
])("%s with %j is the job that its extension implies", async (name, flags, job) => {
  expect(await plan(name, flags)).toMatchObject(job);
});

test.each([
  ["a.gif", {}, /ends in \.png/],
  ["missing/a.png", {}, /cannot be written/],
  ["a.png", { size: "big" }, /--size is "big": use WIDTHxHEIGHT/],
  ["a.png", { steps: "0" }, /--steps is "0"/],
  ["a.png", { voice: "amy" }, /--voice does not apply to image/],
  ["a.wav", { speed: "9" }, /from 0.25 to 4/],
  ["a.wav", {}, /no prompt/, " "],
  ["a.mp4", { seconds: "1", frames: "5" }, /not both/],
])("%s with %j is refused before any model is loaded", async (name, flags, message, prompt) => {
  await expect(plan(name, flags, prompt)).rejects.toThrow(message);
});

test("a recording in place of the prompt is transcribed, and any other word stays a prompt", async () => {
  const path = join(newFolder(), "talk.MP3");
  writeFileSync(path, "sound");
  expect([[path], ["talk.mp3"], ["Rename", path]].map((words) => asksForTranscript(words, {}))).toEqual([
    true,
    false,
    false,
  ]);
  expect(await planTranscript([path], { translate: true, language: "de" })).toMatchObject({
    translates: true,
    language: "de",
  });
  await expect(planTranscript([path], { out: "a.png" })).rejects.toThrow(/ends in \.txt, \.srt or \.vtt/);
  await expect(planTranscript([path], { voice: "amy" })).rejects.toThrow(/--voice does not apply to transcription/);
  await expect(planTranscript(["gone.mp3"], { language: "de" })).rejects.toThrow(/no file "gone.mp3"/);
});

test("progress is shown, and a file is replaced only by a complete one", async () => {
  const said = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => said.mockRestore());
  const path = join(newFolder(), "a.png");
  writeFileSync(path, "old");
  const make = (ending) => {
    async function* run() {
      yield* [{ type: "progress", choice: 0, done: 1, total: 2 }, fileEvent("new", "image/png")];
      yield await ending();
    }
    return makeFile(path, { kind: "image" }, { run }, new ProgressDisplay());
  };

  await expect(make(() => Promise.reject(new Error("It crashed")))).rejects.toThrow("It crashed");
  expect([readFileSync(path, "utf8"), said.mock.calls]).toEqual(["old", [[`making ${path}: step 1 of 2`]]]);
  await make(() => FINISH);
  expect(readFileSync(path, "utf8")).toBe("new");
});

test("--attach reads a file as data, and names what is wrong with another", async () => {
  const path = join(newFolder(), "a.mp4");
  await expect(readAttachment(path)).rejects.toThrow(/no such file/);
  writeFileSync(path, "video");
  expect(await readAttachment(path)).toEqual({ kind: "video", at: 0, url: `data:video/mp4;base64,${btoa("video")}` });
});

test.each([
  ["a.avif", "image"],
  ["a.GIF", "image"],
  ["a.tiff", "image"],
  ["photo", "image"],
  ["a.AVI", "video"],
])("--attach sends %s as an attachment of the kind %s", async (name, kind) => {
  const path = join(newFolder(), name);
  writeFileSync(path, "bytes");
  expect(await readAttachment(path)).toMatchObject({ kind, url: expect.stringMatching(`;base64,${btoa("bytes")}$`) });
});
