import { useState } from "preact/hooks";
import { Icon, type IconName } from "./icon.tsx";

export function IconButton({ icon, label, onClick }: { icon: IconName; label: string; onClick(): void }) {
  return (
    <button type="button" class="button quiet" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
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

/** The second click of a double click lands on whatever the first has put there. */
export function isRepeatedClick({ detail }: MouseEvent): boolean {
  return detail > 1;
}
