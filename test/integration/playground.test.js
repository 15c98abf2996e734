// The page in a real browser, served by `pilotlight serve`, with small real models and tiny random ones.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { english, GREETING } from "../support/contracts/whisper.js";
import { readRecord } from "../support/data/records.js";
import { fetchModel, REAL_MODELS, TEST_STORE } from "../support/models/real-models.js";
import { writeTinyPipeline } from "../support/models/tiny-pipelines.js";
import { writeTinyVoice } from "../support/models/tiny-voices.js";
import { writeTinyWan } from "../support/models/tiny-wan.js";
import { wavOf } from "../support/models/tiny-whisper.js";
import { scratchFolders } from "../support/scratch.js";
import { browserPages, button, send, showTab, tabTo, waitForVisible } from "../support/servers/browser.js";
import { answered, confirm, textsOf } from "../support/servers/scripted-page.js";
import { startServer, until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const speech = join(newFolder(), "greeting.wav");
writeFileSync(speech, wavOf(english));
const open = browserPages([
  "--use-fake-ui-for-media-stream",
  "--use-fake-device-for-media-stream",
  `--use-file-for-fake-audio-capture=${speech}%noloop`,
]);

const [reranked, embedded] = ["ms-marco-minilm-l6-v2", "all-minilm-l6-v2"].map((name) => readRecord(name));
const [{ id, record }] = REAL_MODELS;
const [{ messages, reply }] = record.chats;
const model = `${id}@${record.revision}`;
/** PyTorch's sentence, without the end token after it, which q8 can flip. */
const SENTENCE_TOKENS = 7;

let server;
beforeAll(async () => {
  await fetchModel(id);
  const args = ["--model", model];
  const env = {
    PILOTLIGHT_STORE: TEST_STORE,
    PILOTLIGHT_RERANK_MODEL: `cross-encoder/ms-marco-MiniLM-L6-v2@${reranked.revision}`,
    PILOTLIGHT_EMBEDDING_MODEL: `sentence-transformers/all-MiniLM-L6-v2@${embedded.revision}`,
    PILOTLIGHT_TRANSCRIPTION_MODEL: "openai/whisper-tiny@169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    PILOTLIGHT_IMAGE_MODEL: writeTinyPipeline("stable-diffusion-1", newFolder()),
    PILOTLIGHT_SPEECH_MODEL: writeTinyVoice(newFolder()),
    PILOTLIGHT_VIDEO_MODEL: writeTinyWan(newFolder()),
  };
  server = await startServer({ home: newFolder(), args, env });
});
afterAll(() => server.stop());

async function openTab(tab) {
  const page = await open(`${server.url}/#${tab}`);
  // Until the server's defaults have come, the chat names a suggestion.
  await until(async () => (await page.locator("[role=combobox]").first().inputValue()) === model);
  return page;
}

test("the chat gets transformers' reply from the server's default model", async () => {
  const page = await openTab("chat");
  await send(page, messages[0].content, { Temperature: 0, "Max tokens": SENTENCE_TOKENS });
  await waitForVisible(page.getByRole("button", { name: "Answer again" }));
  expect(await page.locator(".markdown").textContent()).toBe(reply);
  expect(await page.locator(".stats").textContent()).toContain(`${SENTENCE_TOKENS} tokens`);
});

test("a completion shows its speed while it comes, and the button stops it on the server", async () => {
  const page = await openTab("completion");
  const jobsBefore = server.logs("job").length;
  await send(page, "1, 2, 3, 4, 5,", { Temperature: 0, "Max tokens": 4000 });
  await waitForVisible(page.getByText(/\d tokens\/s/));
  await waitForVisible(page.locator("mark", { hasText: /^ 6, 7/ }));
  await page.getByRole("button", { name: "Stop" }).click();
  await waitForVisible(page.getByText("stopped"));
  expect(await until(() => server.logs("job")[jobsBefore])).toMatchObject({ outcome: "cancelled" });
});

test("the chat holds a real model to a schema, and has it call a tool and read the result", async () => {
  const page = await openTab("chat");
  const city = { type: "object", properties: { city: { enum: ["Oslo"] } }, required: ["city"] };
  await send(page, "Name a city.", { Temperature: 0, "Max tokens": 30, Schema: JSON.stringify(city) });
  await answered(page);
  expect(JSON.parse(await page.locator(".reply pre").textContent())).toEqual({ city: "Oslo" });

  await button(page, "New").click();
  await page.getByLabel("Tool choice").selectOption("required");
  await send(page, "Is it cold?", { Schema: "", Tools: JSON.stringify({ name: "weather", parameters: city }) });
  await answered(page);
  expect(JSON.parse(await page.locator(".reply pre").first().textContent())).toEqual({ city: "Oslo" });
  await page.getByLabel("Result of weather").first().fill("4 degrees");
  await button(page, "Answer the model").click();
  await answered(page, 2);
  expect(await page.locator(".stats").last().textContent()).toMatch(/\d tokens/);
});

test("by keyboard, texts are ranked by CrossEncoder's scores, and by sentence-transformers' cosines", async () => {
  const page = await openTab("rerank");
  async function rank(query, texts) {
    const count = await page.locator(".ranking").count();
    await send(page, query, { Texts: texts.join("\n") });
    const list = await waitForVisible(page.locator(".ranking").nth(count));
    const scores = await list.locator(".stat").allTextContents();
    return (await list.locator("p").allTextContents()).map((text, row) => [text, Number(scores[row])]);
  }
  const { query, documents, scores } = reranked;
  expect(await rank(query, [documents[0], documents[4]])).toEqual(
    [4, 0].map((index) => [documents[index], expect.closeTo(scores[index], 0)]),
  );

  await tabTo(page.getByLabel("Reranker"));
  await page.keyboard.press("ArrowRight");
  const { texts, vectors } = embedded;
  const cosine = (index) => vectors[0].reduce((sum, value, place) => sum + value * vectors[index][place], 0);
  expect(await rank(texts[0], [texts[3], texts[0]])).toEqual(
    [0, 3].map((index) => [texts[index], expect.closeTo(cosine(index), 1)]),
  );
});

test("a file and the microphone are transcribed, and both are there after a reload", async () => {
  const page = await openTab("transcription");
  const transcribed = (count) => waitForVisible(button(page, "Transcribe again").nth(count - 1));
  const chooser = page.waitForEvent("filechooser");
  await button(page, "Choose a file").press("Enter");
  await (await chooser).setFiles(speech);
  await transcribed(1);

  await button(page, "Record").press("Enter");
  await waitForVisible(page.locator(".sources").getByText("4 s"));
  await button(page, "Finish").press("Enter");
  await transcribed(2);

  await page.reload();
  await waitForVisible(page.locator(".transcript").nth(1));
  expect(await textsOf(page, ".caption")).toEqual(["greeting.wav", "recording.webm"]);
  // The browser's noise suppression and its codec may cost a word.
  expect(await textsOf(page, ".transcript")).toEqual([GREETING, expect.stringMatching(/morning|friend|how are you/i)]);
});

test("an image's steps count to the number that was asked for, and a text is spoken", async () => {
  const page = await openTab("image");
  await page.evaluate(() => {
    window.statuses = new Set();
    const note = () => window.statuses.add(document.querySelector(".waiting p")?.textContent);
    new MutationObserver(note).observe(document.body, { subtree: true, childList: true, characterData: true });
  });
  await send(page, "A fox", { Size: "32x32", Steps: 5, Images: 2 });
  await waitForVisible(page.getByRole("img", { name: "A fox" }).nth(1));
  const statuses = (await page.evaluate(() => [...window.statuses])).join("\n");
  expect(new Set(statuses.match(/(?<=step \d+ of )\d+/g))).toEqual(new Set(["5"]));
  expect(statuses).toContain("image 2 of 2");

  await showTab(page, "Speech");
  await send(page, "Hello there.");
  const player = await waitForVisible(page.locator("audio"));
  await until(() => player.evaluate(({ duration }) => duration > 0));
});

test("a video that was being made at a reload is shown, and stopping it lets the next be made", async () => {
  const page = await openTab("video");
  await send(page, "A long one", { Size: "256x256", Steps: 1000, Seconds: 4 });
  await waitForVisible(button(page, "Stop and delete"));
  await page.reload();
  await send(page, "A short one", { Size: "32x32", Steps: 1, Seconds: 0.25 });
  await waitForVisible(page.locator(".caption", { hasText: "A short one" }));
  await button(page, "Stop and delete").first().click();
  await confirm(page);
  const player = await waitForVisible(page.locator("video"));
  await until(() => player.evaluate(({ videoWidth }) => videoWidth === 32));
  expect(await textsOf(page, ".caption")).toEqual(["A short one"]);
});

test("the store lists the model with its commit and its size", async () => {
  const page = await openTab("server");
  await page.getByLabel("Filter").fill(id.toUpperCase());
  const row = page.getByRole("row", { name: record.revision.slice(0, 7) });
  expect(await row.textContent()).toMatch(/SmolLM2.*27\d MB/);
});
