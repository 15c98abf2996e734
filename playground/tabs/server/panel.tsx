// The parts that the operator's views are built from.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { CodeDialog, type CodeProps } from "../../components/code-dialog.tsx";
import { isRepeatedClick, ToolButton } from "../../components/icon-button.tsx";
import { DescriptionList } from "../../components/stats.tsx";
import { ErrorMessage } from "../../components/status.tsx";
import { useConnection } from "../../hooks/use-connection.ts";
import { usePolling, useResource } from "../../hooks/use-resource.ts";

export function usePolled<Body>(path: string, intervalMs: number) {
  const resource = useResource<Body>(useConnection().client, path);
  usePolling(resource, intervalMs);
  return resource;
}

interface PanelProps {
  title: string;
  summary?: string;
  controls?: ComponentChildren;
  /** The requests that its buttons send. */
  code?: CodeProps;
  error?: Error;
  children?: ComponentChildren;
}

export function Panel({ title, summary, controls, code, error, children }: PanelProps) {
  const [showsCode, showCode] = useState(false);
  return (
    <div class="panel">
      <div class="panel-head">
        <div>
          <h2>{title}</h2>
          {summary && <p class="hint">{summary}</p>}
        </div>
        {code ? (
          <div class="buttons">
            {controls}
            <ToolButton icon="code" label="Code" onClick={() => showCode(true)} />
          </div>
        ) : (
          controls
        )}
      </div>
      {showsCode && code && <CodeDialog {...code} onClose={() => showCode(false)} />}
      <ErrorMessage message={error?.message} />
      {children}
    </div>
  );
}

export interface Column<Row> {
  title: string;
  cell(row: Row): ComponentChildren;
  /** `detail` is left out on a phone, `amount` is aligned to the end, and `action` has no visible title. */
  style?: "detail" | "amount" | "amount detail" | "action";
}

interface TableProps<Row> {
  label: string;
  /** Undefined while they are being read. */
  rows: Row[] | undefined;
  keyOf(row: Row): string;
  /** The first names its row. */
  columns: Column<Row>[];
  /** Shown in place of a table with no rows. */
  empty?: ComponentChildren;
}

const PAGE_ROWS = 50;

/** Renders a page of rows at first, so that its cost does not grow with the list. */
export function Table<Row>({ label, rows, keyOf, columns, empty }: TableProps<Row>) {
  const [count, setCount] = useState(PAGE_ROWS);
  if (!rows) return null;
  if (rows.length === 0) return <p class="nothing">{empty}</p>;
  const [first, ...others] = columns;
  return (
    <>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, style }) => (
              <th key={title} scope="col" class={style}>
                <span class="title">{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, count).map((row) => (
            <tr key={keyOf(row)}>
              <th scope="row">{first.cell(row)}</th>
              {others.map(({ title, style, cell }) => (
                <td key={title} class={style}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > count && (
        <button type="button" class="button more" onClick={() => setCount(2 * count)}>
          Show more of {rows.length.toLocaleString()}
        </button>
      )}
    </>
  );
}

interface RowButtonProps {
  text: string;
  /** Tells it from the other rows' buttons, for a screen reader. */
  subject: string;
  isBusy?: boolean;
  onClick(): void;
}

export function RowButton({ text, subject, isBusy, onClick }: RowButtonProps) {
  return (
    <button
      type="button"
      class="button small"
      aria-label={`${text} ${subject}`}
      aria-disabled={isBusy}
      onClick={(event) => isBusy || isRepeatedClick(event) || onClick()}
    >
      {text}
    </button>
  );
}

export type Tone = "good" | "busy" | "idle" | "bad";

export function State({ tone, text }: { tone: Tone; text: string }) {
  return (
    <span class="state">
      <span class={`dot ${tone}`} />
      <span>{text}</span>
    </span>
  );
}

export function Figures({ figures }: { figures: Record<string, string | undefined> }) {
  return <DescriptionList class="figures" values={figures} />;
}
