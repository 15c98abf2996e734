// What the operator's routes read from a deployment's table, and how a mirror is cancelled.

import { SFNClient } from "@aws-sdk/client-sfn";
import { expect, onTestFinished, test, vi } from "vitest";
import { cancelledError } from "../../layers/background/cancellations.ts";
import { parseHubName } from "../../layers/core/model-name.ts";
import { workerReportSchema } from "../../layers/core/usage.ts";
import { Mirrors, progressWriter } from "../../layers/fleet/mirrors.ts";
import { workerReport } from "../../layers/fleet/worker-report.ts";
import { dayOf } from "../../layers/keys/usage.ts";
import { fleets } from "../support/aws/fleet.js";
import { until } from "../support/servers/server.js";

const MODEL = "acme/large";
const newFleet = fleets();

/** An execution plans ten bytes, and then does what the test says. */
async function mirroring() {
  const { table, timing } = await newFleet();
  const executions = new Map();
  const send = vi.spyOn(SFNClient.prototype, "send").mockImplementation(async ({ input: { name, input } }) => {
    if (executions.has(name)) return;
    executions.set(name, progressWriter(table, JSON.parse(input).ticket, MODEL));
    await executions.get(name).planned(10);
  });
  onTestFinished(() => send.mockRestore());
  const mirrors = new Mirrors("machine", table, timing);
  return {
    mirrors,
    latest: () => [...executions.values()].at(-1),
    waiting: (count) => until(async () => (await mirrors.list())[0]?.waiting === count),
    wait() {
      const waiter = new AbortController();
      const options = { since: Date.now(), signal: waiter.signal, async onProgress() {} };
      const ended = mirrors.waitForModel(parseHubName(MODEL), options).then(
        () => "mirrored",
        () => "left",
      );
      const leave = (reason) => waiter.abort(reason) ?? ended;
      return { ended, hangUp: () => leave(), cancel: () => leave(cancelledError()) };
    },
  };
}

test("a mirror stops when its last waiter cancels, and the next request starts another", async () => {
  const { mirrors, wait, waiting, latest } = await mirroring();
  const waiters = [wait(), wait()];
  await waiting(2);
  await waiters[0].cancel();
  await latest().copied(4);
  expect(await mirrors.list()).toEqual([{ model: MODEL, doneBytes: 4, totalBytes: 10, waiting: 1 }]);
  await waiters[1].cancel();
  await expect(latest().copied(1)).rejects.toMatchObject({ code: "cancelled" });
  expect(await mirrors.list()).toEqual([]);

  const { ended } = wait();
  await waiting(1);
  await latest().ended();
  expect([await ended, await mirrors.list()]).toEqual(["mirrored", []]);
});

test("a mirror goes on for a waiter who gave up, until the operator cancels it while nobody waits", async () => {
  const { mirrors, wait, waiting, latest } = await mirroring();
  const waiters = [wait(), wait()];
  await waiting(2);
  await waiters[0].hangUp();
  await mirrors.cancel(MODEL);
  await waiters[1].cancel();
  await latest().copied(1);
  await mirrors.cancel(MODEL);
  await expect(latest().copied(1)).rejects.toMatchObject({ code: "cancelled" });
});

test("a failed mirror is listed with its reason, until it is dismissed", async () => {
  const { mirrors, wait, waiting, latest } = await mirroring();
  const { ended } = wait();
  await waiting(1);
  await latest().ended({ code: "bad_download", message: "Cut short." });
  await ended;
  expect(await mirrors.list()).toMatchObject([{ waiting: 0, error: "Cut short." }]);
  await mirrors.cancel(MODEL);
  expect(await mirrors.list()).toEqual([]);
});

test("the report of workers has their pool's price and hours, and nothing by which to reach one", async () => {
  const { ask, options, table, pool } = await newFleet({ pool: { instanceTypes: ["g7e.12xlarge"] } });
  await ask();
  const usage = { day: dayOf(Date.now()), pool: "default", gpuHours: 6, warm: false };
  await table.claim({ pk: "usage", sk: `${usage.day} default a`, id: "a", ...usage });
  const report = await workerReport(options);
  expect(workerReportSchema().parse(report)).toMatchObject({
    // The instance has two GPUs.
    pools: [{ dollarsPerWorkerHour: 8.286, workerHoursThisMonth: 3, workers: [{ worker: 0, state: "ready" }] }],
    budget: { usedHours: 6, limitHours: 100 },
  });
  const [{ heartbeat }] = await pool.slots();
  for (const secret of [heartbeat.token, heartbeat.address]) expect(JSON.stringify(report)).not.toContain(secret);
});
