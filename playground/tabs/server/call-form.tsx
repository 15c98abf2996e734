import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { CodeDialog } from "../../components/code-dialog.tsx";
import { ToolButton } from "../../components/icon-button.tsx";

interface CallFormProps {
  class?: string;
  /** The label of the button that sends it. */
  action: string;
  isBusy: boolean;
  callOf(fields: FormData): ApiCall;
  onSend(call: ApiCall, form: HTMLFormElement): void;
  children: ComponentChildren;
}

/** A dialog's form for one request, which it sends or shows as code. */
export function CallForm({ class: style = "", action, isBusy, callOf, onSend, children }: CallFormProps) {
  const element = useRef<HTMLFormElement>(null);
  const [shown, show] = useState<ApiCall>();
  const form = () => element.current as HTMLFormElement;
  const call = () => callOf(new FormData(form()));
  function onSubmit(event: Event) {
    event.preventDefault();
    onSend(call(), form());
  }
  return (
    <>
      <form ref={element} class={`dialog-form ${style}`} onSubmit={onSubmit}>
        {children}
        <div class="dialog-buttons">
          <ToolButton icon="code" label="Code" onClick={() => form().reportValidity() && show(call())} />
          <button type="submit" class="button primary" aria-disabled={isBusy}>
            {action}
          </button>
        </div>
      </form>
      {/* Inside the form, Enter on its choice of language would send the request. */}
      {shown && <CodeDialog calls={[shown]} onClose={() => show(undefined)} />}
    </>
  );
}
