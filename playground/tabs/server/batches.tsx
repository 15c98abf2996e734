import { useRef, useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { type ApiClient, ApiError } from "../../api/client.ts";
import { ConfirmDialog } from "../../components/dialog.tsx";
import { Icon } from "../../components/icon.tsx";
import { type Access, useConnection } from "../../hooks/use-connection.ts";
import { useAction, usePolling, useResource } from "../../hooks/use-resource.ts";
import { exact, timeOf } from "./format.ts";
import { type Column, Panel, RowButton, State, Table, type Tone } from "./panel.tsx";

interface Batch {
  id: string;
  endpoint: string;
  status: keyof typeof TONES;
  created_at: number;
  request_counts: { total: number; completed: number; failed: number };
  errors: { data: { message: string }[] } | null;
  output_file_id: string | null;
  error_file_id: string | null;
  metadata: { file_name?: string } | null;
}

const TONES = {
  in_progress: "busy",
  cancelling: "busy",
  completed: "good",
  failed: "bad",
  expired: "bad",
  cancelled: "idle",
} satisfies Record<string, Tone>;

const LISTED = 100;
const POLL_MS = { running: 1000, idle: 5000 };

const uploadCall = (file: File): ApiCall => ({ path: "/v1/files", body: { purpose: "batch" }, file });
const createCall = (fileId: string, endpoint: unknown, metadata?: object): ApiCall => ({
  path: "/v1/batches",
  body: { input_file_id: fileId, endpoint, metadata },
});
const cancelCall = (id: string): ApiCall => ({ path: `/v1/batches/${id}/cancel` });

const CODE = {
  calls: [
    uploadCall(new File([], "requests.jsonl")),
    createCall("FILE_ID", "/v1/chat/completions"),
    cancelCall("BATCH_ID"),
  ],
  note: "FILE_ID is the id in the first reply, and BATCH_ID the one in the second.",
};

export function Batches({ caller }: Access) {
  const { client } = useConnection();
  const list = useResource<{ data: Batch[]; has_more: boolean }>(client, `/v1/batches?limit=${LISTED}`);
  const rows = list.data?.data;
  usePolling(list, rows?.some(({ status }) => TONES[status] === "busy") ? POLL_MS.running : POLL_MS.idle);
  const { run, isBusy, error } = useAction(list.reload);
  const [cancelling, setCancelling] = useState<Batch>();
  const chooser = useRef<HTMLInputElement>(null);

  function onChosen({ currentTarget: input }: { currentTarget: HTMLInputElement }) {
    const [file] = input.files ?? [];
    if (file) void run(() => createBatch(client, file));
    input.value = "";
  }
  function actionsOf(batch: Batch) {
    const save = (text: string, fileId: string) => {
      const onClick = () => run(() => saveFile(client, fileId, `${batch.id}-${text.toLowerCase()}.jsonl`));
      return <RowButton text={text} subject={`of ${nameOf(batch)}`} isBusy={isBusy} onClick={onClick} />;
    };
    return (
      <>
        {batch.error_file_id && save("Errors", batch.error_file_id)}
        {batch.output_file_id && save("Results", batch.output_file_id)}
        {batch.status === "in_progress" && (
          <RowButton text="Cancel" subject={nameOf(batch)} isBusy={isBusy} onClick={() => setCancelling(batch)} />
        )}
      </>
    );
  }
  const columns: Column<Batch>[] = [
    { title: "Batch", cell: titleOf },
    {
      title: "State",
      cell: (batch) => (
        <>
          <State tone={TONES[batch.status]} text={batch.status.replace("_", " ")} />
          {progressOf(batch)}
        </>
      ),
    },
    { title: "Created", style: "detail", cell: ({ created_at }) => timeOf(1000 * created_at) },
    { title: "Actions", style: "action", cell: actionsOf },
  ];
  const summary = [
    list.data?.has_more && `The latest ${LISTED}.`,
    caller && "Each key sees only its own, even an administrator's.",
    "They go on when this page is closed.",
  ];
  return (
    <Panel
      title="Batches"
      summary={summary.filter(Boolean).join(" ")}
      code={CODE}
      error={error ?? list.error}
      controls={
        <button type="button" class="button" aria-disabled={isBusy} onClick={() => isBusy || chooser.current?.click()}>
          <Icon name="upload" />
          New batch
        </button>
      }
    >
      <input ref={chooser} type="file" accept=".jsonl,.ndjson,.json,.txt" hidden onChange={onChosen} />
      <Table
        label="Batches"
        rows={rows}
        keyOf={({ id }) => id}
        columns={columns}
        empty="No batches yet. A batch is a JSONL file in OpenAI's format, with a request on each line."
      />
      {cancelling && (
        <ConfirmDialog
          title={`Cancel ${nameOf(cancelling)}?`}
          action="Cancel the batch"
          onConfirm={() => run(() => client.post(cancelCall(cancelling.id)))}
          onClose={() => setCancelling(undefined)}
        >
          The answers that it has are kept. Its other lines are not run, and it cannot be resumed.
        </ConfirmDialog>
      )}
    </Panel>
  );
}

const nameOf = ({ id, metadata }: Batch) => metadata?.file_name ?? `batch_…${id.slice(-8)}`;

function titleOf(batch: Batch) {
  const [problem] = batch.errors?.data ?? [];
  return (
    <>
      <bdi title={batch.id}>{nameOf(batch)}</bdi>
      <small class="detail">{batch.endpoint}</small>
      {problem && <small class="failure">{problem.message}</small>}
    </>
  );
}

function progressOf(batch: Batch) {
  const { total, completed, failed } = batch.request_counts;
  return (
    <>
      <small>
        {exact(completed)} of {exact(total)}
      </small>
      {failed > 0 && <small>{exact(failed)} failed</small>}
      {TONES[batch.status] === "busy" && (
        <progress value={completed + failed} max={total || 1} aria-label={`Progress of ${nameOf(batch)}`} />
      )}
    </>
  );
}

/** No line may be longer than a request's body. */
const FIRST_LINE_BYTES = 32 * 2 ** 20;
const METADATA_LENGTH = 512;

/** A batch is for one endpoint, which its first line names. */
async function createBatch(client: ApiClient, file: File): Promise<void> {
  const [firstLine] = (await file.slice(0, FIRST_LINE_BYTES).text()).trimStart().split("\n", 1);
  const endpoint = urlIn(firstLine);
  if (!endpoint) {
    const example = '{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {…}}';
    throw new Error(`The first line of ${file.name} is not a request. Write each line as ${example}`);
  }
  const { id } = await (await client.post(uploadCall(file))).json();
  const metadata = { file_name: file.name.slice(0, METADATA_LENGTH) };
  await client.post(createCall(id, endpoint, metadata)).catch((error) => {
    client.post({ method: "DELETE", path: `/v1/files/${id}` }).catch(() => {});
    throw error;
  });
}

function urlIn(line: string): unknown {
  try {
    return JSON.parse(line).url;
  } catch {
    return undefined;
  }
}

/** The browser must have begun to save a blob before its URL ends. */
const SAVING_MS = 60_000;

/** A plain link could not send the key. */
async function saveFile(client: ApiClient, id: string, name: string): Promise<void> {
  const path = `/v1/files/${id}/content`;
  // On AWS a large file is a redirect to the bucket, which this page may not reach.
  const response = await client.fetch(path, { redirect: "manual" }).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.status === 0)) throw error;
    const command = `curl -L -H "Authorization: Bearer $KEY" ${location.origin}${path} -o ${name}`;
    throw new Error(`The file is too large for this page. Save it with: ${command}`);
  });
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}
