import { useState } from "preact/hooks";
import { ConfirmDialog, closeDialog, Dialog } from "../../components/dialog.tsx";
import { IconButton } from "../../components/icon-button.tsx";
import { groupBy, type Turn } from "./turns.ts";

interface HistoryProps {
  turns: Turn[];
  shownId?: string;
  onShow(last: Turn): void;
  onDelete(turns: Turn[]): void;
  onClose(): void;
}

const TITLE_CHARACTERS = 100;

/** Every conversation that this browser keeps, with the latest first. */
export function History({ turns, shownId, onShow, onDelete, onClose }: HistoryProps) {
  const [unwanted, setUnwanted] = useState<{ question: string; turns: Turn[] }>();
  const conversations = [...groupBy(turns, (turn) => turn.conversationId)]
    .map(([id, own]) => ({ id, own, title: titleOf(own[0]), last: own[own.length - 1] }))
    .sort((a, b) => b.last.createdAt - a.last.createdAt);
  return (
    <Dialog title="Conversations" onClose={onClose}>
      <p class="hint">
        {turns.length === 0 ? "There are none yet." : "They are kept in this browser until you delete them."}
      </p>
      <ul class="history">
        {conversations.map(({ id, own, title, last }) => (
          <li key={id}>
            <button
              type="button"
              aria-current={id === shownId}
              onClick={(event) => {
                closeDialog(event);
                if (id !== shownId) onShow(last);
              }}
            >
              <span dir="auto">{title}</span>
              <span class="stat">{timeOf(last)}</span>
            </button>
            <IconButton
              icon="trash"
              label={`Delete ${title}`}
              onClick={() => setUnwanted({ question: "Delete this conversation?", turns: own })}
            />
          </li>
        ))}
      </ul>
      {conversations.length > 1 && (
        <button
          type="button"
          class="button"
          onClick={() => setUnwanted({ question: "Delete every conversation?", turns })}
        >
          Delete all
        </button>
      )}
      {unwanted && (
        <ConfirmDialog
          title={unwanted.question}
          action="Delete"
          onConfirm={() => onDelete(unwanted.turns)}
          onClose={() => setUnwanted(undefined)}
        >
          This cannot be undone.
        </ConfirmDialog>
      )}
    </Dialog>
  );
}

function titleOf({ message }: Turn): string {
  return message?.text.trim().slice(0, TITLE_CHARACTERS) || "A picture";
}

function timeOf({ createdAt }: Turn): string {
  const time = new Date(createdAt);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString(undefined, isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}
