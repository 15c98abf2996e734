import { useRef, useState } from "preact/hooks";
import { countOf, engineName, sizeOf } from "../../api/models.ts";
import { Choice } from "../../components/choice.tsx";
import { Dialog } from "../../components/dialog.tsx";
import { ErrorMessage } from "../../components/status.tsx";
import { type Access, useConnection } from "../../hooks/use-connection.ts";
import { useAction } from "../../hooks/use-resource.ts";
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

export function LoadedModels({ hasWorkers }: Access) {
  const { client } = useConnection();
  const { data, error, reload } = usePolled<{ data: LoadedModel[] }>("/ps", POLL_MS);
  const [warming, setWarming] = useState<string>();
  const [stopError, setStopError] = useState<Error>();
  const rows = data?.data;

  /** It waits for the model's answers, and must not hold up the stopping of another. */
  function stop(model: string) {
    setStopError(undefined);
    client.post({ path: "/stop", body: { model } }).then(reload, setStopError);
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
  return (
    <Panel
      title="Loaded"
      summary={rows && reserved && `${countOf(rows.length, "model")}, with ${reserved} of memory reserved`}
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
  const form = useRef<HTMLFormElement>(null);
  const { run, isBusy, error } = useAction();
  function warm(event: Event) {
    event.preventDefault();
    void run(async () => {
      await client.post({ path: "/warm", body: { model, seconds: HOLD_SECONDS[hold] } });
      form.current?.closest("dialog")?.close();
    });
  }
  return (
    <Dialog title={`Warm ${model}`} onClose={onClose}>
      <p class="hint">
        It is loaded, and held in memory even while nobody asks.
        {access?.hasWorkers && " If it runs on a worker, that stays up and is billed for the whole time."}
      </p>
      <form ref={form} class="dialog-form" onSubmit={warm}>
        <Choice label="Hold it for" options={holds} value={hold} onChange={setHold} />
        <ErrorMessage message={error?.message} />
        <div class="dialog-buttons">
          <button type="submit" class="button primary" aria-disabled={isBusy}>
            {isBusy ? "Loading…" : "Warm"}
          </button>
        </div>
      </form>
    </Dialog>
  );
}
