// What the playground keeps, the chat's branches, and the code that it gives, in a real browser.

import { execFile } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { transformSync } from "esbuild";
import { expect, test } from "vitest";
import { PilotlightError } from "../../layers/core/errors.ts";
import { fileParts } from "../../layers/core/media-job.ts";
import { button, send, showTab, tabTo, waitForVisible } from "../support/servers/browser.js";
import { findPython } from "../support/servers/programs.js";
import { ACCEPTED, answerAnyJob, callingAnswer, DELTA, FINISH, playing } from "../support/servers/scripted-app.js";
import {
  answered,
  confirm,
  MEDIA_FILES,
  messagesOf,
  saying,
  scriptedPages,
  textsOf,
} from "../support/servers/scripted-page.js";
import { until } from "../support/servers/server.js";

const { playground, newFolder } = scriptedPages();

const composer = (page) => page.getByLabel("Message", { exact: true });
const contentsOf = (job) => messagesOf(job).map(({ content }) => content);
const shows = (page, selector, texts) => expect.poll(() => textsOf(page, selector), { timeout: 20_000 }).toEqual(texts);
const CONVERSATION = ".user-message p, .markdown p";

/** Answers a chat with its last message, and makes a file for any medium. */
function echo(emit, signal, job) {
  if (job.kind in MEDIA_FILES) return playing(...fileParts(0, ...MEDIA_FILES[job.kind]), FINISH)(emit);
  if (job.kind !== "text") return answerAnyJob(emit, signal, job);
  return saying(`Re ${job.prompts[0].messages?.at(-1).content ?? "text"}`)(emit);
}

/** How many records IndexedDB holds for a tab. Reading them also waits for the writes that have begun. */
const storedCount = (page, name) =>
  page.evaluate(async (name) => {
    const result = (request) =>
      new Promise((resolve) => request.addEventListener("success", () => resolve(request.result)));
    const database = await result(indexedDB.open(`pilotlight.${name}`));
    return result(database.transaction("items").objectStore("items").count());
  }, name);

test("by keyboard, a turn is edited and answered again, and each version keeps what followed it", async () => {
  const { page, jobs } = await playground({ script: echo });
  const press = (locator) => tabTo(locator, "Shift+Tab").then(() => page.keyboard.press("Enter"));
  for (const [index, text] of ["One", "Two"].entries()) {
    await send(page, text);
    await answered(page, index + 1);
  }
  await press(button(page, "Edit the message").first());
  await page.keyboard.press("ControlOrMeta+A");
  await page.keyboard.type("Uno\n");
  await shows(page, CONVERSATION, ["Uno", "Re Uno"]);
  await answered(page);
  await press(button(page, "Answer again"));
  await waitForVisible(page.getByText("3 of 3"));
  await answered(page);
  expect(jobs.map(contentsOf)).toEqual([["One"], ["One", "Re One", "Two"], ["Uno"], ["Uno"]]);

  await press(button(page, "Previous version"));
  await page.keyboard.press("Enter");
  await shows(page, CONVERSATION, ["One", "Re One", "Two", "Re Two"]);
});

test("side by side, each model sees its own answers and its own tool's result, and one may fail alone", async () => {
  function script(emit, _, job) {
    const { content } = messagesOf(job).at(-1);
    if (job.model === "acme/b" && content === "Weather?") return playing(...callingAnswer("get_weather"))(emit);
    if (job.model === "acme/a" && content === "Thanks") throw new PilotlightError("model_crashed", "It ended.");
    return saying(`${job.model} on ${content}`)(emit);
  }
  const { page, jobs } = await playground({ script });
  await button(page, "Compare").click();
  await button(page, "Tools: use an example").click();
  await page.getByLabel("Tool choice").selectOption("required");
  for (const [name, model] of [
    ["Model", "acme/a"],
    ["Second model", "acme/b"],
  ]) {
    await page.getByRole("combobox", { name, exact: true }).fill(model);
  }
  await send(page, "Weather?");
  await answered(page);
  const [left, right] = await Promise.all((await page.locator(".reply").all()).map((reply) => reply.boundingBox()));
  expect([left.y, left.x + left.width < right.x]).toEqual([right.y, true]);

  await page.getByLabel("Result of get_weather, for acme/b").fill("4 degrees");
  await page.keyboard.press("Enter");
  await answered(page, 2);
  await send(page, "Thanks");
  await page.getByText("acme/b on Thanks").waitFor();
  await shows(page, ".reply .error", ["It ended."]);

  const jobsOf = (name) => jobs.filter(({ model }) => model === name);
  expect(jobsOf("acme/a").map(contentsOf)).toEqual([["Weather?"], ["Weather?", "acme/a on Weather?", "Thanks"]]);
  expect(jobsOf("acme/b").map(({ prompts }) => prompts[0].toolChoice === "required")).toEqual([true, false, true]);
  expect(messagesOf(jobsOf("acme/b")[2])).toMatchObject([
    { content: "Weather?" },
    { content: "One moment.", toolCalls: [{ id: "call_1", name: "get_weather" }] },
    { role: "tool", toolCallId: "call_1", content: "4 degrees" },
    { content: "acme/b on 4 degrees" },
    { content: "Thanks" },
  ]);
});

test("a reload keeps every result, what was typed, and an answer that was still coming", async () => {
  async function script(emit, signal, job) {
    if (job.prompts?.[0].messages?.length !== 3) return echo(emit, signal, job);
    for (const event of [ACCEPTED, { ...DELTA, text: "Half" }]) emit(event);
    await once(signal, "abort");
  }
  const { page } = await playground({ script });
  const tabs = { Completion: {}, Rank: { Texts: "A den" }, Image: {} };
  for (const [name, fields] of Object.entries(tabs)) {
    const tab = await showTab(page, name);
    await send(page, "A fox", fields);
    await waitForVisible(tab.locator(".output:not(:has(.waiting))"));
  }
  await showTab(page, "Chat");
  await send(page, "One");
  await answered(page);
  await send(page, "Two", { Seed: 7 });
  await composer(page).fill("Three");
  await page
    .getByRole("region")
    .locator("[type=file]")
    .setInputFiles({ name: "a.png", mimeType: "image/png", buffer: MEDIA_FILES.image[1] });
  await waitForVisible(page.getByRole("img", { name: "Attachment 1" }));
  // Another of the browser's tabs sees only what has been stored.
  const other = await page.context().newPage();
  await other.goto(page.url());
  await waitForVisible(other.getByText("Half"));

  await page.reload();
  await shows(page, CONVERSATION, ["One", "Re One", "Two", "Half"]);
  await waitForVisible(page.getByRole("img", { name: "Attachment 1" }));
  expect([await composer(page).inputValue(), await page.getByRole("region").getByLabel("Seed").inputValue()]).toEqual([
    "Three",
    "7",
  ]);
  for (const name of Object.keys(tabs)) {
    await showTab(page, name);
    await shows(page, ".output", [expect.stringContaining("A fox")]);
  }
  await until(() => page.getByRole("img", { name: "A fox" }).evaluate(({ naturalWidth }) => naturalWidth === 96));
});

test("no one slip discards a conversation or a result, and what is deleted is gone", async () => {
  const { page } = await playground({ script: echo });
  await send(page, "One");
  await answered(page);
  await button(page, "New").click();
  await composer(page).fill("Typed");
  expect(await button(page, "Why is the sky blue?").isVisible()).toBe(false);
  await button(page, "History").click();
  await page.getByRole("button", { name: /^One/ }).click();
  await shows(page, CONVERSATION, ["One", "Re One"]);
  await button(page, "History").click();
  await button(page, "Delete One").click();
  await confirm(page);
  await page.keyboard.press("Escape");

  await showTab(page, "Completion");
  for (const [index, prompt] of ["A", "B", "C"].entries()) {
    await send(page, prompt);
    await waitForVisible(button(page, "Copy the text").nth(index));
  }
  // The second Enter lands on Cancel.
  for (const name of ["Clear", "Delete"]) {
    await button(page, name).first().press("Enter");
    await page.keyboard.press("Enter");
  }
  await button(page, "Delete").first().click();
  await confirm(page);
  await shows(page, ".continuation", ["BRe text", "CRe text"]);
  await button(page, "Clear").click();
  await confirm(page);
  expect([await storedCount(page, "chat"), await storedCount(page, "completion")]).toEqual([0, 0]);
});

test("two of the browser's tabs that go on with one conversation each keep their own turn and draft", async () => {
  const { page } = await playground({ script: echo });
  await send(page, "One");
  await answered(page);
  const pages = { Left: page, Right: await page.context().newPage() };
  await pages.Right.goto(page.url());
  await answered(pages.Right);
  for (const [name, each] of Object.entries(pages)) {
    await send(each, name);
    await answered(each, 2);
    await composer(each).fill(`${name}'s draft`);
  }
  await waitForVisible(page.getByText("1 of 2"));
  for (const [name, each] of Object.entries(pages)) {
    await each.reload();
    await shows(each, CONVERSATION, ["One", "Re One", name, `Re ${name}`]);
    expect(await composer(each).inputValue()).toBe(`${name}'s draft`);
  }
});

test("each key has its own work, which is there while the server is away, and when the key is given again", async () => {
  const { page } = await playground({ script: echo, apiKeys: ["sk-ann", "sk-bob"] }, { key: "sk-ann" });
  async function giveKey(tab, key) {
    await tab.getByLabel("Key", { exact: true }).fill(key);
    await tab.keyboard.press("Enter");
    await tab.getByRole("dialog").waitFor({ state: "hidden" });
  }
  async function expectWork(tab, conversation, draft, history) {
    await shows(tab, CONVERSATION, conversation);
    expect(await composer(tab).inputValue()).toBe(draft);
    await button(tab, "History").click();
    expect(await tab.getByRole("dialog").getByRole("button", { name: /^One/ }).count()).toBe(history);
    await tab.keyboard.press("Escape");
  }
  await send(page, "One");
  await answered(page);
  await composer(page).fill("Ann's draft");
  await page.route("**/playground/access", (route) => route.abort());
  await page.reload();
  await expectWork(page, ["One", "Re One"], "Ann's draft", 1);

  const next = await page.context().newPage();
  await next.addInitScript(() => location.host && sessionStorage.clear());
  await next.goto(page.url());
  await page.close();
  await button(next.getByRole("dialog"), "Close").click();
  await expectWork(next, [], "", 0);
  for (const [key, ...work] of [
    ["sk-bob", [], "", 0],
    ["sk-ann", ["One", "Re One"], "Ann's draft", 1],
  ]) {
    await next.getByRole("button", { name: /^API key/ }).click();
    await giveKey(next, key);
    await expectWork(next, ...work);
  }
});

test("a recording over the limit is kept, and a file over it does not hold back the others", async () => {
  function beforeLoad() {
    // A new page is blank at first, and has no microphone.
    if (!location.host) return;
    const sizeOf = Object.getOwnPropertyDescriptor(Blob.prototype, "size").get;
    Object.defineProperty(File.prototype, "size", {
      get() {
        return this.name === "small.mp3" ? sizeOf.call(this) : 2 ** 28;
      },
    });
    navigator.mediaDevices.getUserMedia = async () => new MediaStream();
    window.MediaRecorder = class {
      start() {
        setTimeout(() => this.ondataavailable({ data: new Blob(["sound"], { type: "audio/webm" }) }));
      }
      stop() {}
    };
  }
  const { page, jobs } = await playground({ script: echo }, { tab: "transcription", beforeLoad });
  await button(page, "Record").click();
  await shows(page, ".error", [expect.stringContaining("not transcribed: recording.webm.")]);
  const files = ["large.mp3", "small.mp3"].map((name) => ({ name, mimeType: "audio/mpeg", buffer: Buffer.from("a") }));
  await page.getByRole("region").locator("[type=file]").setInputFiles(files);
  await page.getByText("No speech was heard.").waitFor();
  await shows(page, ".error", [expect.stringContaining("not transcribed: large.mp3.")]);
  await shows(page, ".caption", ["recording.webm", "small.mp3"]);
  expect([jobs.length, await storedCount(page, "audio")]).toEqual([1, 2]);
});

test("with storage full, the page keeps its work in memory, says so, and stores it once there is room", async () => {
  const { page } = await playground({ script: echo }, { tab: "image" });
  const session = await page.context().newCDPSession(page);
  const setQuota = (quotaSize) =>
    session.send("Storage.overrideQuotaForOrigin", { origin: new URL(page.url()).origin, quotaSize });
  await storedCount(page, "image");
  await setQuota(1);
  await send(page, "A fox");
  await page.getByText("storage is full or blocked").waitFor();
  await page.getByRole("img", { name: "A fox" }).waitFor();
  const mayLeave = () => page.evaluate(() => dispatchEvent(new Event("beforeunload", { cancelable: true })));
  expect(await mayLeave()).toBe(false);

  await setQuota(undefined);
  await button(page, "Try again").click();
  await page.getByRole("alert").waitFor({ state: "hidden" });
  expect([await mayLeave(), await storedCount(page, "image")]).toEqual([true, 1]);
});

test("with storage blocked, the chat still works, and says that nothing is kept", async () => {
  function beforeLoad() {
    for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
      Object.defineProperty(window, name, {
        get() {
          throw new DOMException("Access is denied", "SecurityError");
        },
      });
    }
  }
  const { page } = await playground({ script: echo }, { beforeLoad });
  await send(page, "One");
  await shows(page, CONVERSATION, ["One", "Re One"]);
  expect(await page.getByRole("alert").textContent()).toContain("storage is full or blocked");
});

/** A page on the Video tab, whose jobs end when the test emits `end`. */
async function videoPage() {
  const jobs = new EventEmitter();
  async function script(emit, signal) {
    for (const event of [ACCEPTED, { type: "progress", choice: 0, done: 1, total: 4 }]) emit(event);
    await once(jobs, "end", { signal });
    for (const event of [...fileParts(0, ...MEDIA_FILES.video), FINISH]) emit(event);
  }
  return { ...(await playground({ script }, { tab: "video" })), running: jobs };
}

test("a video outlasts a cut network, Escape and a reload, and its file outlasts the server's copy", async () => {
  const { page, running, app } = await videoPage();
  await send(page, "A fox");
  await waitForVisible(button(page, "Stop and delete"));
  await page.context().setOffline(true);
  await waitForVisible(page.getByText("no connection: trying again"));
  await page.context().setOffline(false);
  await page.keyboard.press("Escape");
  await page.route("**/v1/videos/*", (route) => route.fulfill({ status: 500 }), { times: 1 });
  await page.reload();
  await waitForVisible(page.getByText("rendering: 25%"));
  running.emit("end");
  await waitForVisible(page.locator("video"));
  expect(await storedCount(page, "video")).toBe(1);

  const { data } = await (await app.request("/v1/videos")).json();
  await app.request(`/v1/videos/${data[0].id}`, { method: "DELETE" });
  await page.reload();
  await until(() => page.locator("video").evaluate(({ videoWidth }) => videoWidth === 96));
});

test("a video whose request got no reply is found, and another client's is shown, but neither stored nor cleared", async () => {
  const { page, running, app } = await videoPage();
  await page.route("**/v1/videos", async (route) => {
    const { id } = await (await route.fetch()).json();
    await until(() => running.emit("end"));
    await until(async () => (await app.request(`/v1/videos/${id}/content`, { method: "HEAD" })).ok);
    await app.request("/v1/videos", { method: "POST", body: JSON.stringify({ prompt: "Another's" }) });
    await route.abort();
  });
  await send(page, "A fox");
  await page.locator("video").waitFor();
  await waitForVisible(page.getByText("rendering: 25%"));
  expect((await textsOf(page, ".caption")).sort()).toEqual(["A fox", "Another's"]);
  expect(await storedCount(page, "video")).toBe(1);

  await button(page, "Clear").click();
  await confirm(page);
  await shows(page, ".output", [expect.stringMatching(/^Another's.*another client/)]);
  expect(running.listenerCount("end")).toBe(1);
  await button(page, "Stop and delete").click();
  await confirm(page);
  await until(() => running.listenerCount("end") === 0);
});

test("the page says when a video was never begun, and when there was none left to stop", async () => {
  const { page, app } = await videoPage();
  await page.route("**/v1/videos", (route) => route.abort(), { times: 1 });
  await send(page, "A fox");
  await shows(page, ".error", ["The server did not begin your last video. Send it again."]);
  await send(page, "A fox");
  await button(page, "Stop and delete").click();
  const { data } = await (await app.request("/v1/videos")).json();
  await app.request(`/v1/videos/${data[0].id}`, { method: "DELETE" });
  await confirm(page);
  await shows(page, ".error", [expect.stringMatching(/^Nothing was stopped/)]);
});

test("after 200 turns, a key press and a token take no more work than after one", async () => {
  const tokens = new EventEmitter();
  async function script(emit, signal, job) {
    if (contentsOf(job).at(-1) === "One")
      return saying("A **bold** line\n\n- and\n- a list\n\n```js\n1 < 2\n```")(emit);
    emit(ACCEPTED);
    const emitToken = (text) => emit({ ...DELTA, text });
    tokens.on("token", emitToken);
    await once(signal, "abort");
    tokens.off("token", emitToken);
  }
  const { page, jobs } = await playground({ script, timeouts: { streamHeadersMs: 0, keepAliveMs: 600_000 } });
  const session = await page.context().newCDPSession(page);
  await session.send("Profiler.enable");
  await session.send("Profiler.startPreciseCoverage", { callCount: true });
  /** How many of the page's functions have been called since this was last asked. */
  async function calls() {
    const { result } = await session.send("Profiler.takePreciseCoverage");
    const functions = result.filter(({ url }) => url.endsWith("main.js")).flatMap((script) => script.functions);
    return functions.reduce((sum, { ranges }) => sum + ranges[0].count, 0);
  }
  async function workOfTypingAndStreaming() {
    await send(page, "Go on");
    await until(() => tokens.emit("token", "Word"));
    await waitForVisible(page.getByText("Word", { exact: true }));
    await calls();
    for (let count = 0; count < 10; count++) {
      await page.keyboard.press("a");
      tokens.emit("token", ` w${count}`);
      await page.locator(".reply").last().getByText(`w${count}`).waitFor();
    }
    const work = await calls();
    await page.keyboard.press("Escape");
    await until(() => tokens.listenerCount("token") === 0);
    return work;
  }
  await send(page, "One");
  await answered(page);
  const short = await workOfTypingAndStreaming();

  await page.evaluate(async () => {
    const result = (request) =>
      new Promise((resolve) => request.addEventListener("success", () => resolve(request.result)));
    const { transaction } = (await result(indexedDB.open("pilotlight.chat")))
      .transaction("items", "readwrite")
      .objectStore("items");
    const store = transaction.objectStore("items");
    const first = (await result(store.getAll())).find(({ parentId }) => !parentId);
    for (let depth = 0; depth < 200; depth++) {
      store.put({ ...first, id: `${depth}`, parentId: `${depth - 1}`, createdAt: depth }, `${depth}`);
    }
    await new Promise((resolve) => transaction.addEventListener("complete", resolve));
    sessionStorage["pilotlight.chat.last-turn"] = "199";
  });
  await page.reload();
  await page.locator(".turn").nth(199).waitFor();
  const long = await workOfTypingAndStreaming();
  expect(messagesOf(jobs.at(-1))).toHaveLength(401);
  expect(short).toBeGreaterThan(1000);
  // One call for each turn, at each of the 20 events, would be 4,000 more.
  expect(long - short).toBeLessThan(2000);
});

const HOSTILE = `'"; touch pwned #$(touch pwned)\`touch pwned\`\${KEY}{0}\\n\\ """ </script>\nJSON\n\u202e\u001b[201~ é😀`;

test("the code that is copied, in each language, sends the very request that the page sent", async () => {
  const uploads = [];
  function script(emit, signal, job) {
    if (job.audioUrl) uploads.push(readFileSync(fileURLToPath(job.audioUrl), "utf8"));
    return echo(emit, signal, job);
  }
  const key = "sk-$ec'ret";
  const { page, jobs } = await playground({ script, apiKeys: [key] }, { key });
  const folder = newFolder();
  const fileName = `-a;type=b, "c" \\ '$(touch pwned)'.mp3`;
  writeFileSync(join(folder, fileName), "sound");
  const programs = {
    curl: (code) => ["bash", ["-c", code]],
    Python: (code) => [findPython("requests"), ["-c", code]],
    TypeScript: (code) => [process.execPath, ["--input-type=module", "-e", transformSync(code, { loader: "ts" }).code]],
  };
  const essenceOf = ({ id, caller, audioUrl, ...job }) => JSON.stringify(job);

  async function runEach(expectOutput = () => {}) {
    await button(page, "Show its request as code").and(page.locator(":not(.output:has(.waiting) *)")).click();
    const sent = essenceOf(jobs.at(-1));
    for (const [language, programOf] of Object.entries(programs)) {
      await page.getByRole("radio", { name: language }).check();
      await page.getByRole("dialog").getByRole("button", { name: /^Cop/ }).click();
      const code = await page.evaluate(() => navigator.clipboard.readText());
      expect([key, "\u202e", "\u001b"].filter((text) => code.includes(text))).toEqual([]);
      jobs.length = 0;
      await promisify(execFile)(...programOf(code), { cwd: folder, env: { PATH: process.env.PATH, KEY: key } });
      expect(jobs.map(essenceOf), language).toEqual([sent]);
      expectOutput();
    }
    await page.keyboard.press("Escape");
  }

  const parameters = '{"properties": {"__proto__": {"enum": [true, false, null, 1e21]}}}';
  await send(page, HOSTILE, { Tools: `{"name": "f", "parameters": ${parameters}}` });
  await runEach();

  await showTab(page, "Speech");
  await send(page, HOSTILE);
  await runEach(() => {
    expect(readFileSync(join(folder, "speech.mp3")).equals(MEDIA_FILES.speech[1])).toBe(true);
    writeFileSync(join(folder, "speech.mp3"), "");
  });

  const tab = await showTab(page, "Transcribe");
  await tab.getByLabel("Spellings").fill(`@speech.mp3;${HOSTILE.replaceAll("\n", " ")}`);
  await tab
    .locator("[type=file]")
    .setInputFiles({ name: fileName, mimeType: "audio/mpeg", buffer: Buffer.from("sound") });
  await runEach();
  expect(uploads).toEqual(Array(4).fill("sound"));
  expect(readdirSync(folder).sort()).toEqual([fileName, "speech.mp3"]);
});
