// Choosing a model, and the operator's page, in a real browser.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { getRequestListener } from "@hono/node-server";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { filesOf, startTinyHub } from "../cloud/tiny-hub.js";
import { range } from "../support/data/random.js";
import { writeTinyEncoder } from "../support/models/tiny-encoders.js";
import { scratchFolders } from "../support/scratch.js";
import { axeViolations, browserPages, button, PHONE, pickerOf, send, tabTo } from "../support/servers/browser.js";
import { listen } from "../support/servers/listen.js";
import { scriptedApp } from "../support/servers/scripted-app.js";
import { startServer, until } from "../support/servers/server.js";
import { PADDING, slowDownloads } from "../support/servers/slow-download.js";
import { addKey, bearing, teamIn } from "../support/servers/team.js";

const ADMIN = "the-administrators-key";
const MARKUP = "<img src=x onerror=alert(1)>";
/** Two of the chat's suggestions. */
const [FITS, TOO_LARGE] = ["Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen3-1.7B"];

const newFolder = scratchFolders();
const open = browserPages();
let hub;
let server;
let keys;

beforeAll(async () => {
  const home = newFolder();
  hub = await startTinyHub(newFolder(), ["acme/tiny", "acme/other", FITS]);
  hub.push("acme/embedder", filesOf(writeTinyEncoder("bert", newFolder())));
  pushPadded(TOO_LARGE, 2);
  ({ keys } = teamIn(join(home, "store")));
  const env = { HF_ENDPOINT: hub.url, PILOTLIGHT_API_KEY: ADMIN, PILOTLIGHT_MAX_MODEL_SIZE: "8MB" };
  server = await startServer({ home, env, args: ["--model", "acme/embedder", "--model", "acme/tiny"] });
  await call("/api/pull", { model: "acme/other", stream: false });
  await until(async () => (await call("/ps")).data.filter(({ state }) => state === "ready").length === 2);
});
afterAll(async () => {
  await server.stop("SIGKILL");
  hub.close();
});

/** A model that takes a while to download, and shares its weights with no other. */
function pushPadded(name, paddings = 1) {
  const padding = [Buffer.from(name), ...range(paddings).map(() => PADDING)];
  hub.push(name, { ...hub.files, "model.safetensors": Buffer.concat([hub.files["model.safetensors"], ...padding]) });
}

async function call(path, body, key = ADMIN) {
  const init = body && { method: "POST", body: JSON.stringify(body) };
  return (await fetch(server.url + path, { ...init, ...bearing(key) })).json();
}

/** The page's polls come five times as often. */
const HURRY = "{ const set = setTimeout; setTimeout = (call, ms, ...rest) => set(call, ms / 5, ...rest); }";
const keeping = (key) => `if (location.host) sessionStorage["pilotlight.key"] = "${key}"`;
const openAs = (key, tab, options) => open(`${server.url}/#${tab}`, { beforeLoad: HURRY + keeping(key), ...options });

async function openScripted(options, tab, pageOptions) {
  const { url, close } = await listen(getRequestListener(scriptedApp(options).app.fetch));
  onTestFinished(close);
  return open(`${url}/#${tab}`, { beforeLoad: HURRY, ...pageOptions });
}

const show = (page, view) => page.getByRole("radio", { name: view, exact: true }).check();
const goTo = (page, tab) => page.getByRole("link", { name: tab, exact: true }).click();
const tableOf = (page, name) => page.getByRole("table", { name, exact: true });
const rowOf = (page, table, name) => tableOf(page, table).getByRole("row").filter({ hasText: name });
const summary = (page, name) => page.locator(".model-summary").getByRole("button", { name });
const gone = (locator) => locator.waitFor({ state: "detached" });

/** The curl commands behind a button named Code. */
async function codeOf(scope, page) {
  await button(scope, "Code").click();
  const dialog = page.getByRole("dialog", { name: "The request as code" });
  const code = await dialog.textContent();
  await button(dialog, "Close").click();
  await gone(dialog);
  return code;
}

async function press(locator) {
  await tabTo(locator);
  await locator.page().keyboard.press("Enter");
}

test("a tab begins with the served model of its kind, and offers the stored ones and the suggestions that fit", async () => {
  const page = await openAs(ADMIN, "chat");
  await summary(page, /^Stored · text/).waitFor();
  expect(await pickerOf(page).inputValue()).toBe("acme/tiny");
  const refusal = page.waitForResponse((response) => response.url().endsWith(encodeURIComponent(TOO_LARGE)));
  await pickerOf(page).press("ArrowDown");
  await Promise.all([(await refusal).finished(), page.getByRole("option", { name: FITS }).waitFor()]);
  expect(await axeViolations(page)).toEqual([]);
  expect(await page.getByRole("listbox").locator("span").allTextContents()).toEqual(["acme/tiny", "acme/other", FITS]);
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  expect(await pickerOf(page).inputValue()).toBe("acme/other");
});

test("any name or address shows what check knows, and no weight is fetched", async () => {
  const page = await openAs(ADMIN, "chat");
  const before = hub.downloads().length;
  for (const [name, line] of [
    ["acme/missing", "Not found"],
    [MARKUP, "Not a model's name"],
    ["acme/embedder", /^For another tab · embedding/],
    [TOO_LARGE, /^Cannot run here · text · 1\d(\.\d)? MB/],
    [`https://huggingface.co/${FITS}`, /^Fits · text · [\d.]+ .B · Built-in engine$/],
  ]) {
    await pickerOf(page).fill(name);
    await page.keyboard.press("Tab");
    await expect
      .poll(() => page.locator(".facts:visible").allTextContents(), { timeout: 10_000 })
      .toEqual([expect.stringMatching(line)]);
    expect(await summary(page, "Download").count()).toBe(name.endsWith(FITS) ? 1 : 0);
  }
  await press(summary(page, /^Fits/));
  expect(await page.getByRole("dialog", { name: FITS }).textContent()).toMatch(/Context16,384 tokens/);
  expect(await axeViolations(page)).toEqual([]);
  expect(hub.downloads().slice(before)).not.toContain("model.safetensors");
});

test("a download shows its progress, is found again after a reload, can be cancelled, and ends in the store", async () => {
  pushPadded("acme/wanted");
  const slow = slowDownloads(hub);
  const page = await openAs(ADMIN, "chat");
  await pickerOf(page).fill("acme/wanted");
  await press(summary(page, "Download"));
  await summary(page, /^Downloading · 5\d% of 5/).waitFor();
  await page.reload();
  await press(summary(page, "Cancel"));
  await until(() => slow.connections() === 0);

  await summary(page, /^Download$/).click();
  await goTo(page, "Server");
  await rowOf(page, "Downloads", "acme/wanted").getByRole("progressbar").waitFor();
  slow.finish();
  await rowOf(page, "Store", "acme/wanted").waitFor();
  await gone(tableOf(page, "Downloads"));
  await goTo(page, "Chat");
  await summary(page, /^Stored/).waitFor();
});

test("Stop or Cancel ends a first download, unless another request waits for it, and the store shows what came of it", async () => {
  pushPadded("acme/first");
  const slow = slowDownloads(hub);
  const page = await openAs(ADMIN, "chat");
  async function sendAndStop(stop = button(page, "Stop")) {
    await send(page, "Hello", { Model: "acme/first" });
    await page.getByText(/mirroring acme\/first: \d+%/).waitFor();
    await until(() => slow.connections() === 1);
    await stop.click();
  }
  for (const stop of [button(page, "Stop"), summary(page, "Cancel")]) {
    await sendAndStop(stop);
    await until(() => slow.connections() === 0);
    expect((await call("/downloads")).data).toEqual([]);
  }

  const pulled = call("/api/pull", { model: "acme/first", stream: false });
  await until(() => slow.connections() === 1);
  await sendAndStop();
  await goTo(page, "Server");
  await page.getByText("1 request waiting").waitFor();
  await button(page, "Cancel acme/first").click();
  expect(await page.getByRole("alert").textContent()).toMatch(/goes on, for 1 request/);
  slow.finish();
  expect(await pulled).toEqual({ status: "success" });
  await rowOf(page, "Store", "acme/first").waitFor();
});

test("a model is warmed and stopped with the keyboard, and is listed with its place and its memory", async () => {
  const page = await openAs(ADMIN, "server");
  await press(button(page, "Warm acme/other"));
  expect(await codeOf(page.getByRole("dialog"), page)).toMatch(/\/warm'.*"acme\/other",\s+"seconds": 3600/s);
  await press(button(page.getByRole("dialog"), "Warm"));
  await gone(page.getByRole("dialog"));
  const row = rowOf(page, "Loaded models", "acme/other");
  await row.getByRole("cell", { name: /Held until/ }).waitFor();
  expect(await row.textContent()).toMatch(/CPU · \w+ · Built-in engine.*\d [kMG]B/);
  expect(await axeViolations(page)).toEqual([]);
  expect(await codeOf(page, page)).toMatch(/\/stop'.*"model": "acme\//s);
  await button(row, "Stop acme/other").press("Enter");
  await gone(row);
  expect((await call("/ps")).data.map(({ model }) => model)).not.toContain("acme/other");
});

test("a key is added with its limits, shown once and never stored, and revoked", async () => {
  const page = await openAs(ADMIN, "server");
  await show(page, "Keys");
  await press(button(page, "Add a key"));
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Tokens a day").fill("5000");
  await dialog.getByLabel("Models").fill("acme/*, other/one");
  await dialog.getByLabel("Name").fill(MARKUP);
  await page.keyboard.press("Enter");
  expect(await dialog.locator("[aria-invalid=true] + [role=alert]").textContent()).toMatch(/^Use up to 64 letters/);
  expect(await axeViolations(page)).toEqual([]);
  await dialog.getByLabel("Name").fill("website");
  expect(await codeOf(dialog, page)).toMatch(/\/keys'.*"name": "website".*"tokensPerDay": 5000/s);
  await dialog.getByLabel("Name").press("Enter");
  const secret = await dialog.getByLabel("Secret").inputValue();
  expect((await call("/playground/access", undefined, secret)).caller).toEqual({
    ...{ name: "website", admin: false },
    ...{ models: ["acme/*", "other/one"], tokensPerDay: 5000 },
  });
  await press(button(dialog, "Done"));
  await gone(dialog);
  const kept = await page.evaluate(() => JSON.stringify([localStorage, sessionStorage, document.body.innerHTML]));
  expect(kept + JSON.stringify(await page.context().storageState({ indexedDB: true }))).not.toContain(secret);

  await press(button(page, "Revoke website"));
  await press(button(dialog, "Revoke"));
  await gone(rowOf(page, "Keys", "website"));
  expect((await call("/usage", undefined, secret)).error.code).toBe("invalid_api_key");
});

test("usage is drawn by the day, and a key that is no administrator's is shown only its own", async () => {
  const [own, other] = [await addKey(keys, "ann", { models: ["acme/tiny"] }), await addKey(keys, "bob")];
  const complete = (key, max_tokens) =>
    call("/v1/completions", { model: "acme/tiny", prompt: [1, 2, 3], max_tokens, ignore_eos: true }, key);
  await Promise.all([complete(own, 9), complete(other, 5)]);

  const page = await openAs(own, "server", { ...PHONE, colorScheme: "dark" });
  await rowOf(page, "Store", "acme/tiny").waitFor();
  expect(await page.getByRole("row").allTextContents()).toHaveLength(2);
  expect(await page.getByRole("button", { name: /^(Warm|Stop)/ }).count()).toBe(0);
  await show(page, "Keys");
  expect(await tableOf(page, "Keys").getByRole("rowheader").allTextContents()).toEqual(["ann acme/tiny"]);
  await show(page, "Usage");
  await page.getByRole("img", { name: /^Tokens a day. The most was 12, on/ }).waitFor();
  const heights = await page.locator(".bars span").evaluateAll((parts) => parts.map(({ style }) => style.height));
  expect(heights.filter((height) => height !== "0%")).toEqual(["15%", "45%"]);
  expect(await axeViolations(page)).toEqual([]);

  await page.addInitScript(keeping(ADMIN));
  await page.reload();
  await show(page, "Usage");
  await show(page, "Key");
  await rowOf(page, "Usage", "bob").waitFor();
  expect(await rowOf(page, "Usage", "bob").getByRole("cell").allTextContents()).toEqual(["1", "3", "5"]);
});

test("a batch shows its progress, is found again after a reload, and gives its answers once it is cancelled", async () => {
  pushPadded("acme/late");
  slowDownloads(hub);
  const page = await openAs(ADMIN, "server");
  await show(page, "Batches");
  async function upload(text) {
    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press(button(page, "New batch"))]);
    await chooser.setFiles({ name: `${MARKUP}.jsonl`, mimeType: "text/plain", buffer: Buffer.from(text) });
  }
  expect(await codeOf(page, page)).toMatch(/\/v1\/files'.*purpose=batch.*\/v1\/batches'.*"input_file_id"/s);
  await upload("Not JSON");
  expect(await page.getByRole("alert").textContent()).toContain(`The first line of ${MARKUP}.jsonl is not a request`);
  const lineOf = (model) =>
    JSON.stringify({ custom_id: model, method: "POST", url: "/v1/completions", body: { model, prompt: "a" } });
  await upload(["acme/tiny", "acme/late"].map(lineOf).join("\n"));
  const row = rowOf(page, "Batches", MARKUP);
  await row.waitFor();
  await page.reload();
  await row.getByText("1 of 2").waitFor();
  expect(await row.getByRole("progressbar").evaluate(({ position }) => position)).toBe(0.5);
  expect([await axeViolations(page), await row.locator("img").count()]).toEqual([[], 0]);

  await press(row.getByRole("button", { name: /^Cancel/ }));
  await press(button(page, "Cancel the batch"));
  const [saved] = await Promise.all([
    page.waitForEvent("download"),
    row.getByRole("button", { name: /^Results/ }).click(),
  ]);
  expect(JSON.parse(readFileSync(await saved.path()))).toMatchObject({
    custom_id: "acme/tiny",
    response: { status_code: 200 },
  });
});

test("a store of 1,000 models costs a page of rows, and a listing that has not changed costs nothing", async () => {
  const entryOf = (id) => ({ id, kind: "text", commit: "c".repeat(40), sizeBytes: 1e9, createdAt: new Date(0) });
  const models = range(1000).map((index) => entryOf(`acme/model-${index}`));
  const page = await openScripted({ backend: { models: async () => models } }, "server");
  await page.getByText("1,000 models, 1 TB").waitFor();
  expect(await page.locator(".server *").count()).toBeLessThan(1000);

  await page.evaluate(() => {
    window.mutations = 0;
    const everything = { subtree: true, childList: true, attributes: true, characterData: true };
    new MutationObserver((records) => (window.mutations += records.length)).observe(document.body, everything);
  });
  await (await page.waitForResponse("**/v1/models")).finished();
  models.unshift(entryOf(MARKUP));
  await rowOf(page, "Store", MARKUP).waitFor();
  // A row came and one went, and two counts changed.
  expect(await page.evaluate(() => window.mutations)).toBeLessThan(10);

  await button(page, "Show more of 1,001").click();
  await rowOf(page, "Store", "model-98").waitFor();
  await page.getByLabel("Filter").fill("MODEL-999");
  await page.getByText("1 model, 1 GB").waitFor();
  await goTo(page, "Chat");
  await pickerOf(page).click();
  await page.getByText("Type to search 951 more.").waitFor();
  expect(await page.getByRole("listbox").getByRole("option").count()).toBe(50);
});

test("a choice of model outlasts a reload, but not a server that is started with another", async () => {
  let app = scriptedApp({ names: { served: ["acme/one"] } }).app;
  const { url, close } = await listen(getRequestListener((request) => app.fetch(request)));
  onTestFinished(close);
  const page = await open(url);
  const shows = (model) => until(async () => (await pickerOf(page).inputValue()) === model);
  await shows("acme/one");
  await pickerOf(page).fill("acme/mine");
  await Promise.all([page.waitForResponse("**/v1/models"), page.reload()]);
  await shows("acme/mine");
  app = scriptedApp({ names: { served: ["acme/two"] } }).app;
  await page.reload();
  await shows("acme/two");
});

test("on AWS the workers are priced, but for one that failed, and no view is wider than a phone", async () => {
  const worker = { engine: "vllm", state: "ready", startedAt: "2026-01-01T00:00:00Z", jobs: 3 };
  const workers = [0, 1, 2].map((number) => ({ ...worker, worker: number, ...(number === 2 && { state: "failed" }) }));
  const pool = { instanceType: "g6.xlarge", dollarsPerWorkerHour: 0.805, maxWorkers: 3, workerHoursThisMonth: 20 };
  const budget = { usedHours: 20, limitHours: 100, renewsOn: "2026-02-01" };
  const long = "x".repeat(90);
  const loaded = { model: `acme/${long}`, state: "ready", engine: "vllm", device: "cuda", precision: "fp16" };
  const management = {
    workers: async () => ({ pools: [{ name: long, ...pool, workers }], budget }),
    ps: async () => [{ ...loaded, memoryBytes: 2e10, jobs: 0, pool: "big", worker: 1 }],
    downloads: async () => [{ model: `acme/${long}`, doneBytes: 1e9, totalBytes: 2e10, waiting: 0 }],
  };
  const page = await openScripted({ management }, "server", PHONE);
  const overflows = () => page.locator(".server .results").evaluate((view) => view.scrollWidth > view.clientWidth);
  await page.getByText("big, worker 1 · CUDA · fp16 · vLLM").waitFor();
  await tableOf(page, "Downloads").waitFor();
  expect(await overflows()).toBe(false);
  await show(page, "Workers");
  await tableOf(page, "Pools").waitFor();
  expect(await page.locator(".figures dd").allTextContents()).toEqual(["$1.61", "$16.10", "20 of 100"]);
  expect([await overflows(), await axeViolations(page)]).toEqual([false, []]);
});
