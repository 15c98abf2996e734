import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import type { RequestState } from "../hooks/use-request.ts";
import { Icon } from "./icon.tsx";
import { useSingleClick } from "./icon-button.tsx";

interface ComposerProps {
  label: string;
  placeholder: string;
  text: string;
  onText(text: string): void;
  /** Whether there is something to send. By default, whether there is any text. */
  ready?: boolean;
  onSend(): void;
  request: RequestState;
  /** Shown between the text and the Send button. */
  more?: ComponentChildren;
  /** Shown beside the Send button. */
  children?: ComponentChildren;
}

export function Composer(props: ComposerProps) {
  const { label, placeholder, text, onText, ready = text.trim() !== "", onSend, request, more, children } = props;
  const field = useRef<HTMLTextAreaElement>(null);

  function send() {
    if (ready && request.check()) onSend();
  }
  const onClick = useSingleClick(() => {
    if (request.running) request.stop();
    else if (ready) send();
    else field.current?.focus();
  });

  return (
    <div class="composer">
      <textarea
        ref={field}
        rows={2}
        dir="auto"
        aria-label={label}
        placeholder={placeholder}
        value={text}
        onInput={(event) => onText(event.currentTarget.value)}
        onKeyDown={onEnter(send)}
      />
      {more}
      <div class="composer-row">
        {children}
        <span class="shortcuts">{request.running ? "Esc to stop" : "Enter to send, Shift+Enter for a new line"}</span>
        <button type="button" class="button primary" aria-disabled={!ready && !request.running} onClick={onClick}>
          <Icon name={request.running ? "stop" : "send"} />
          {request.running ? "Stop" : "Send"}
        </button>
      </div>
    </div>
  );
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** A text area's key handler, with which Enter sends and Shift+Enter begins a line. */
export function onEnter(send: () => void) {
  return (event: KeyboardEvent) => {
    // With an IME, Enter confirms the word that is being composed. A phone's keyboard has no other way to begin a line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen()) return;
    event.preventDefault();
    send();
  };
}
