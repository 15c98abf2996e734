import { pino } from "pino";
import sharp from "sharp";
import { expect, onTestFinished, test } from "vitest";
import { ModelHost } from "../../layers/backends/host/model-host.ts";
import { pixelsToBytes } from "../../layers/engine/diffusion/tiles.ts";
import { imagePipeline } from "../../layers/engine/image/pipeline.ts";
import { generate, imageJob, openPipeline } from "../support/contracts/image-conformance.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { TINY_PIPELINES, writeTinyPipeline } from "../support/models/tiny-pipelines.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { openTestStore } from "../support/servers/store.js";

const newFolder = scratchFolders();
const { plan } = await openPipeline("stable-diffusion-1", newFolder());
const pixelsOf = (file) => sharp(file).raw().toBuffer();
const quick = { steps: 2 };

test("each image of a job is what the next seed gives alone", async () => {
  const { files } = await generate(plan, { ...quick, seed: -1, count: 2 });
  expect(files[1]).toEqual((await generate(plan, { ...quick, seed: 0 })).files[0]);
  expect(files[1]).not.toEqual(files[0]);
});

test("without a seed, two jobs differ", async () => {
  const [first, second] = [
    await generate(plan, { ...quick, seed: undefined }),
    await generate(plan, { ...quick, seed: undefined }),
  ];
  expect(first.files).not.toEqual(second.files);
});

test("progress counts to the steps that were asked for, though PNDM takes a pass more and decoding follows", async () => {
  const { events } = await generate(plan, quick);
  const shown = events.map(({ type, done, total }) => (type === "progress" ? `${done}/${total}` : type));
  expect(shown).toEqual(["0/2", "1/2", "1/2", "2/2", "2/2", "file", "finish"]);
});

test.each(["png", "jpeg", "webp"])("an image can be a %s", async (format) => {
  const { events, files } = await generate(plan, { ...quick, format, quality: 0 });
  expect(await sharp(files[0]).metadata()).toMatchObject({ format, width: 16, height: 16, isPalette: false });
  expect(events.at(-2).mimeType).toBe(`image/${format}`);
});

test.each(["jpeg", "webp"])("a lower quality makes a smaller %s", async (format) => {
  const [low, best] = [
    await generate(plan, { ...quick, format, quality: 20 }),
    await generate(plan, { ...quick, format }),
  ];
  expect(low.files[0].length).toBeLessThan(best.files[0].length);
});

test.each([
  ["prompt", "has 9603 tokens, and this model reads 9602", { prompt: "a ".repeat(9601) }],
  ["negative_prompt", "has 9603 tokens", { negativePrompt: "a ".repeat(9601) }],
  ["size", "at most 2097152", { size: { width: 2048, height: 2048 } }],
  ["size", "sides of at most 4096", { size: { width: 8192, height: 2 } }],
  ["num_inference_steps", "from 1 to 999", { steps: 1000 }],
])("a job is refused at once for its %s: %s", (param, words, fields) => {
  expect(() => plan(imageJob(fields))).toThrow(
    expect.objectContaining({ param, message: expect.stringContaining(words) }),
  );
});

test.each([75, 76, 150, 151])("the last of a prompt's %i tokens changes the image", async (count) => {
  const ending = async (word) => (await generate(plan, { ...quick, prompt: "a ".repeat(count - 1) + word })).files;
  expect(await ending("b")).not.toEqual(await ending("c"));
});

test("a job pauses between the windows of a long prompt, and of its negative prompt", async () => {
  const { events } = await generate(plan, { ...quick, prompt: "a ".repeat(151) });
  expect(events.filter(({ done }) => done === 0)).toHaveLength(2 + 2 + 1);
});

test.each([
  [1024, 1024],
  [1792, 1024],
  [1024, 1536],
])("OpenAI's size of %ix%i is taken, though the memory decodes far less at once", (width, height) => {
  expect(() => plan(imageJob({ size: { width, height } }))).not.toThrow();
});

test("an image too large for the memory is what diffusers decodes in tiles", async () => {
  const name = "stable-diffusion-xl";
  const { config, networks } = await openPipeline(name, newFolder());
  const { asked, tiled } = readRecord(`tiny-${name}`);
  const job = { ...TINY_PIPELINES[name].job, prompt: asked.prompt, seed: asked.seed, size: tiled.size };
  const { files } = await generate(imagePipeline(config, networks, 16 * 16), job);
  expect(largestDifference(await pixelsOf(files[0]), Buffer.from(tiled.image, "base64"))).toBeLessThanOrEqual(1);
});

test.each([
  [1, 1],
  [15, 17],
])("an image of %ix%i is cropped from the next size that the model makes", async (width, height) => {
  const fileOf = async (size) => (await generate(plan, { ...quick, size })).files[0];
  const larger = sharp(await fileOf({ width: width + 1, height: height + 1 }));
  const cropped = await larger.extract({ left: 0, top: 0, width, height }).raw().toBuffer();
  expect(await pixelsOf(await fileOf({ width, height }))).toEqual(cropped);
});

test.each([
  ["stable-diffusion-1", 1],
  ["latent-consistency", 8.5],
])("%s at a guidance of %d ignores a negative prompt", async (name, guidance) => {
  const model = await openPipeline(name, newFolder());
  const { files } = await generate(model.plan, { ...quick, guidance, negativePrompt: "fog ".repeat(100) });
  expect(files).toEqual((await generate(model.plan, { ...quick, guidance })).files);
  expect(model.plan(imageJob({ guidance, negativePrompt: "fog" })).ignored).toEqual(["negative_prompt"]);
});

test("values that have overflowed are an error, and not a black image", () => {
  expect(() => pixelsToBytes(Float32Array.of(0, Number.NaN, 0))).toThrow("overflowed");
});

test("a pipeline comes from the Hub, and generates in a process of its own after a job is cancelled", async () => {
  const name = "stable-diffusion-xl";
  const hub = await startFakeHub();
  onTestFinished(() => hub.close());
  hub.push("tiny/diffusion", writeTinyPipeline(name, newFolder()));
  const { catalog } = await openTestStore(newFolder(), { url: hub.url }, { cache: newFolder() });
  const options = { device: "cpu", precision: "fp32", threads: 1, memoryBytes: 8e9, idleSeconds: 0, maxQueue: 8 };
  const host = new ModelHost({ source: catalog, log: pino({ enabled: false }), cacheFolder: newFolder(), ...options });
  onTestFinished(() => host.close());
  const run = (fields) => host.run(imageJob({ model: "tiny/diffusion", ...fields }), new AbortController().signal);

  for await (const { done } of run({ steps: 999, count: 10 })) if (done === 1) break;

  const { asked, image } = readRecord(`tiny-${name}`);
  const parts = [];
  for await (const { base64 } of run({ ...TINY_PIPELINES[name].job, prompt: asked.prompt, seed: asked.seed })) {
    if (base64) parts.push(Buffer.from(base64, "base64"));
  }
  const pixels = await sharp(Buffer.concat(parts)).raw().toBuffer();
  expect(largestDifference(pixels, Buffer.from(image, "base64"))).toBeLessThanOrEqual(1);
});
