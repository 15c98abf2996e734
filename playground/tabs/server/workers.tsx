import { countOf, engineName } from "../../api/models.ts";
import { dollars, exact, sumOf, timeOf, utcDayOf } from "./format.ts";
import { type Column, Figures, Panel, State, Table, type Tone, usePolled } from "./panel.tsx";

interface Worker {
  worker: number;
  engine?: string;
  state: keyof typeof TONES;
  startedAt: string;
  jobs: number;
  error?: string;
}

interface Pool {
  name: string;
  instanceType: string;
  dollarsPerWorkerHour?: number;
  maxWorkers: number;
  workerHoursThisMonth: number;
  workers: Worker[];
}

interface Report {
  pools: Pool[];
  budget: { usedHours: number; limitHours: number; renewsOn: string };
}

const TONES = {
  starting: "busy",
  ready: "good",
  yielding: "busy",
  stopping: "idle",
  silent: "bad",
  failed: "bad",
} satisfies Record<string, Tone>;

const POLL_MS = 5000;

const billedOf = ({ workers }: Pool) => workers.filter(({ state }) => state !== "failed").length;
const hoursOf = ({ workerHoursThisMonth }: Pool) => workerHoursThisMonth;

/** A sum that left out a pool without a price would look lower than it is. */
function costOf(pools: Pool[], workerHoursOf: (pool: Pool) => number): string {
  const used = pools.filter((pool) => workerHoursOf(pool) > 0);
  const cost = sumOf(used, (pool) => workerHoursOf(pool) * (pool.dollarsPerWorkerHour ?? Number.NaN));
  return Number.isNaN(cost) ? "Unknown" : dollars(cost);
}

const WORKER_COLUMNS: Column<Worker & { pool: Pool }>[] = [
  {
    title: "Worker",
    cell: ({ pool, worker, engine, error }) => (
      <>
        {pool.name}, worker {worker}
        {engine && <small>{engineName(engine)}</small>}
        {error && <small class="failure">{error}</small>}
      </>
    ),
  },
  { title: "State", cell: ({ state }) => <State tone={TONES[state]} text={state} /> },
  { title: "Started", style: "detail", cell: ({ startedAt }) => timeOf(startedAt) },
  { title: "Jobs", style: "amount", cell: ({ jobs }) => jobs },
];

const POOL_COLUMNS: Column<Pool>[] = [
  {
    title: "Pool",
    cell: ({ name, instanceType }) => (
      <>
        {name}
        <small>{instanceType}</small>
      </>
    ),
  },
  { title: "Workers", style: "amount", cell: (pool) => `${billedOf(pool)} of ${pool.maxWorkers}` },
  { title: "Each, an hour", style: "amount detail", cell: (pool) => costOf([pool], () => 1) },
  { title: "Hours this month", style: "amount detail", cell: (pool) => exact(hoursOf(pool)) },
  { title: "This month", style: "amount", cell: (pool) => costOf([pool], hoursOf) },
];

export function Workers() {
  const { data, error } = usePolled<Report>("/workers", POLL_MS);
  if (!data) return <Panel title="Workers" error={error} />;
  const { pools, budget } = data;
  return (
    <>
      <Panel
        title="Workers"
        summary={`${countOf(sumOf(pools, billedOf), "worker")} up. The budget renews on ${utcDayOf(budget.renewsOn)}.`}
        error={error}
      >
        <Figures
          figures={{
            "An hour, now": costOf(pools, billedOf),
            "This month": costOf(pools, hoursOf),
            "GPU hours of the budget": `${exact(budget.usedHours)} of ${exact(budget.limitHours)}`,
          }}
        />
        <Table
          label="Workers"
          rows={pools.flatMap((pool) => pool.workers.map((worker) => ({ ...worker, pool })))}
          keyOf={({ pool, worker }) => `${pool.name} ${worker}`}
          columns={WORKER_COLUMNS}
          empty="No worker is up. One is woken when a request needs it."
        />
      </Panel>
      <Panel title="Pools">
        <Table
          label="Pools"
          rows={pools}
          keyOf={({ name }) => name}
          columns={POOL_COLUMNS}
          empty="No pool has workers."
        />
        <p class="hint">
          Costs are estimates, at the on-demand price in us-east-1 of each pool's first instance type. They leave out
          Lambda, storage and traffic. "pilotlight status" prices the instances that are running.
        </p>
      </Panel>
    </>
  );
}
