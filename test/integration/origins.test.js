// A page of another origin, in a real browser, tries each way that it has of reaching a server with no key.

import { afterAll, beforeAll, expect, test } from "vitest";
import { scratchFolders } from "../support/scratch.js";
import { browserPages } from "../support/servers/browser.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { listen } from "../support/servers/listen.js";
import { startServer, until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const open = browserPages(["--host-resolver-rules=MAP *.example 127.0.0.1"]);

let hub;
let stranger;
let friend;
let server;
beforeAll(async () => {
  function blank({ url }, response) {
    if (url === "/") response.writeHead(200, { "content-type": "text/html" }).end("<body></body>");
    else response.writeHead(302, { location: server.url + url }).end();
  }
  [hub, stranger, friend] = await Promise.all([startFakeHub(), listen(blank), listen(blank)]);
  server = await startServer({ home: newFolder(), env: { HF_ENDPOINT: hub.url, PILOTLIGHT_CORS_ORIGINS: friend.url } });
});
afterAll(async () => {
  await server.stop();
  for (const site of [hub, stranger, friend]) site.close();
});

/** Each of these, if it were served, would have the server ask the Hub for the model. */
function tryEveryWay(url) {
  const add = (tag, properties) => document.body.appendChild(Object.assign(document.createElement(tag), properties));
  const body = JSON.stringify({ model: "acme/tiny", prompt: "a" });
  const query = `${url}/generate?model_name=acme/tiny&input_text=a`;
  const file = `${url}/hub/acme/tiny/resolve/main/config.json`;
  fetch(`${url}/v1/completions`, { method: "POST", mode: "no-cors", body }).catch(() => {});
  fetch(`${url}/v1/completions`, { method: "POST", headers: { authorization: "a" }, body }).catch(() => {});
  navigator.sendBeacon(query);
  add("iframe", { name: "target" });
  add("form", { method: "post", action: query, target: "target" }).submit();
  add("img", { src: `${file}?image`, referrerPolicy: "no-referrer" });
  add("iframe", { src: `${file}?frame` });
  add("link", { rel: "prefetch", href: `${file}?prefetch` });
  window.open(`${file}?window`);
}
const WAYS = 8;

test.each([
  ["another site", "localhost"],
  ["another port", "127.0.0.1"],
])("a page of %s is refused, whichever way it asks", async (_, name) => {
  const before = server.logs("request").length;
  const page = await open(stranger.url.replace("127.0.0.1", name));
  await page.evaluate(tryEveryWay, server.url);
  const answered = () => server.logs("request").slice(before);
  await until(() => answered().length >= WAYS);
  expect(new Set(answered().map(({ status }) => status))).toEqual(new Set([403]));
  expect(hub.requests).toEqual([]);
});

test("a page whose domain has been pointed at the server is refused", async () => {
  const page = await open(server.url.replace("127.0.0.1", "rebound.example"));
  const statuses = await page.evaluate(() => {
    const asked = [fetch("/hub/api/models/acme/tiny"), fetch("/generate?model_name=acme/tiny", { method: "POST" })];
    return Promise.all(asked.map(async (response) => (await response).status));
  });
  expect([statuses, hub.requests]).toEqual([[403, 403], []]);
});

test("a site that the user opens cannot redirect to a model, though the user can open the list of them", async () => {
  const page = await open(`${stranger.url}/hub/api/models/acme/tiny`);
  expect([await page.textContent("body"), hub.requests]).toEqual([expect.stringContaining("origin_not_allowed"), []]);
  expect((await page.goto(`${server.url}/v1/models`)).status()).toBe(200);
});

test("another site's link opens the playground, which works", async () => {
  const page = await open(stranger.url.replace("127.0.0.1", "localhost"));
  await page.evaluate((url) => location.assign(url), `${server.url}/#server`);
  await page.getByText("The store is empty").waitFor();
});

test("a page of an allowed origin gets as far as the Hub, and reads the answer", async () => {
  const page = await open(friend.url);
  const { error } = await page.evaluate(async (url) => {
    const headers = { authorization: "Bearer none", "content-type": "application/json" };
    const body = JSON.stringify({ model: "acme/absent", prompt: "a" });
    return (await fetch(`${url}/v1/completions`, { method: "POST", headers, body })).json();
  }, server.url);
  expect([error.code, hub.requests.length > 0]).toEqual(["model_not_found", true]);
});
