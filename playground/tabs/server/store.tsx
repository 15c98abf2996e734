import { useEffect, useState } from "preact/hooks";
import {
  cancelDownload,
  cancelDownloadCall,
  containing,
  countOf,
  type Download,
  downloadCall,
  type ModelEntry,
  progressOf,
  shortName,
  sizeOf,
} from "../../api/models.ts";
import { CopyButton } from "../../components/icon-button.tsx";
import { type Access, useConnection } from "../../hooks/use-connection.ts";
import { useAction, usePolling } from "../../hooks/use-resource.ts";
import { dayOf, sumOf } from "./format.ts";
import { WarmDialog } from "./loaded-models.tsx";
import { type Column, Panel, RowButton, Table } from "./panel.tsx";

/** Other clients, and the commands, change the store too. */
const POLL_MS = 3000;

export function Store({ managesModels }: Access) {
  const { models, catalog, refresh } = useConnection();
  useEffect(() => void refresh(), []);
  usePolling(catalog, POLL_MS);
  const [filter, setFilter] = useState("");
  const [warming, setWarming] = useState<string>();
  const matches = containing(filter);
  const rows = models?.filter(({ id, kind = "" }) => matches(id) || matches(kind));

  const columns: Column<ModelEntry>[] = [
    { title: "Model", cell: ({ id }) => shortName(id) },
    { title: "Kind", style: "detail", cell: ({ kind }) => kind },
    {
      title: "Commit",
      style: "detail",
      cell: ({ commit }) => commit && <code title={commit}>{commit.slice(0, 7)}</code>,
    },
    { title: "Stored", style: "detail", cell: ({ commit, created }) => commit && dayOf(1000 * created) },
    { title: "Size", style: "amount", cell: ({ size_bytes }) => size_bytes !== undefined && sizeOf(size_bytes) },
    {
      title: "Actions",
      style: "action",
      cell: ({ id }) => (
        <>
          <CopyButton text={id} label={`Copy the name ${id}`} />
          {managesModels && <RowButton text="Warm" subject={id} onClick={() => setWarming(id)} />}
        </>
      ),
    },
  ];
  const totalBytes = sumOf(rows ?? [], ({ size_bytes }) => size_bytes);
  return (
    <Panel
      title="Store"
      summary={rows?.length ? `${countOf(rows.length, "model")}, ${sizeOf(totalBytes)}` : undefined}
      error={catalog.error}
      controls={
        <input
          type="search"
          aria-label="Filter"
          placeholder="Filter by name or kind"
          value={filter}
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
      }
    >
      <Table
        key={filter}
        label="Store"
        rows={rows}
        keyOf={({ id, commit }) => `${id} ${commit}`}
        columns={columns}
        empty={models?.length ? "No model matches." : "The store is empty. A model comes here with its first request."}
      />
      {warming && <WarmDialog model={warming} onClose={() => setWarming(undefined)} />}
    </Panel>
  );
}

export function Downloads() {
  const { client, downloads } = useConnection();
  usePolling(downloads, POLL_MS);
  const { run, error } = useAction(downloads.reload);
  const rows = downloads.data?.data ?? [];
  if (rows.length === 0) return null;

  const columns: Column<Download>[] = [
    {
      title: "Model",
      cell: ({ model, waiting, error }) => (
        <>
          {model}
          {error && <small class="failure">{error}</small>}
          {waiting > 0 && <small>{countOf(waiting, "request")} waiting</small>}
        </>
      ),
    },
    {
      title: "Progress",
      cell: (row) =>
        row.error ? (
          "Failed"
        ) : (
          <>
            {progressOf(row)}
            <progress value={row.doneBytes} max={row.totalBytes || 1} aria-label={`Download of ${row.model}`} />
          </>
        ),
    },
    {
      title: "Actions",
      style: "action",
      cell: (row) => (
        <RowButton
          text={row.error ? "Dismiss" : "Cancel"}
          subject={row.model}
          onClick={() => run(() => cancelDownload(client, row))}
        />
      ),
    },
  ];
  return (
    <Panel
      title="Downloads"
      summary="One that is cancelled resumes where it stopped."
      code={{ calls: [downloadCall(rows[0].model), cancelDownloadCall(rows[0].model)] }}
      error={error}
    >
      <Table label="Downloads" rows={rows} keyOf={(row) => `${row.model} ${row.totalBytes}`} columns={columns} />
    </Panel>
  );
}
