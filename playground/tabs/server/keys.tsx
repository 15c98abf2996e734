import { useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { countOf } from "../../api/models.ts";
import { ConfirmDialog } from "../../components/dialog.tsx";
import { Icon } from "../../components/icon.tsx";
import { type Access, type KeyLimits, useConnection } from "../../hooks/use-connection.ts";
import { useAction } from "../../hooks/use-resource.ts";
import { AddKeyDialog } from "./add-key-dialog.tsx";
import { dayOf, exact } from "./format.ts";
import { type Column, Panel, RowButton, Table, usePolled } from "./panel.tsx";

interface Key extends KeyLimits {
  expiresAt?: string;
}

const POLL_MS = 10_000;

const revokeCall = (name: string): ApiCall => ({ method: "DELETE", path: `/keys/${encodeURIComponent(name)}` });

const CODE = { calls: [{ path: "/keys", body: { name: "NAME" } }, revokeCall("NAME")], note: "Replace NAME." };

const LIMIT_COLUMNS: Column<Key>[] = [
  {
    title: "Name",
    cell: ({ name, admin, models }) => (
      <>
        {name} {admin && <span class="tag">Administrator</span>}
        <small>{models?.join(", ") ?? "Any model"}</small>
      </>
    ),
  },
  { title: "Tokens a day", style: "amount", cell: ({ tokensPerDay }) => (tokensPerDay ? exact(tokensPerDay) : "Any") },
  { title: "At a time", style: "amount detail", cell: ({ concurrency }) => concurrency ?? "Any" },
];

export function Keys(access: Access) {
  if (access.admin || !access.caller) return <AllKeys {...access} />;
  return (
    <Panel title="Your key" summary="Only an administrator sees the others.">
      <Table label="Keys" rows={[access.caller]} keyOf={({ name }) => name} columns={LIMIT_COLUMNS} />
    </Panel>
  );
}

function AllKeys({ whyKeysAreReadOnly }: Access) {
  const { client } = useConnection();
  const list = usePolled<{ data: Key[] }>("/keys", POLL_MS);
  const { run, isBusy, error } = useAction(list.reload);
  const [isAdding, setAdding] = useState(false);
  const [revoking, setRevoking] = useState<string>();
  const rows = list.data?.data;

  const columns: Column<Key>[] = [...LIMIT_COLUMNS, { title: "Expires", style: "amount detail", cell: expiryOf }];
  if (!whyKeysAreReadOnly) {
    const cell = ({ name, admin }: Key) =>
      !admin && <RowButton text="Revoke" subject={name} isBusy={isBusy} onClick={() => setRevoking(name)} />;
    columns.push({ title: "Actions", style: "action", cell });
  }
  return (
    <Panel
      title="Keys"
      summary={rows?.length ? countOf(rows.length, "named key") : undefined}
      code={whyKeysAreReadOnly ? undefined : CODE}
      error={error ?? list.error}
      controls={
        !whyKeysAreReadOnly && (
          <button type="button" class="button" onClick={() => setAdding(true)}>
            <Icon name="add" />
            Add a key
          </button>
        )
      }
    >
      <Table label="Keys" rows={rows} keyOf={({ name }) => name} columns={columns} empty="There are no named keys." />
      <p class="hint">
        {whyKeysAreReadOnly ?? 'An administrator\'s key is added and revoked only with "pilotlight keys".'}
      </p>
      {isAdding && <AddKeyDialog onAdded={list.reload} onClose={() => setAdding(false)} />}
      {revoking && (
        <ConfirmDialog
          title={`Revoke ${revoking}?`}
          action="Revoke"
          onConfirm={() => run(() => client.post(revokeCall(revoking)))}
          onClose={() => setRevoking(undefined)}
        >
          Its next request is refused, and no other key can reach its files and batches. This cannot be undone.
        </ConfirmDialog>
      )}
    </Panel>
  );
}

function expiryOf({ expiresAt }: Key): string {
  if (!expiresAt) return "Never";
  return Date.parse(expiresAt) <= Date.now() ? "Expired" : dayOf(expiresAt);
}
