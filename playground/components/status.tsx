// What a tab shows when it is empty, while it waits, and when a request fails.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useChanges, useLeaveWarning } from "../hooks/use-storage.ts";
import { unsavedWork } from "../storage/unsaved-work.ts";
import { Flame, Icon, type IconName } from "./icon.tsx";

export function EmptyState({ icon, title, children }: { icon: IconName; title: string; children: ComponentChildren }) {
  return (
    <div class="empty-state">
      <span class="badge">
        <Icon name={icon} />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

interface ExamplesProps {
  prompts: string[];
  /** The composer's. */
  text: string;
  onText(text: string): void;
  onPicked(): void;
}

export function Examples({ prompts, text, onText, onPicked }: ExamplesProps) {
  function pick(prompt: string) {
    onText(prompt);
    onPicked();
  }
  // A stray click must not replace what the user has typed.
  const isUnwanted = text.trim() !== "" && !prompts.includes(text);
  return (
    <div class="examples" inert={isUnwanted}>
      {prompts.map((prompt) => (
        <button key={prompt} type="button" class="button" onClick={() => pick(prompt)}>
          {prompt}
        </button>
      ))}
    </div>
  );
}

export function Waiting({ status, startedAt, note }: { status: string; startedAt: number; note?: string }) {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const clock = setInterval(() => setNow(Date.now()), 250);
    return () => clearInterval(clock);
  }, []);
  const fraction = fractionOf(status);
  return (
    <div class="waiting">
      <Flame />
      <p role="status">{status}</p>
      <span class="stat">{Math.max(0, Math.floor((now - startedAt) / 1000))} s</span>
      {note && <small>{note}</small>}
      {fraction !== undefined && <progress value={fraction} aria-label="Progress" />}
    </div>
  );
}

/** Parses a status such as `mirroring org/name: 40% of 272 MB` or `step 3 of 20`. */
function fractionOf(status: string): number | undefined {
  const [, done, total = 100] = status.match(/(\d+)(?:%| of (\d+)$)/) ?? [];
  return done === undefined ? undefined : Number(done) / (Number(total) || 1);
}

export function ErrorMessage({ message }: { message?: string }) {
  if (!message) return null;
  return (
    <p class="error" role="alert">
      {message}
    </p>
  );
}

export function StorageWarning() {
  useChanges(unsavedWork);
  useLeaveWarning(!unsavedWork.isEmpty);
  if (unsavedWork.isEmpty) return null;
  return (
    <div class="storage-warning">
      <p role="alert">
        The browser's storage is full or blocked, so your latest work lasts only until you leave this page. Copy or
        download it, or delete older results.
      </p>
      <button type="button" class="button" onClick={() => unsavedWork.retry()}>
        Try again
      </button>
    </div>
  );
}
