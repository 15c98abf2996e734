import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { IconButton, isRepeatedClick } from "./icon-button.tsx";

interface DialogProps {
  title: string;
  onClose(): void;
  children: ComponentChildren;
}

/** A modal `<dialog>`: the browser traps the focus, closes it on Escape, and restores the focus. */
export function Dialog({ title, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    dialog.current?.showModal();
    // The Back button would hide its tab, and leave the page inert behind a dialog that nobody sees.
    const close = () => dialog.current?.close();
    addEventListener("hashchange", close);
    return () => removeEventListener("hashchange", close);
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <h2>{title}</h2>
      {children}
      <IconButton icon="close" label="Close" onClick={() => dialog.current?.close()} />
    </dialog>
  );
}

interface ConfirmProps {
  /** A question, such as "Delete this conversation?" */
  title: string;
  /** The label of the button that does it. */
  action: string;
  onConfirm(): void;
  onClose(): void;
  /** What will be lost. */
  children: ComponentChildren;
}

/** Asks before something that cannot be undone. Cancel has the focus, so that a repeated Enter does no harm. */
export function ConfirmDialog({ title, action, onConfirm, onClose, children }: ConfirmProps) {
  return (
    <Dialog title={title} onClose={onClose}>
      <p class="hint">{children}</p>
      <div class="dialog-buttons">
        <button type="button" class="button" onClick={closeDialog}>
          Cancel
        </button>
        <button
          type="button"
          class="button danger"
          onClick={(event) => {
            if (isRepeatedClick(event)) return;
            closeDialog(event);
            onConfirm();
          }}
        >
          {action}
        </button>
      </div>
    </Dialog>
  );
}

/** Closing a dialog, unlike removing it, gives the focus back to where it was. */
export function closeDialog({ currentTarget }: Event): void {
  (currentTarget as HTMLElement).closest("dialog")?.close();
}
