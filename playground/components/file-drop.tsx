import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./icon.tsx";

export interface FileDropProps {
  /** Such as "Drop pictures to attach them". */
  invitation: string;
  onFiles(files: File[]): void;
}

export function holdsFiles({ dataTransfer }: DragEvent): boolean {
  return dataTransfer?.types.includes("Files") ?? false;
}

/** While its tab is shown, takes the files that are dropped or pasted anywhere on the page. */
export function FileDrop({ invitation, onFiles }: FileDropProps) {
  const overlay = useRef<HTMLDivElement>(null);
  // Each element that the pointer crosses is entered before the last one is left.
  const [entered, setEntered] = useState(0);

  useLayoutEffect(() => {
    const listening = new AbortController();
    function listen<Type extends keyof WindowEventMap>(type: Type, handle: (event: WindowEventMap[Type]) => void) {
      const isShown = () => overlay.current?.parentElement?.checkVisibility();
      addEventListener(type, (event) => isShown() && handle(event), { signal: listening.signal });
    }
    function take(event: Event, transfer: DataTransfer | null) {
      setEntered(0);
      // What is copied from a document or a spreadsheet comes both as text and as an image of that text.
      if (!transfer?.files.length || transfer.types.includes("text/rtf")) return;
      event.preventDefault();
      onFiles([...transfer.files]);
    }
    listen("dragenter", (event) => holdsFiles(event) && setEntered((count) => count + 1));
    listen("dragleave", () => setEntered((count) => Math.max(0, count - 1)));
    listen("drop", (event) => take(event, event.dataTransfer));
    listen("paste", (event) => take(event, event.clipboardData));
    return () => listening.abort();
  }, [onFiles]);

  return (
    <div ref={overlay} class="file-drop" hidden={entered === 0}>
      <span class="badge">
        <Icon name="upload" />
      </span>
      <h2>{invitation}</h2>
    </div>
  );
}

/** Gives a function that opens the browser's file chooser, and the hidden input to render for it. */
export function useFileChooser(accept: string, onFiles: FileDropProps["onFiles"]) {
  const ref = useRef<HTMLInputElement>(null);
  function onChange({ currentTarget: input }: { currentTarget: HTMLInputElement }) {
    onFiles([...(input.files ?? [])]);
    // Otherwise the same file could not be chosen twice.
    input.value = "";
  }
  const input = <input ref={ref} type="file" accept={accept} multiple hidden onChange={onChange} />;
  return { input, choose: () => ref.current?.click() };
}
