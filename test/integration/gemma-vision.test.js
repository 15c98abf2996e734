import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { metadataOf } from "../../layers/formats/model-files.ts";
import { describeModel } from "../../layers/models/describe/describe.ts";
import { readVisionSpec } from "../../layers/models/vision/registry.ts";
import { openFolder } from "../../layers/store/catalog/model-folder.ts";
import { CHATS } from "../support/data/pictures.js";
import { randomTokens } from "../support/data/random.js";
import { readRecord } from "../support/data/records.js";
import { drain, generate, submit, tokenJob, usedBlocks } from "../support/engine/engine.js";
import { errorsOf, expectRecorded, openVisionModel } from "../support/engine/vision.js";
import { writeTinyVisionModel } from "../support/models/tiny-vision.js";
import { scratchFolders } from "../support/scratch.js";

const WIDE = "a wide image";
const THREE = "three images over two turns";

const newFolder = scratchFolders();
const folderOf = (name, change) => openFolder(name, writeTinyVisionModel(name, newFolder(), change));

describe.each(["gemma3-vision", "gemma4-bidirectional"])("an image in %s is seen whole", (name) => {
  const record = readRecord(`tiny-${name}`);
  let model;
  beforeAll(async () => {
    model = await openVisionModel(await folderOf(name), newFolder(), { kvCacheTokens: 64 * 12 });
  });

  test("beside other prompts and decodes, for which the KV cache is too small", async () => {
    const { engine } = model;
    const chats = [THREE, WIDE, "no image", "a square image"];
    const jobs = await Promise.all(chats.map((chat) => model.jobOf(CHATS[chat], { skipPrefixCache: true })));
    const answers = generate(engine, tokenJob(randomTokens("other", 60), 90), ...jobs).slice(1);
    for (const [index, chat] of chats.entries()) expectRecorded(answers[index], record[chat]);
    expect(usedBlocks(engine)).toEqual([0, 0]);
  });

  test("after a prefix hit that ends within it", async () => {
    const { engine } = model;
    await model.ask(CHATS[WIDE]);
    // As if the block with the image's end had been evicted.
    const lookup = vi.spyOn(engine.cacheManager.groups[0].pool, "longestMatch").mockReturnValue(undefined);
    onTestFinished(() => lookup.mockRestore());
    const [answer] = submit(engine, await model.jobOf(CHATS[WIDE]));
    drain(engine);
    const [{ start, embeddings }] = answer.sequence.placeholders;
    expect(answer.cachedTokens).toBeGreaterThan(start);
    expect(answer.cachedTokens).toBeLessThan(start + embeddings.tokens - 1);
    expectRecorded(answer, record[WIDE]);
  });

  test("after a prefix hit that ends within the block of its last tokens", async () => {
    await model.ask(CHATS[WIDE]);
    const answer = await model.ask(CHATS[WIDE]);
    expect(answer.cachedTokens).toBe(answer.promptLength - 1);
    expectRecorded(answer, record[WIDE]);
  });

  test("when its sequence is preempted between images", async () => {
    const { engine } = model;
    const [answer] = submit(engine, await model.jobOf(CHATS[THREE], { skipPrefixCache: true }));
    while (answer.sequence.computed < answer.sequence.placeholders[1].start) engine.step();
    engine.scheduler.preempt(answer.sequence);
    drain(engine);
    expectRecorded(answer, record[THREE]);
  });
});

test("a model whose layers all slide keeps room for a window and an image, or else has a shorter context", async () => {
  const local = await folderOf("gemma3-vision", (files) => {
    files["config.json"].text_config.sliding_window_pattern = 6;
  });
  const cacheFolder = newFolder();
  const ask = async (blocks) =>
    (await openVisionModel(local, cacheFolder, { kvCacheTokens: 64 * blocks })).ask(CHATS[THREE]);
  expect((await ask(5)).tokens).toEqual((await ask(50)).tokens);
  await expect(ask(4)).rejects.toMatchObject({ status: 400 });
});

test("only a model whose images are bidirectional stays on the CPU, and it says why", async () => {
  const describeOne = async (name) => describeModel(await metadataOf(await folderOf(name)));
  const onCpu = { kind: "vision", cpuOnly: true, whyCpuOnly: expect.stringMatching(/both ways/) };
  expect(await describeOne("gemma3-vision")).toMatchObject(onCpu);
  expect(await describeOne("gemma4-bidirectional")).toMatchObject(onCpu);
  expect(await describeOne("gemma4-vision")).toMatchObject({ kind: "vision", cpuOnly: false });
});

test.each(["gemma3-vision", "gemma4-vision"])("%s at q8 is close to PyTorch", async (name) => {
  const recorded = readRecord(`tiny-${name}`)[WIDE];
  const model = await openVisionModel(await folderOf(name), newFolder(), { precision: "q8" });
  const answer = await model.ask(CHATS[WIDE], { maxTokens: 1 });
  const errors = errorsOf(answer, { ...recorded, logprobs: recorded.logprobs.slice(0, 1) });
  expect(errors.embeddings).toBeLessThan(0.03);
  expect(errors.logprobs).toBeLessThan(0.15);
});

// The sizes are those of transformers' `get_aspect_ratio_preserving_size`.
test.each([
  [4032, 3024, true, [912, 672]],
  [4032, 3024, false, [432, 336]],
  [1, 1, true, [768, 768]],
  [3000, 5, true, [13_440, 48]],
  [5, 3000, true, [48, 13_440]],
])("Gemma 4, with its makers' sizes, sees %i by %i (in detail: %s) as %j", async (width, height, isDetailed, seen) => {
  const { files } = await folderOf("gemma4-vision", (files) => {
    files["config.json"].vision_config = {};
    delete files["processor_config.json"];
  });
  const [[size]] = (await readVisionSpec(files)).imageLayout({ width, height }, isDetailed).resizes;
  expect([size.width, size.height]).toEqual(seen);
});

test("Gemma 3 refuses a video", async () => {
  const { videoLayout } = await readVisionSpec((await folderOf("gemma3-vision")).files);
  expect(videoLayout).toThrow(/does not take videos/);
});

test.each([
  ["gemma3-vision", "preprocessor_config.json", { do_pan_and_scan: true }, /do_pan_and_scan/],
  ["gemma3-vision", "preprocessor_config.json", { size: { width: 48, height: 24 } }, /size: only the tower's own, 48/],
  ["gemma3-vision", "config.json", { mm_tokens_per_image: 25 }, /mm_tokens_per_image: 25 tokens/],
  ["gemma4-vision", "config.json", { vision_config: { num_key_value_heads: 4 } }, /vision_config\.num_key_value_heads/],
  ["gemma4-vision", "processor_config.json", { image_processor: { max_soft_tokens: 99 } }, /max_soft_tokens.*1120/],
  ["gemma4-vision", "processor_config.json", { video_processor: { patch_size: 16 } }, /patch_size: only 2/],
])("%s is refused where its %s has %j", async (name, file, fields, message) => {
  const { files } = await folderOf(name, (files) => Object.assign(files[file], fields));
  await expect(readVisionSpec(files)).rejects.toThrow(message);
});
