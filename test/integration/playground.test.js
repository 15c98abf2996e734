// The page in a real browser, served by `pilotlight serve`, with a real model.

import { afterAll, beforeAll, expect, test } from "vitest";
import { fetchModel, REAL_MODELS, TEST_STORE } from "../support/models/real-models.js";
import { scratchFolders } from "../support/scratch.js";
import { browserPages, send, waitForVisible } from "../support/servers/browser.js";
import { startServer, until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const open = browserPages();

const [{ id, record }] = REAL_MODELS;
const [{ messages, reply }] = record.chats;
const model = `${id}@${record.revision}`;
/** PyTorch's sentence, without the end token after it, which q8 can flip. */
const SENTENCE_TOKENS = 7;

let server;
beforeAll(async () => {
  await fetchModel(id);
  const args = ["--model", model];
  server = await startServer({ home: newFolder(), args, env: { PILOTLIGHT_STORE: TEST_STORE } });
});
afterAll(() => server.stop());

async function openTab(tab) {
  const page = await open(`${server.url}/#${tab}`);
  await page.waitForLoadState("networkidle");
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

test("the store lists the model with its commit and its size", async () => {
  const page = await openTab("server");
  await page.getByLabel("Filter").fill(id.toUpperCase());
  const row = page.getByRole("row", { name: record.revision.slice(0, 7) });
  expect(await row.textContent()).toMatch(/SmolLM2.*27\d MB/);
});
