import { afterAll, beforeAll, expect, test } from "vitest";
import { dataUrl, IMAGES, SHAPES_CHAT, toSharp, videoFrames } from "../support/data/pictures.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { encodeVideo } from "../support/data/video-files.js";
import { unpacked } from "../support/engine/vision.js";
import { fetchModel, TEST_STORE } from "../support/models/real-models.js";
import { writeTinyVisionModel } from "../support/models/tiny-vision.js";
import { scratchFolders } from "../support/scratch.js";
import { startServer } from "../support/servers/server.js";

const newFolder = scratchFolders();
const SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct";
const record = readRecord("smolvlm-256m-instruct");
const model = `${SMOLVLM}@${record.revision}`;

const text = (words) => ({ type: "text", text: words });
const image = (file) => ({ type: "image_url", image_url: { url: dataUrl(file) } });
const video = (file) => ({ type: "video_url", video_url: { url: dataUrl(file) } });
const user = (...content) => ({ role: "user", content });

let server;
beforeAll(async () => {
  await fetchModel(SMOLVLM, record);
  const aliases = `vila=${writeTinyVisionModel("vila", newFolder())}`;
  const env = { PILOTLIGHT_STORE: TEST_STORE, PILOTLIGHT_ALIASES: aliases };
  server = await startServer({ home: newFolder(), args: ["--precision", "fp32"], env });
});
afterAll(() => server.stop());

test("SmolVLM answers the official client as in transformers, and its next turn finds the image in the cache", async () => {
  const { chat } = server.client;
  const { prompt, logprobs } = record.shapes;
  const messages = [user(image(await toSharp(IMAGES.shapes()).png().toBuffer()), text(SHAPES_CHAT[0].content[1]))];
  const request = { model, messages, temperature: 0, max_tokens: logprobs.length, logprobs: true, ignore_eos: true };
  const streaming = chat.completions.stream({ ...request, stream_options: { include_usage: true } });
  await streaming.emitted("connect");

  const corrupt = chat.completions.create({ model, messages: [user(image(Buffer.from("\x89PNG")))] });
  await expect(corrupt).rejects.toMatchObject({ status: 400, param: "messages" });

  const { choices, usage } = await streaming.finalChatCompletion();
  const [{ message, logprobs: scored }] = choices;
  expect(usage.prompt_tokens).toBe(unpacked(prompt).length);
  expect(
    largestDifference(
      scored.content.map(({ logprob }) => logprob),
      logprobs,
    ),
  ).toBeLessThan(1e-3);
  expect(message.content).toMatch(/circle/i);

  const turns = [...messages, { role: "assistant", content: message.content }, user(text("Which is on the left?"))];
  const next = await chat.completions.create({ model, messages: turns, max_tokens: 1 });
  expect(next.usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(320);
});

test("VILA's route takes a video at its own rate, and an image in a later turn", async () => {
  const file = encodeVideo(videoFrames(), newFolder(), "clip.mp4");
  const ask = async (...messages) => {
    const body = JSON.stringify({ model: "vila", messages, max_tokens: 2 });
    const headers = { "content-type": "application/json" };
    return (await fetch(`${server.url}/chat/completions`, { method: "POST", headers, body })).json();
  };
  const first = user(video(file), text("what happens?"));
  const { usage, choices } = await ask(first);
  expect(choices[0].message.content).toMatchObject([{ type: "text" }]);
  expect(usage.prompt_tokens).toBe(unpacked(readRecord("tiny-vila")["a video at 2 frames a second"].prompt).length);

  const photo = image(await toSharp(IMAGES.tall()).jpeg().toBuffer());
  const later = await ask(first, { role: "assistant", content: "rain" }, user(photo, text("and here?")));
  expect(later.usage.prompt_tokens_details.cached_tokens).toBe(usage.prompt_tokens);
});
