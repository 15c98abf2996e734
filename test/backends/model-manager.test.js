import { once } from "node:events";
import { setImmediate } from "node:timers/promises";
import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { ModelManager } from "../../layers/backends/host/model-manager.ts";

/** By default two of its models do not fit together. */
function newManager(idleSeconds = 0, budgetBytes = 100) {
  const events = [];
  function start({ revision }, { reserve }) {
    const process = { alive: true, reserve };
    process.exited = new Promise((resolve) => {
      process.stop = async () => {
        process.alive = false;
        events.push(`stopped ${revision}`);
        resolve();
      };
    });
    process.ready = setImmediate().then(() => reserve("cpu", 60));
    return process;
  }
  const machine = { memoryOf: () => ({ memory: "machine", budgetBytes }) };
  const manager = new ModelManager({ machine, start, idleSeconds, log: pino({ enabled: false }) });
  const use = (id, revision, work = async () => events.push(`ran ${revision}`), more = {}) =>
    manager.use({ id, revision, plan: { placement: { engine: "builtin" } }, ...more }, () => {}, work);
  const job = new AbortController();
  return { manager, events, use, job, busy: use("tuned", "v1", () => once(job.signal, "abort")) };
}

test("a revision that does not fit beside a busy one of the same model waits for it, and another model is refused", async () => {
  const { events, use, job, busy } = newManager();
  await expect(use("other", "v3")).rejects.toMatchObject({ code: "out_of_memory" });
  const next = use("tuned", "v2");
  await setImmediate();
  expect(events).toEqual([]);
  job.abort();
  await Promise.all([busy, next]);
  expect(events).toEqual(["stopped v1", "ran v2"]);
});

test("a request for a revision that is giving way to another waits for its turn", async () => {
  const { events, use, job, busy } = newManager();
  const other = use("tuned", "v2");
  await setImmediate();
  const again = Promise.all([use("tuned", "v1"), use("tuned", "v1")]);
  await setImmediate();
  job.abort();
  await Promise.all([busy, other, again]);
  expect(events).toEqual(["stopped v1", "ran v2", "stopped v2", "ran v1", "ran v1"]);
});

test("a held model outlasts its idle time and gives no room to another, until its hold ends", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] });
  onTestFinished(() => vi.useRealTimers());
  const { manager, use, job, busy } = newManager(10);
  await use("tuned", "v1", undefined, { holdSeconds: 60 });
  job.abort();
  await busy;
  await use("tuned", "v1", undefined, { keepAliveSeconds: 0 });
  await vi.advanceTimersByTimeAsync(59_000);
  await expect(use("other", "v3")).rejects.toThrow(/pilotlight stop/);
  const tuned = () => manager.loaded().filter(({ model }) => model === "tuned");
  expect(tuned()).toMatchObject([{ held: true, heldUntil: new Date(Date.now() + 1000).toISOString() }]);
  await vi.advanceTimersByTimeAsync(1000);
  expect(tuned()).toEqual([]);
});

test("a hold moves with its name to a new revision", async () => {
  const { manager, use, job, busy } = newManager(0, 200);
  await use("tuned", "v1", undefined, { holdSeconds: Infinity });
  job.abort();
  await busy;
  await use("tuned", "v2", undefined, { holdSeconds: Infinity });
  expect(manager.loaded().map(({ held }) => held)).toEqual([false, true]);
});

test("a held revision gives way to another of the same model", async () => {
  const { events, use, job, busy } = newManager();
  await use("tuned", "v1", undefined, { holdSeconds: Infinity });
  job.abort();
  await busy;
  await use("tuned", "v2");
  expect(events).toEqual(["ran v1", "stopped v1", "ran v2"]);
});

test("stopping waits for the running answers, and knows a model by any name that it was asked for as", async () => {
  const { manager, events, use, job, busy } = newManager();
  await use("tuned", "v1", undefined, { holdSeconds: Infinity, askedAs: "acme/Old-Name:Q4_K_M@v1" });
  expect(await manager.stop("acme/old")).toEqual([]);
  const stopping = manager.stop("hf.co/acme/old-name");
  await setImmediate();
  expect(manager.loaded()).toMatchObject([{ state: "stopping", jobs: 1, held: false }]);
  job.abort();
  await busy;
  expect([await stopping, events, manager.loaded()]).toEqual([["tuned"], ["ran v1", "stopped v1"], []]);
});

test("a serving model grows by evicting an idle one, and keeps what it had if a busy one is in the way", async () => {
  const { manager, events, use, job, busy } = newManager(0, 130);
  const reserved = () => manager.loaded().map(({ memoryBytes }) => memoryBytes);
  await use("other", "v2", async (process) => {
    process.usage = {};
    await expect(process.reserve("cpu", 80)).rejects.toMatchObject({ code: "out_of_memory" });
    expect(reserved()).toEqual([60, 60]);
    job.abort();
    await busy;
    await process.reserve("cpu", 80);
  });
  expect([events, reserved()]).toEqual([["stopped v1"], [80]]);
});

test("memory is lent only if it is free, and is recalled for a model that needs it", async () => {
  const { manager, events, use } = newManager(0, 130);
  await setImmediate();
  const recall = async () => events.push("recalled");
  expect(manager.lend({ reservedBytes: 71, recall })).toBeUndefined();
  manager.lend({ reservedBytes: 70, recall })();
  expect(manager.lend({ reservedBytes: 70, recall })).toBeDefined();
  await use("other", "v2");
  expect(events).toEqual(["recalled", "ran v2"]);
});
