// A result that is kept, and the two ways to delete results. Both ask first.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { CodeDialog, type CodeProps } from "./code-dialog.tsx";
import { ConfirmDialog } from "./dialog.tsx";
import { IconButton, ToolButton } from "./icon-button.tsx";

interface ResultCardProps {
  /** The prompt, the query or the file's name. */
  caption?: string;
  /** Such as the model and the time that it took. */
  details: ComponentChildren;
  /** Shown before the card's own two buttons. */
  buttons?: ComponentChildren;
  /** The request that made it. */
  code?: CodeProps;
  /** Whether it is a job on the server, which deleting stops. */
  isUnfinished?: boolean;
  /** What else to know before deleting it. */
  warning?: string;
  onDelete(): void;
  children: ComponentChildren;
}

export function ResultCard(props: ResultCardProps) {
  const { caption, details, buttons, code, isUnfinished, warning, onDelete, children } = props;
  const [dialog, setDialog] = useState<"code" | "delete">();
  const action = isUnfinished ? "Stop and delete" : "Delete";
  const close = () => setDialog(undefined);
  return (
    <article class="output">
      {caption && (
        <p class="caption" dir="auto">
          {caption}
        </p>
      )}
      {children}
      <footer class="result-footer">
        {details}
        <div class="buttons">
          {buttons}
          {code && <IconButton icon="code" label="Show its request as code" onClick={() => setDialog("code")} />}
          <IconButton icon="trash" label={action} onClick={() => setDialog("delete")} />
        </div>
      </footer>
      {dialog === "code" && code && <CodeDialog {...code} onClose={close} />}
      {dialog === "delete" && (
        <ConfirmDialog title={`${action} this result?`} action={action} onConfirm={onDelete} onClose={close}>
          {warning} This cannot be undone.
        </ConfirmDialog>
      )}
    </article>
  );
}

export function ClearButton({ count, onClear }: { count: number; onClear(): void }) {
  const [isAsking, ask] = useState(false);
  const title = count === 1 ? "Delete this tab's result?" : `Delete this tab's ${count} results?`;
  return (
    <>
      <ToolButton icon="trash" label="Clear" disabled={count === 0} onClick={() => ask(true)} />
      {isAsking && (
        <ConfirmDialog title={title} action="Delete" onConfirm={onClear} onClose={() => ask(false)}>
          Whatever you began here is stopped. This cannot be undone.
        </ConfirmDialog>
      )}
    </>
  );
}
