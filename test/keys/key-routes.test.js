import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolders } from "../support/scratch.js";
import { scriptedApp } from "../support/servers/scripted-app.js";
import { addKey, bearing, teamIn } from "../support/servers/team.js";

const ADMIN = "the-administrator";
const newFolder = scratchFolders();

function server(options = { apiKeys: [ADMIN] }) {
  const folder = newFolder();
  const team = teamIn(folder);
  const scripted = scriptedApp({ ...team, ...options });
  return {
    ...{ ...scripted, ...team, folder },
    add: (body, key = ADMIN) => scripted.post("/keys", body, bearing(key)),
    revoke: (name, key = ADMIN) => scripted.app.request(`/keys/${name}`, { method: "DELETE", ...bearing(key) }),
  };
}

test("an added key works within its limits until it is revoked, and its secret is in one reply alone", async () => {
  const { app, add, revoke, chat, logged, folder } = server();
  const limits = { models: ["tiny"], tokensPerDay: 100, concurrency: 2 };
  const response = await add({ name: "web+ci@example", ...limits, expiresAt: "2999-01-31" });
  const { key, ...listed } = await response.json();
  expect(response.headers.get("cache-control")).toBe("no-store");
  expect(listed).toMatchObject({ ...limits, admin: false, expiresAt: "2999-01-31T00:00:00.000Z" });
  expect((await chat({}, bearing(key))).status).toBe(200);
  expect((await chat({ model: "other" }, bearing(key))).status).toBe(403);

  expect((await (await app.request("/keys", bearing(ADMIN))).json()).data).toEqual([listed]);
  const files = readdirSync(join(folder, "keys")).filter((name) => name.endsWith(".json"));
  const kept = files.map((name) => readFileSync(join(folder, "keys", name), "utf8"));
  expect(`${kept} ${logged}`).toContain("web+ci@example");
  expect(`${kept} ${logged}`).not.toContain(key.slice(-16));

  expect((await add({ name: "WEB+ci@example" })).status).toBe(400);
  expect((await revoke(encodeURIComponent(listed.name))).status).toBe(200);
  expect([(await chat({}, bearing(key))).status, (await revoke(listed.name)).status]).toEqual([401, 404]);
});

test.each([
  { name: "../up" },
  { name: "<b>" },
  { admin: true },
  { isAdmin: true },
  { tokens_per_day: 5 },
  { models: [] },
  { models: ["acme/tiny@v1"] },
  { concurrency: 0 },
  { expiresAt: "2001-01-01" },
  { expiresAt: "soon" },
])("no key is added with %j", async (fields) => {
  const { add, keys } = server();
  expect((await add({ name: "web", ...fields })).status).toBe(400);
  expect(await keys.list()).toEqual([]);
});

test.each([
  [{}, 200],
  [{ models: ["acme/*"] }, 403],
  [{ tokensPerDay: 5 }, 403],
  [{ concurrency: 5 }, 403],
  [{ validUntil: "2999-01-01T00:00:00.000Z" }, 403],
])("an administrator with the limits %j gets %i for adding and for revoking", async (limits, status) => {
  const { add, revoke, keys } = server();
  const key = await addKey(keys, "deputy", { isAdmin: true, ...limits });
  await addKey(keys, "old");
  expect([(await add({ name: "new" }, key)).status, (await revoke("old", key)).status]).toEqual([status, status]);
  expect((await keys.list()).map(({ name }) => name)).toEqual(["deputy", status === 200 ? "new" : "old"]);
});

test("no route revokes an administrator's key, or reaches a file by a key's name", async () => {
  const { revoke, keys } = server();
  await addKey(keys, "owner", { isAdmin: true });
  expect([(await revoke("OWNER")).status, (await revoke("..%2Fkeys%2Fowner")).status]).toEqual([403, 400]);
  expect(await keys.list()).toHaveLength(1);
});

test("a visitor cannot lock the owner out of a server that has no keys", async () => {
  const { add, chat } = server({});
  expect([(await add({ name: "mine" })).status, (await chat()).status]).toEqual([403, 200]);
});

test.each(["GET /keys", "GET /downloads", "POST /downloads", "POST /downloads/cancel", "GET /playground/access"])(
  "on a server that has no keys, another origin's page gets no %s",
  async (route) => {
    const [method, path] = route.split(" ");
    const headers = { origin: "https://pages.example", "sec-fetch-site": "cross-site" };
    const response = await server({}).app.request(path, { method, headers });
    expect((await response.json()).error.code).toBe("origin_not_allowed");
  },
);

test("an administrator with allowed models sees, starts and cancels only their downloads", async () => {
  const downloads = async () => ["acme/a", "other/b"].map((model) => ({ model, waiting: 0 }));
  const management = { downloads, pull: async () => {}, cancelDownload: async () => {} };
  const { app, post, keys } = server({ management });
  const auth = bearing(await addKey(keys, "deputy", { isAdmin: true, models: ["acme/*"] }));
  expect((await (await app.request("/downloads", auth)).json()).data).toEqual([{ model: "acme/a", waiting: 0 }]);
  for (const path of ["/downloads", "/downloads/cancel"]) {
    const statusOf = async (model) => (await post(path, { model }, auth)).status;
    expect([await statusOf("acme/a"), await statusOf("other/b")]).toEqual([200, 403]);
  }
});
