import { type Deployment, type PoolSettings, workerPoolsOf } from "../config/deployment.ts";
import { DOLLARS_PER_HOUR } from "../config/instance-type.ts";
import { budgetedGpusOf } from "../config/pool-engines.ts";
import type { WorkerReport } from "../core/usage.ts";
import { dayOf } from "../keys/usage.ts";
import { balanceOf, usageIn } from "./pool/budget.ts";
import { Pool, type PoolServices } from "./pool/pool.ts";
import { stateOf } from "./pool/slot.ts";

type PoolReport = WorkerReport["pools"][number];

/** Reads only the table. That does not say which instance a worker got, so its pool's first type gives the price. */
export async function workerReport(services: PoolServices & { settings: Deployment }): Promise<WorkerReport> {
  const { settings, table, budget, timing } = services;
  const [usage, { usedHours, limitHours, renewsOn }] = await Promise.all([
    usageIn(table, dayOf(Date.now()).slice(0, 7)),
    balanceOf(table, budget),
  ]);

  async function reportOn([name, pool]: [string, PoolSettings]): Promise<PoolReport> {
    const [instanceType] = pool.instanceTypes;
    const gpuHours = usage.filter((row) => row.pool === name).reduce((sum, row) => sum + row.gpuHours, 0);
    // The fields are picked, which leaves out a heartbeat's secret token.
    const workers = (await new Pool(name, pool, services).slots()).map((slot): PoolReport["workers"][number] => ({
      worker: Number(slot.sk),
      engine: slot.engine,
      state: slot.retired?.failure ? "failed" : stateOf(slot, timing),
      startedAt: new Date(slot.claimedAt).toISOString(),
      jobs: slot.heartbeat?.jobs ?? 0,
      error: slot.retired?.failure?.message,
    }));
    return {
      name,
      instanceType,
      dollarsPerWorkerHour: DOLLARS_PER_HOUR[instanceType],
      maxWorkers: pool.maxWorkers,
      workerHoursThisMonth: gpuHours / budgetedGpusOf(pool),
      workers,
    };
  }
  const pools = await Promise.all(workerPoolsOf(settings).map(reportOn));
  return { pools, budget: { usedHours, limitHours, renewsOn } };
}
