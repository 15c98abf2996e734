import { useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { countOf, engineName, sizeOf } from "../../api/models.ts";
import { Choice } from "../../components/choice.tsx";
import { Dialog } from "../../components/dialog.tsx";
import { ErrorMessage } from "../../components/status.tsx";
import { type Access, useConnection } from "../../hooks/use-connection.ts";
import { useAction } from "../../hooks/use-resource.ts";
import { CallForm } from "./call-form.tsx";
import { sumOf, timeOf } from "./format.ts";
import { type Column, Panel, RowButton, State, Table, usePolled } from "./panel.tsx";

interface LoadedModel {
  model: string;
  state: "loading" | "ready" | "stopping";
  engine: string;
  device: string;
  precision: string;
  memoryBytes: number;
  residentBytes?: number;
  jobs: number;
  held: boolean;
  heldUntil?: string;
  pool?: string;
  worker?: number;
}

const POLL_MS = 2000;

const warmCall = (model: string, seconds?: number): ApiCall => ({ path: "/warm", body: { model, seconds } });
const stopCall = (model: string): ApiCall => ({ path: "/stop", body: { model } });

export function LoadedModels({ hasWorkers }: Access) {
  const { client } = useConnection();
  const { data, error, reload } = usePolled<{ data: LoadedModel[] }>("/ps", POLL_MS);
  const [warming, setWarming] = useState<string>();
  const [stopError, setStopError] = useState<Error>();
  const rows = data?.data;

  /** It waits for the model's answers, and must not hold up the stopping of another. */
  function stop(model: string) {
    setStopError(undefined);
    client.post(stopCall(model)).then(reload, setStopError);
  }
  const columns: Column<LoadedModel>[] = [
    {
      title: "Model",
      cell: (row) => (
        <>
          {row.model}
          <small>{placeOf(row)}</small>
          <div class="phone-state">{stateOf(row)}</div>
        </>
      ),
    },
    { title: "State", style: "detail", cell: stateOf },
    { title: "Reserved", style: "amount", cell: ({ memoryBytes }) => sizeOf(memoryBytes) },
    { title: "Resident", style: "amount detail", cell: ({ residentBytes }) => residentBytes && sizeOf(residentBytes) },
    {
      title: "Actions",
      style: "action",
      cell: ({ model, state }) => (
        <>
          <RowButton text="Hold" subject={model} onClick={() => setWarming(model)} />
          <RowButton text="Stop" subject={model} isBusy={state === "stopping"} onClick={() => stop(model)} />
        </>
      ),
    },
  ];
  const reserved = rows?.length ? sizeOf(sumOf(rows, ({ memoryBytes }) => memoryBytes)) : undefined;
  const example = rows?.[0]?.model ?? "org/name";
  return (
    <Panel
      title="Loaded"
      summary={rows && reserved && `${countOf(rows.length, "model")}, with ${reserved} of memory reserved`}
      code={{ calls: [warmCall(example, HOLD_SECONDS["1 hour"]), stopCall(example)] }}
      error={stopError ?? error}
    >
      <Table
        label="Loaded models"
        rows={rows}
        keyOf={(row) => `${row.model} ${placeOf(row)}`}
        columns={columns}
        empty={
          hasWorkers
            ? "No worker has a model loaded. What runs in a Lambda function is not listed."
            : "No model is in memory. A request loads its model, and so does Warm."
        }
      />
      {warming && <WarmDialog model={warming} onClose={() => setWarming(undefined)} />}
    </Panel>
  );
}

function placeOf({ pool, worker, device, precision, engine }: LoadedModel): string {
  const machine = pool === undefined ? [] : [`${pool}, worker ${worker}`];
  return [...machine, device.toUpperCase(), precision, engineName(engine)].join(" · ");
}

function stateOf({ state, jobs, held, heldUntil }: LoadedModel) {
  const isIdle = state === "ready" && jobs === 0;
  const text = state === "ready" && jobs > 0 ? countOf(jobs, "job") : state;
  return (
    <>
      <State tone={isIdle ? "good" : "busy"} text={text} />
      {held && <small>Held until {heldUntil ? timeOf(heldUntil) : "it is stopped"}</small>}
    </>
  );
}

const HOLD_SECONDS: Record<string, number | undefined> = {
  "1 hour": 3600,
  "8 hours": 8 * 3600,
  "Until stopped": undefined,
};

export function WarmDialog({ model, onClose }: { model: string; onClose(): void }) {
  const { client, access } = useConnection();
  // A worker is billed, so no hold on AWS is without an end.
  const holds = Object.keys(HOLD_SECONDS).filter((name) => HOLD_SECONDS[name] || !access?.hasWorkers);
  const [hold, setHold] = useState(holds[0]);
  const { run, isBusy, error } = useAction();
  const warm = (call: ApiCall, form: HTMLFormElement) =>
    run(() => client.post(call).then(() => form.closest("dialog")?.close()));
  return (
    <Dialog title={`Warm ${model}`} onClose={onClose}>
      <p class="hint">
        It is loaded, and held in memory even while nobody asks.
        {access?.hasWorkers && " If it runs on a worker, that stays up and is billed for the whole time."}
      </p>
      <CallForm
        action={isBusy ? "Loading…" : "Warm"}
        isBusy={isBusy}
        callOf={() => warmCall(model, HOLD_SECONDS[hold])}
        onSend={warm}
      >
        <Choice label="Hold it for" options={holds} value={hold} onChange={setHold} />
        <ErrorMessage message={error?.message} />
      </CallForm>
    </Dialog>
  );
}
