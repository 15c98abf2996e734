import { once } from "node:events";
import { readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { toFile } from "openai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { batchFolder } from "../../functions/shared/batch-folder.ts";
import { urlPolicyOf } from "../../layers/api/attachments/inline.ts";
import { scratchFolders } from "../support/scratch.js";
import { listen } from "../support/servers/listen.js";
import { ACCEPTED, FINISH, playing, scriptedApp } from "../support/servers/scripted-app.js";

const newFolder = scratchFolders();

const WINDOW = { windowStart: 3599, temperature: 0, averageLogprob: -0.5, compressionRatio: 1, noSpeechProbability: 0 };
const SEGMENTS = [
  { text: " Hello.", start: 0, end: 1.5, tokens: [1], words: [{ text: "Hello", start: 0.1, end: 1 }], ...WINDOW },
  { text: " <b>A&B\n\n--> c", start: 3599.98, end: 3661.001, tokens: [2], words: [], ...WINDOW },
];
const TEXT = "Hello. <b>A&B\n\n--> c";

const script = playing(
  ...SEGMENTS.map((segment, at) => ({ type: "delta", choice: 0, text: at ? segment.text : "Hello.", segment })),
  { type: "artifact", choice: 0, value: { kind: "transcript", language: "german", seconds: 3661.5 } },
  FINISH,
);

async function create(fields, route = "transcriptions") {
  const { client, jobs } = scriptedApp({ script, names: { setIn: "environment" } });
  const file = await toFile(Buffer.from("sound"), "talk.mp3");
  return { reply: await client.audio[route].create({ model: "whisper-1", file, ...fields }), job: jobs[0] };
}

test("the official client's form becomes a job for the default model", async () => {
  const { reply, job } = await create({ language: "de", prompt: "Zoë", temperature: 0.2, stream: false });
  expect(job).toMatchObject({ model: "openai/whisper-small", language: "de", prompt: "Zoë", temperature: 0.2 });
  expect(job.translates).toBe(false);
  expect(reply).toEqual({ text: TEXT, usage: { type: "duration", seconds: 3662 } });
});

test.each([
  ["text", `${TEXT}\n`],
  ["srt", "1\n00:00:00,000 --> 00:00:01,500\nHello.\n\n2\n00:59:59,980 --> 01:01:01,001\n<b>A&B -> c\n\n"],
  [
    "vtt",
    "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHello.\n\n00:59:59.980 --> 01:01:01.001\n&lt;b&gt;A&amp;B --&gt; c\n\n",
  ],
])("%s is a plain file, in which no text can pass for a cue", async (response_format, file) => {
  expect((await create({ response_format })).reply).toBe(file);
});

test.each([[["word", "segment"]], [["segment", "word"]]])(
  "verbose_json has segments and words for %j",
  async (list) => {
    const { reply } = await create({ response_format: "verbose_json", timestamp_granularities: list });
    expect(reply).toMatchObject({
      language: "german",
      duration: 3661.5,
      words: [{ word: "Hello", start: 0.1, end: 1 }],
    });
    expect(reply.segments[1]).toMatchObject({ id: 1, seek: 359_900, start: 3599.98, avg_logprob: -0.5, tokens: [2] });
  },
);

test("a translation is in English", async () => {
  const { reply, job } = await create({ response_format: "verbose_json" }, "translations");
  expect([job.translates, reply.task, reply.language, reply.words]).toEqual([true, "translate", "english", undefined]);
});

test("a stream has a delta for each segment, and then the whole text", async () => {
  const events = [];
  for await (const event of (await create({ stream: true })).reply) events.push(event);
  expect(events).toEqual([
    ...["Hello.", SEGMENTS[1].text].map((delta) => ({ type: "transcript.text.delta", delta })),
    { type: "transcript.text.done", text: TEXT },
  ]);
});

test.each([
  [{ file: "talk.mp3" }, "file"],
  [{ file: "file:///etc/hostname" }, "file"],
  [{ file: "https://" }, "file"],
  [{ file: new File([], "empty.wav") }, "file"],
  [{ temperature: "warm" }, "temperature"],
  [{ response_format: "diarized_json" }, "response_format"],
  [{ timestamp_granularities: ["word"] }, "timestamp_granularities"],
  [{ stream: true, response_format: "srt" }, "stream"],
  [{ include: ["logprobs"] }, "include"],
])("%j is refused by its name", async (fields, param) => {
  await expect(create(fields)).rejects.toMatchObject({ status: 400, param });
});

test("a file's URL is held to the networks that media may come from", async () => {
  const urlPolicy = { ...urlPolicyOf([]), resolve: async () => [{ address: "127.0.0.1", family: 4 }] };
  const { post, jobs } = scriptedApp({ script, urlPolicy });
  const response = await post("/v1/audio/transcriptions", { model: "tiny", file: "http://audio.test/talk.mp3" });
  expect([response.status, (await response.json()).error.param, jobs]).toEqual([400, "file", []]);
});

test("a form of too many fields is refused", async () => {
  await expect(create({ keywords: new Array(300).fill("a") })).rejects.toThrow(/over 256 fields/);
});

test("a data URL may list several codecs, in JSON and in a form", async () => {
  const file = "data:audio/webm;codecs=opus,pcm;base64,AAAA";
  const { post, client, jobs } = scriptedApp({ script });
  await post("/v1/audio/transcriptions", { model: "tiny", file });
  await client.audio.transcriptions.create({ model: "tiny", file });
  expect(jobs.map(({ audioUrl }) => audioUrl)).toEqual([0, 1].map(() => "data:audio/webm;base64,AAAA"));
});

test("a stored file is transcribed by its id, in a form or in JSON, and only for its own key", async () => {
  const heard = [];
  const { client } = scriptedApp({
    script: (emit, signal, { audioUrl }) => heard.push(readFileSync(new URL(audioUrl), "utf8")) && script(emit, signal),
    apiKeys: ["none", "bob"],
    batches: { storage: batchFolder(newFolder()) },
  });
  const { id } = await client.files.create({ file: new File(["sound"], "a.wav"), purpose: "user_data" });
  const body = { model: "tiny", file: id };
  await client.audio.transcriptions.create(body);
  await client.post("/audio/translations", { body });
  expect(heard).toEqual(["sound", "sound"]);
  const other = client.withOptions({ apiKey: "bob" });
  await expect(other.audio.transcriptions.create(body)).rejects.toMatchObject({ status: 404, param: "file" });
});

describe("the audio waits in a private file", () => {
  function open(then = script) {
    const folder = newFolder();
    vi.stubEnv("TMPDIR", folder);
    const seen = [];
    function reading(emit, signal, { audioUrl }) {
      seen.push([readFileSync(new URL(audioUrl), "utf8"), statSync(new URL(audioUrl)).mode & 0o777]);
      return then(emit, signal);
    }
    const { client, post } = scriptedApp({ script: reading, urlPolicy: urlPolicyOf(["127.0.0.1"]) });
    const send = (fields, options) =>
      client.audio.transcriptions.create({ model: "tiny", file: new File(["sound"], "a.wav"), ...fields }, options);
    return { send, post, seen, folder, emptied: () => vi.waitFor(() => expect(readdirSync(folder)).toEqual([])) };
  }

  test("until its job ends, whether it was uploaded or fetched", async () => {
    const { send, seen, emptied } = open();
    const origin = await listen((_, response) => response.end("sound"));
    onTestFinished(origin.close);
    await send();
    await send({ file: origin.url });
    for await (const _ of await send({ stream: true }));
    expect(seen).toEqual([0, 1, 2].map(() => ["sound", 0o600]));
    await emptied();
  });

  test("until its request is refused, or its job fails", async () => {
    const { send, emptied } = open(playing(new Error("It crashed.")));
    await expect(send({ temperature: 9 })).rejects.toMatchObject({ status: 400 });
    await expect(send({ other: new File(["more"], "b.wav") })).rejects.toThrow(/two files/);
    await expect(send()).rejects.toMatchObject({ status: 500 });
    await emptied();
  });

  test("until its client leaves", async () => {
    const leaving = new AbortController();
    const { send, emptied } = open(async (emit, signal) => {
      emit(ACCEPTED);
      await Promise.all([once(signal, "abort"), leaving.abort()]);
    });
    await expect(send({}, { signal: leaving.signal })).rejects.toThrow();
    await emptied();
  });

  test("until it is cancelled by its id, even before it arrived", async () => {
    const { send, post, emptied } = open();
    await post("/requests/early/cancel");
    await expect(send({}, { headers: { "x-client-request-id": "early" } })).rejects.toThrow(/cancelled by its id/);
    await emptied();
  });

  test("which no JSON can name", async () => {
    const { post, seen, folder } = open();
    const url = pathToFileURL(join(folder, "private.wav"));
    writeFileSync(url, "sound");
    for (const file of [url.href, ` FILE:${url.pathname}`, url.pathname, { href: url.href, protocol: "file:" }]) {
      const response = await post("/v1/audio/transcriptions", { model: "tiny", file });
      expect([response.status, (await response.json()).error.param, seen]).toEqual([400, "file", []]);
    }
  });

  test("and a failure to write it is the server's, whether it was uploaded or fetched", async () => {
    const { send, folder } = open();
    vi.stubEnv("TMPDIR", join(folder, "missing"));
    const origin = await listen((_, response) => response.end("sound"));
    onTestFinished(origin.close);
    for (const fields of [{}, { file: origin.url }]) await expect(send(fields)).rejects.toMatchObject({ status: 500 });
  });

  test("and one that a killed server left is removed a day later", async () => {
    const { send, folder } = open();
    for (const name of ["pilotlight-audio-new", "pilotlight-audio-old", "other"]) {
      writeFileSync(join(folder, name), "");
      if (!name.endsWith("new")) utimesSync(join(folder, name), 0, 0);
    }
    await send();
    expect(readdirSync(folder).sort()).toEqual(["other", "pilotlight-audio-new"]);

    // The folder is not listed again for the next file.
    utimesSync(join(folder, "pilotlight-audio-new"), 0, 0);
    await send();
    expect(readdirSync(folder)).toContain("pilotlight-audio-new");
  });
});
