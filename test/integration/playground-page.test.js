// The page in a real browser, over a backend that says exactly what each test needs.

import { EventEmitter, once } from "node:events";
import { getRequestListener } from "@hono/node-server";
import sharp from "sharp";
import { expect, onTestFinished, test } from "vitest";
import { PilotlightError } from "../../layers/core/errors.ts";
import { fileParts } from "../../layers/core/media-job.ts";
import {
  axeViolations,
  button,
  PHONE,
  pickerOf,
  send,
  showTab,
  tabTo,
  waitForVisible,
} from "../support/servers/browser.js";
import { listen } from "../support/servers/listen.js";
import {
  ACCEPTED,
  answerAnyJob,
  callingAnswer,
  DELTA,
  FINISH,
  playing,
  scriptedApp,
} from "../support/servers/scripted-app.js";
import {
  answered,
  MEDIA_FILES,
  messagesOf,
  saying,
  scriptedPages,
  TIMEOUTS,
  textsOf,
} from "../support/servers/scripted-page.js";
import { until } from "../support/servers/server.js";

const { playground, open } = scriptedPages();

test("an answer's Markdown is laid out, its HTML stays text, and its images are never loaded", async () => {
  const html = `<script>document.title = "ran"</script> <img src=x onerror="document.title = 'ran'">`;
  const text = [
    "# Title\n\n3. **bold** &amp; `<b>`\n\n| a |\n| --: |\n| 1 |\n\n```js\n1 < 2\n```",
    "1. one",
    html,
    `${"**".repeat(10_000)}deep${"**".repeat(10_000)}`,
    "![chart](https://images.example/a.png) [run](javascript:alert(1)) [here](/hub/api/models/a)",
  ].join("\n\n");
  const { page } = await playground({ script: saying(text) });
  const requests = [];
  page.on("request", (request) => requests.push(new URL(request.url()).hostname));
  await send(page, html);
  await answered(page);

  expect(await textsOf(page, ".markdown :is(h1, ol[start='3'] li, td, pre)")).toEqual([
    "Title",
    "bold & <b>",
    "1",
    "1 < 2\n",
  ]);
  expect(await page.locator("ol").evaluateAll((lists) => lists.map(({ start }) => start))).toEqual([3, 1]);
  expect(await textsOf(page, ".markdown p")).toEqual(expect.arrayContaining([html, "deep"]));
  expect(await textsOf(page, ".markdown a")).toEqual(["chart"]);
  expect(await page.locator("main :is(script, img)").count()).toBe(0);
  expect([await page.title(), ...new Set(requests)]).toEqual(["Chat · Pilotlight", "127.0.0.1"]);
});

test("a cold start shows its progress, and Escape, from anywhere, stops the job and gives the message back", async () => {
  let stopped = false;
  async function script(emit, signal) {
    emit({ type: "status", model: "acme/tiny", phase: "mirroring", progress: { doneBytes: 4e7, totalBytes: 1e8 } });
    await once(signal, "abort");
    stopped = true;
  }
  const { page } = await playground({ script });
  await button(page, "Why is the sky blue?").click();
  await page.keyboard.press("Enter");
  await waitForVisible(page.getByText("mirroring acme/tiny: 40% of 100 MB"));
  expect(await page.getByRole("progressbar").evaluate(({ value }) => value)).toBe(0.4);
  await page.getByRole("link", { name: "Chat" }).press("Escape");
  await until(() => stopped);
  await until(async () => (await page.getByLabel("Message", { exact: true }).inputValue()) === "Why is the sky blue?");
});

test("Stop, and leaving the page, cancel a job on a server that never learns that its client has left", async () => {
  const signals = [];
  async function script(emit, signal) {
    signals.push(signal);
    for (const event of [ACCEPTED, DELTA, { type: "progress", choice: 0, done: 1, total: 4 }]) emit(event);
    await once(signal, "abort");
  }
  const { app } = scriptedApp({ script, timeouts: TIMEOUTS });
  async function asOnLambda(request) {
    const { url, method, headers } = request;
    const response = await app.request(url, { method, headers, body: method === "POST" ? await request.text() : null });
    // The branch that nobody reads keeps the body from being cancelled.
    return new Response(response.body?.tee()[0], response);
  }
  const { url, close } = await listen(getRequestListener(asOnLambda));
  onTestFinished(close);
  const page = await open(url);

  await send(page, "One");
  await waitForVisible(page.locator(".markdown p"));
  await button(page, "Stop").click();
  await until(() => signals[0].aborted);

  await answered(page);
  await send(page, "Two");
  await until(() => signals[1]);
  await showTab(page, "Rank");
  await send(page, "A fox", { Texts: "A den" });
  await until(() => signals[2]);
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, false, false]);
  await page.goto("about:blank");
  await until(() => signals.every(({ aborted }) => aborted));
});

test("a failure is shown in the server's words, and what had come is kept", async () => {
  async function script(emit) {
    for (const event of [ACCEPTED, DELTA]) emit(event);
    throw new PilotlightError("model_crashed", "The model's process ended.");
  }
  const { page } = await playground({ script });
  await send(page, "Hello");
  expect(await page.getByRole("alert").textContent()).toBe("The model's process ended.");
  expect(await page.locator(".markdown").textContent()).toBe(DELTA.text);
});

test("by keyboard alone: a key is asked for, a model is picked, and the curl command leaves the key out", async () => {
  const { page, jobs } = await playground({ apiKeys: ["sk-right"] });
  const { keyboard } = page;
  const enter = (text) => keyboard.type(text).then(() => keyboard.press("Enter"));

  await page.getByRole("dialog", { name: "API key" }).waitFor();
  await enter("sk-wrong");
  await page.getByRole("dialog").getByText("The API key is not valid").waitFor();
  await keyboard.press("ControlOrMeta+A");
  await enter("sk-right");
  await page.getByRole("dialog").waitFor({ state: "hidden" });

  await tabTo(pickerOf(page));
  await keyboard.type("tiny");
  await page.getByRole("option", { name: "Acme/Tiny" }).waitFor();
  for (const key of ["ArrowDown", "Enter"]) await keyboard.press(key);
  await tabTo(page.getByLabel("Message", { exact: true }));
  await enter("It's $HOME");
  await answered(page);
  expect([jobs[0].model, messagesOf(jobs[0])]).toMatchObject(["Acme/Tiny", [{ content: "It's $HOME" }]]);

  for (const name of ["Code", "Copy the code"]) await tabTo(button(page, name)).then(() => keyboard.press("Enter"));
  await button(page, "Copied").waitFor();
  const command = await page.evaluate(() => navigator.clipboard.readText());
  expect(command).toMatch(/Bearer \$KEY.*"content": "It's \$HOME"/s);
  expect(command + (await page.evaluate(() => JSON.stringify(localStorage)))).not.toContain("sk-right");
});

test("each turn carries those before it, and a pasted photograph is scaled down", async () => {
  const { page, jobs } = await playground();
  await send(page, "One", { "System message": "Be brief", Temperature: 0 });
  await answered(page);

  const noise = { type: "gaussian", mean: 128, sigma: 30 };
  const photograph = await sharp({ create: { width: 3072, height: 256, channels: 3, noise } })
    .png()
    .toBuffer();
  await page.evaluate(async (base64) => {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    await navigator.clipboard.write([new ClipboardItem({ "image/png": new Blob([bytes], { type: "image/png" }) })]);
  }, photograph.toString("base64"));
  await page.keyboard.press("ControlOrMeta+V");
  await waitForVisible(page.getByRole("img", { name: "Attachment 1" }));
  await send(page, "Two");

  const job = await until(() => jobs[1]);
  expect(job.sampling.temperature).toBe(0);
  expect(messagesOf(job).map(({ content }) => content.trim())).toEqual(["Be brief", "One", DELTA.text, "Two"]);
  const sent = Buffer.from(messagesOf(job)[3].attachments[0].url.split(",")[1], "base64");
  expect(await sharp(sent).metadata()).toMatchObject({ format: "jpeg", width: 1536, height: 128 });
});

test("each media tab shows its steps, and then a file that the browser can decode", async () => {
  const seen = new EventEmitter();
  async function script(emit, signal, { kind }) {
    for (const event of [ACCEPTED, { type: "progress", choice: 0, done: 1, total: 4 }]) emit(event);
    await once(seen, "step", { signal });
    for (const event of [...fileParts(0, ...MEDIA_FILES[kind]), FINISH]) emit(event);
  }
  const { page, jobs } = await playground({ script });

  for (const [name, fields, status, tag, decoded] of [
    ["Image", { Size: "96x64" }, "step 1 of 4", "img", ({ naturalWidth }) => naturalWidth === 96],
    ["Speech", { Speed: 2 }, "sentence 2 of 4", "audio", ({ duration }) => Math.round(duration) === 30],
    ["Video", { Seconds: 1 }, "rendering: 25%", "video", ({ videoWidth }) => videoWidth === 96],
  ]) {
    const tab = await showTab(page, name);
    await send(page, "A fox", fields);
    await waitForVisible(tab.getByText(status));
    seen.emit("step");
    const file = await waitForVisible(tab.locator(tag));
    await until(() => file.evaluate(decoded));
  }
  expect(jobs).toMatchObject([
    { prompt: "A fox", size: { width: 96, height: 64 } },
    { text: "A fox", speed: 2 },
    { prompt: "A fox", length: { seconds: 1 } },
  ]);

  await showTab(page, "Image");
  await send(page, "Another");
  await until(() => seen.listenerCount("step") === 1);
  await button(page, "Stop").click();
  await until(() => seen.listenerCount("step") === 0);
});

test("Send and a retry bring the new turn into view, though the reader had scrolled up", async () => {
  const { page } = await playground({ script: saying("A line\n\n".repeat(60)) });
  const results = page.getByRole("region").locator(".results");
  const toEnd = () =>
    results.evaluate(({ scrollHeight, scrollTop, clientHeight }) => scrollHeight - scrollTop - clientHeight);
  await send(page, "One");
  await answered(page);
  for (const act of [() => send(page, "Two"), () => button(page, "Answer again").first().dispatchEvent("click")]) {
    await until(async () => (await toEnd()) < 2);
    await results.evaluate(
      (element) =>
        new Promise((resolve) => {
          element.addEventListener("scroll", resolve, { once: true });
          element.scrollTop = 0;
        }),
    );
    await act();
    await until(async () => (await toEnd()) < 2 && !(await button(page, "Stop").isVisible()), 10);
  }
  expect(await textsOf(page, ".user-message")).toEqual(["One"]);
});

test("a double click on Send sends once and cancels nothing, and one on Stop sends nothing", async () => {
  const signals = [];
  async function script(emit, signal) {
    signals.push(signal);
    emit(ACCEPTED);
    await once(signal, "abort");
  }
  const { page } = await playground({ script });
  await page.getByLabel("Message", { exact: true }).fill("One");
  await button(page, "Send").dblclick({ delay: 50 });
  await until(() => signals[0]);
  await waitForVisible(page.getByText("1 s", { exact: true }));
  expect(signals.map(({ aborted }) => aborted)).toEqual([false]);

  await button(page, "Stop").dblclick({ delay: 50 });
  await until(() => signals[0].aborted);
  await waitForVisible(button(page, "Send"));
  expect([signals.length, await page.getByLabel("Message", { exact: true }).inputValue()]).toEqual([1, "One"]);
});

test("a picture can be dropped anywhere, and the wait for its answer says what takes the time", async () => {
  async function script(emit, signal) {
    emit(ACCEPTED);
    await once(signal, "abort");
  }
  const { page, jobs } = await playground({ script });
  /** Gives false if the page keeps the browser from opening the file. */
  const drag = (type, name, bytes) =>
    page.getByRole("navigation").evaluate(
      (element, [type, name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
        return element.dispatchEvent(new DragEvent(type, { dataTransfer, bubbles: true, cancelable: true }));
      },
      [type, name, [...bytes]],
    );
  const [, picture] = MEDIA_FILES.image;

  await drag("drop", "<b>a.png", []);
  expect(await page.getByRole("alert").textContent()).toMatch(/^<b>a\.png is not a picture/);
  await drag("dragenter", "a.png", picture);
  await page.getByText("Drop pictures to attach them").waitFor();
  expect([await drag("dragover", "a.png", picture), await drag("drop", "a.png", picture)]).toEqual([false, false]);
  await page.getByRole("img", { name: "Attachment 1" }).waitFor();

  await send(page, "What is it?");
  await until(() => jobs[0]);
  // By now the server has said "working" many times.
  await waitForVisible(page.getByText("1 s", { exact: true }));
  expect(await textsOf(page, ".waiting :is(p, small)")).toEqual([
    "reading the picture",
    expect.stringMatching(/low picture detail/),
  ]);
  await page.keyboard.press("Escape");
  await page.getByLabel("Picture detail").selectOption("low");
  await button(page, "Send").click();
  expect(messagesOf(await until(() => jobs[1]))[0].attachments).toMatchObject([{ detail: "low" }]);

  await showTab(page, "Speech");
  expect(await drag("drop", "a.png", picture)).toBe(false);
});

test("the errors for a wrong key go, in every tab, once the right one is given", async () => {
  const { page } = await playground({ apiKeys: ["sk-right"] }, { key: "old" });
  const dialog = page.getByRole("dialog", { name: "API key" });
  for (const name of ["Image", "Chat"]) {
    await button(dialog, "Close").click();
    await page.getByRole("link", { name }).click();
    await page.getByRole("region", { name }).waitFor();
    await send(page, "Hello");
  }
  const errors = page.locator("main .composer-area .error");
  await errors.nth(1).waitFor({ state: "attached" });
  await dialog.getByLabel("Key").fill("sk-right");
  await button(dialog, "Save").click();
  await until(async () => (await page.locator(".error").count()) === 0, 10);
  await button(page, "Send").click();
  await answered(page);
});

test("a bad parameter is explained beside its field, which a phone opens without covering the results", async () => {
  const refusal = new PilotlightError("invalid_request", "max_tokens: This model has room for 9.", {
    param: "max_tokens",
  });
  const script = (emit, _, job) => (job.maxTokens ? Promise.reject(refusal) : saying("Hi")(emit));
  const { page, jobs } = await playground({ script }, PHONE);
  const tab = page.getByRole("region");
  const [message, toggle] = [tab.getByLabel("Message", { exact: true }), button(page, "Parameters")];
  await message.fill("One");
  await button(page, "Send").tap();
  await answered(page);
  await message.fill("Two");

  for (const [label, text, problem] of [
    ["Temperature", "warm", "Use a number from 0 to 2."],
    ["Schema", '{\n"type" "object"}', "This is not JSON: look at line 2."],
    // The server finds these.
    ["Tools", '[{"description": "a"}]', "At [0].function.name: This is missing."],
    ["Max tokens", "10", "This model has room for 9."],
  ]) {
    const field = tab.getByLabel(label, { exact: true });
    await toggle.tap();
    await field.fill(text);
    await toggle.tap();
    // A slow press, since a second one within 300 ms is taken for a double tap.
    await button(page, "Send").click({ delay: 300 });
    await field.and(page.locator(":focus[aria-invalid=true]")).waitFor();
    expect(await field.evaluate((element) => element.ariaDescribedByElements[0].textContent)).toBe(problem);

    const [panel, results] = await Promise.all([".fields", ".results"].map((name) => tab.locator(name).boundingBox()));
    const shown = await tab.locator(".problem").boundingBox();
    expect(shown.y + shown.height).toBeLessThanOrEqual(panel.y + panel.height);
    expect(panel.y + panel.height).toBeLessThanOrEqual(results.y);
    expect(results.height).toBeGreaterThan(150);
    await field.fill("");
    expect(await textsOf(page, ".problem, .error")).toEqual([]);
    await toggle.tap();
  }
  expect([jobs.length, await message.inputValue()]).toEqual([2, "Two"]);
});

test("one speech plays at a time, and none plays by itself after a reload", async () => {
  const { page } = await playground(
    { script: playing(...fileParts(0, ...MEDIA_FILES.speech), FINISH) },
    { tab: "speech" },
  );
  const players = page.locator("audio");
  const arePlaying = () => players.evaluateAll((all) => all.map(({ paused }) => !paused).join());
  for (const expected of ["true", "false,true"]) {
    await send(page, "Hello");
    await until(async () => (await arePlaying()) === expected, 10);
  }
  await players.first().evaluate((player) => player.play());
  expect(await arePlaying()).toBe("true,false");

  await page.reload();
  await until(() => players.evaluateAll((all) => all.length === 2 && all.every(({ readyState }) => readyState === 4)));
  expect(await players.evaluateAll((all) => all.map(({ autoplay, paused }) => autoplay || !paused))).toEqual([
    false,
    false,
  ]);
});

test("right-to-left text runs from the right, paragraph by paragraph, and code from the left", async () => {
  const [arabic, hebrew] = ["مرحبا بالعالم", "שלום עולם"];
  const { page } = await playground({ script: saying(`${arabic}\n\nHello\n\n- ${hebrew} \`f(x)\``) });
  const directionsOf = (selector) =>
    page
      .getByRole("region")
      .locator(selector)
      .evaluateAll((all) => all.map((each) => getComputedStyle(each).direction));
  await send(page, arabic, { "System message": hebrew });
  await answered(page);
  await page.keyboard.type(hebrew);
  expect(await directionsOf(".user-message p, .composer textarea, [name=system]")).toEqual(["rtl", "rtl", "rtl"]);
  expect(await directionsOf(".markdown :is(p, li, code)")).toEqual(["rtl", "ltr", "rtl", "ltr"]);

  await showTab(page, "Completion");
  await send(page, arabic);
  await waitForVisible(button(page, "Copy the text"));
  expect(await directionsOf(".continuation")).toEqual(["rtl"]);
});

test.each([
  ["light and wide", {}, ["Completion", "Rank", "Transcribe", "Image", "Speech", "Video"]],
  ["dark and narrow", { colorScheme: "dark", viewport: PHONE.viewport }, ["Rank", "Transcribe"]],
])("%s, axe finds nothing serious, and a file's name and a result stay text", async (_, options, tabs) => {
  const markup = "<img src=x onerror=alert(1)>";
  const answer = [
    { ...DELTA, text: `| a |\n| - |\n| ${"wide ".repeat(5)} |\n\n` },
    ...callingAnswer("get_weather", JSON.stringify(markup)),
  ];
  function script(emit, signal, job) {
    if (job.kind in MEDIA_FILES) return playing(...fileParts(0, ...MEDIA_FILES[job.kind]), FINISH)(emit);
    if (job.kind === "transcription") return saying(markup)(emit);
    return job.kind === "text" ? playing(...answer)(emit) : answerAnyJob(emit, signal, job);
  }
  const { page } = await playground({ script }, options);
  const hosts = new Set();
  page.on("request", (request) => hosts.add(new URL(request.url().replace(/^blob:/, "")).hostname));
  const violations = await axeViolations(page);

  await button(page, "Compare").click();
  await send(page, markup);
  await answered(page);
  await button(page, "Edit the message").click();
  violations.push(...(await axeViolations(page)));
  for (const name of ["History", "Code"]) {
    await button(page, name).click();
    violations.push(...(await axeViolations(page)));
    await page.keyboard.press("Escape");
  }
  await button(page, "Cancel").click();
  for (const name of tabs) {
    const tab = await showTab(page, name);
    const file = { name: `${markup}.mp3`, mimeType: "audio/mpeg", buffer: MEDIA_FILES.speech[1] };
    if (name === "Transcribe") await tab.locator("[type=file]").setInputFiles(file);
    else await send(page, markup, name === "Rank" ? { Texts: markup } : {});
    await waitForVisible(tab.locator(".output:not(:has(.waiting))").getByText(markup).first());
    violations.push(...(await axeViolations(page)));
  }
  expect(violations).toEqual([]);
  expect([await page.locator("[onerror]").count(), ...hosts]).toEqual([0, "127.0.0.1"]);
});

test("on a dark phone the page is dark, and neither a long line nor any tab is wider than the screen", async () => {
  const long = "x".repeat(300);
  const { page } = await playground({ script: saying(`${long}\n\n    ${long}`) }, { ...PHONE, colorScheme: "dark" });
  await page.getByLabel("Message", { exact: true }).fill(long);
  await button(page, "Send").tap();
  await answered(page);
  const { channels } = await sharp(await page.screenshot()).stats();
  expect(channels[0].mean).toBeLessThan(64);

  for (const link of await page.getByRole("navigation").getByRole("link").all()) {
    await link.tap();
    const overflows = (elements) =>
      elements.filter(({ scrollWidth }) => scrollWidth > 360).map(({ tagName }) => tagName);
    expect(await page.locator("html, main, nav, .results").evaluateAll(overflows)).toEqual([]);
  }
});

test("a tab offers the server's models of its kind, and only the tabs for text those that nothing can check", async () => {
  const models = [["acme/chat", "text"], ["acme/draw", "image"], ["acme/other"]];
  const backend = { models: async () => models.map(([id, kind]) => ({ id, kind, createdAt: new Date(0) })) };
  const { page } = await playground({ backend });
  for (const [tab, names] of Object.entries({ Chat: ["acme/chat", "acme/other"], Image: ["acme/draw"] })) {
    await showTab(page, tab);
    await pickerOf(page).fill("acme");
    await page.getByRole("option", { name: names[0] }).waitFor();
    expect(await page.getByRole("listbox").getByRole("option").locator("span").allTextContents()).toEqual(names);
  }
});

test("a ranking shows its model's download, and outwaits the limit on a whole reply", async () => {
  let isStored = false;
  async function script(emit, signal, job) {
    await (isStored ? answerAnyJob(emit, signal, job) : once(signal, "abort"));
  }
  const management = { downloads: async () => [{ model: "acme/rank", doneBytes: 4e7, totalBytes: 1e8, waiting: 1 }] };
  const timeouts = { coldStartMs: 20, keepAliveMs: 20 };
  const { page, jobs } = await playground({ script, management, timeouts }, { tab: "rerank" });
  await send(page, "A fox", { Texts: "A den", Model: "https://huggingface.co/acme/rank" });
  await waitForVisible(page.getByText(/^mirroring .*: 40% of 100 MB/));
  await until(() => jobs.length > 0);
  isStored = true;
  await waitForVisible(page.getByText("0.500"));
  expect(jobs.length).toBeGreaterThan(1);
});
