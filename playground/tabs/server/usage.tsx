import { useState } from "preact/hooks";
import { Choice } from "../../components/choice.tsx";
import type { Access } from "../../hooks/use-connection.ts";
import { BarChart } from "./bar-chart.tsx";
import { compact, exact, sumOf, utcDayOf } from "./format.ts";
import { type Column, Figures, Panel, Table, usePolled } from "./panel.tsx";

interface Amounts {
  requests: number;
  inputTokens: number;
  outputTokens: number;
  gpuHours?: number;
}

type UsageRow = Amounts & Record<"day" | "key" | "model", string>;
type Total = Required<Amounts> & { name: string };

const POLL_MS = 10_000;
const DAY_MS = 86_400_000;

const PERIODS: Record<string, number> = { "7 days": 7, "30 days": 30, "90 days": 90 };

const MEASURES: Record<string, Record<string, keyof Amounts>> = {
  Tokens: { "Input tokens": "inputTokens", "Output tokens": "outputTokens" },
  Requests: { Requests: "requests" },
};

const GROUPS: Record<string, "day" | "key" | "model"> = { Model: "model", Key: "key", Day: "day" };

export function Usage({ admin, caller }: Access) {
  const [period, setPeriod] = useState("30 days");
  const [measure, setMeasure] = useState("Tokens");
  const [group, setGroup] = useState("Model");
  const days = lastDays(PERIODS[period]);
  const { data, error } = usePolled<{ data: UsageRow[] }>(`/usage?daily=true&since=${days[0]}`, POLL_MS);
  const rows = data?.data ?? [];
  const hasGpuHours = rows.some(({ gpuHours }) => gpuHours);
  const whole = totalOf("", rows);

  const byDay = new Map(totalsBy("day", rows).map((total) => [total.name, total]));
  const series = Object.entries(MEASURES[measure]);
  const bars = days.map((day) => ({
    label: utcDayOf(day),
    values: series.map(([, field]) => byDay.get(day)?.[field] ?? 0),
  }));

  const amount = (title: string, field: keyof Amounts, style: Column<Total>["style"]): Column<Total> => ({
    title,
    style,
    cell: (total) => exact(total[field]),
  });
  const columns: Column<Total>[] = [
    { title: group, cell: ({ name }) => (group === "Day" ? utcDayOf(name) : name) },
    amount("Requests", "requests", "amount"),
    amount("Input", "inputTokens", "amount"),
    amount("Output", "outputTokens", "amount"),
    ...(hasGpuHours ? [amount("GPU hours", "gpuHours", "amount detail")] : []),
  ];
  const groups = Object.keys(GROUPS).filter((name) => admin || name !== "Key");
  return (
    <>
      <Panel
        title="Usage"
        summary={`${admin ? "Of every key" : `Of the key ${caller?.name}`}, by the days of UTC`}
        error={error}
        controls={<Choice label="Period" options={Object.keys(PERIODS)} value={period} onChange={setPeriod} />}
      >
        <Figures
          figures={{
            Requests: compact(whole.requests),
            "Input tokens": compact(whole.inputTokens),
            "Output tokens": compact(whole.outputTokens),
            "GPU hours": hasGpuHours ? exact(whole.gpuHours) : undefined,
          }}
        />
        <BarChart title={`${measure} a day`} series={series.map(([name]) => name)} bars={bars}>
          <Choice label="Measure" options={Object.keys(MEASURES)} value={measure} onChange={setMeasure} />
        </BarChart>
      </Panel>
      <Panel
        title="Breakdown"
        controls={<Choice label="Group by" options={groups} value={group} onChange={setGroup} />}
      >
        <Table
          label="Usage"
          rows={data && totalsBy(GROUPS[group], rows)}
          keyOf={({ name }) => name}
          columns={columns}
          empty="Nothing was used in this period."
        />
      </Panel>
    </>
  );
}

function lastDays(count: number): string[] {
  const dayAt = (index: number) => new Date(Date.now() - (count - 1 - index) * DAY_MS).toISOString().slice(0, 10);
  return Array.from({ length: count }, (_, index) => dayAt(index));
}

/** The latest day first, or else the most tokens. */
function totalsBy(field: "day" | "key" | "model", rows: UsageRow[]): Total[] {
  const groups = new Map<string, UsageRow[]>(rows.map((row) => [row[field], []]));
  for (const row of rows) groups.get(row[field])?.push(row);
  const totals = [...groups].map(([name, group]) => totalOf(name, group));
  const tokensOf = ({ inputTokens, outputTokens }: Total) => inputTokens + outputTokens;
  return totals.sort((a, b) => (field === "day" ? b.name.localeCompare(a.name) : tokensOf(b) - tokensOf(a)));
}

function totalOf(name: string, rows: UsageRow[]): Total {
  const sum = (field: keyof Amounts) => sumOf(rows, (row) => row[field]);
  return {
    name,
    requests: sum("requests"),
    inputTokens: sum("inputTokens"),
    outputTokens: sum("outputTokens"),
    gpuHours: sum("gpuHours"),
  };
}
