import { useRef, useState } from "preact/hooks";
import { useObjectUrl } from "../hooks/use-object-url.ts";
import { Icon, type IconName } from "./icon.tsx";

interface IconButtonProps {
  icon: IconName;
  label: string;
  /** The button keeps the focus, which a disabled one would lose. */
  disabled?: boolean;
  onClick(event: MouseEvent): void;
}

export function IconButton({ icon, label, disabled, onClick }: IconButtonProps) {
  return (
    <button
      type="button"
      class="button quiet"
      aria-label={label}
      title={label}
      aria-disabled={disabled}
      onClick={disabled ? undefined : onClick}
    >
      <Icon name={icon} />
    </button>
  );
}

/** A toolbar's button, which loses its words on a phone. */
export function ToolButton({ icon, label, disabled, onClick }: IconButtonProps) {
  return (
    <button
      type="button"
      class="button"
      title={label}
      aria-disabled={disabled}
      onClick={disabled ? undefined : onClick}
    >
      <Icon name={icon} />
      <span class="wide-only">{label}</span>
    </button>
  );
}

const COPIED_MS = 1500;

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [copied, setCopied] = useState(false);
  // Browsers give no clipboard to a page that came over plain HTTP from another machine.
  if (!isSecureContext) return null;
  async function copy() {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(setCopied, COPIED_MS, false);
  }
  return <IconButton icon={copied ? "done" : "copy"} label={copied ? "Copied" : label} onClick={copy} />;
}

export function DownloadButton({ file, name }: { file: Blob; name: string }) {
  return (
    <a class="button quiet" href={useObjectUrl(file)} download={name} aria-label="Download" title="Download">
      <Icon name="save" />
    </a>
  );
}

/** The second click of a double click lands on whatever the first has put there. */
export function isRepeatedClick({ detail }: MouseEvent): boolean {
  return detail > 1;
}

const DOUBLE_PRESS_MS = 300;

/** For a button whose first press changes what it does. Keys and some touch screens do not count presses, so it times them. */
export function useSingleClick(act: () => void) {
  const pressedAt = useRef(-Infinity);
  return (event: MouseEvent) => {
    const isRepeat = isRepeatedClick(event) || event.timeStamp - pressedAt.current < DOUBLE_PRESS_MS;
    pressedAt.current = event.timeStamp;
    if (!isRepeat) act();
  };
}
