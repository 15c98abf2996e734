import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { ApiError } from "../../api/client.ts";
import { closeDialog, Dialog } from "../../components/dialog.tsx";
import { CopyButton, isRepeatedClick } from "../../components/icon-button.tsx";
import { ErrorMessage } from "../../components/status.tsx";
import { useConnection } from "../../hooks/use-connection.ts";
import { useAction } from "../../hooks/use-resource.ts";
import { CallForm } from "./call-form.tsx";

const FIELDS = [
  { name: "name", label: "Name", placeholder: "Such as website", required: true },
  { name: "expiresAt", label: "Expires, in UTC", type: "date" },
  { name: "tokensPerDay", label: "Tokens a day", placeholder: "Any", type: "number", min: 1 },
  { name: "concurrency", label: "Requests at a time", placeholder: "Any", type: "number", min: 1 },
  { name: "models", label: "Models", placeholder: "Any, or such as Qwen/*, org/name" },
] as const;

/** The secret lives only in this dialog's state, and is gone once that closes. */
export function AddKeyDialog({ onAdded, onClose }: { onAdded(): Promise<void>; onClose(): void }) {
  const { client } = useConnection();
  const [added, setAdded] = useState<{ name: string; key: string }>();
  const { run, isBusy, error } = useAction(onAdded);
  const id = useId();
  const [badField] = (error instanceof ApiError && error.param?.match(/^\w+/)) || [];

  const add = (call: ApiCall) => run(async () => setAdded(await (await client.post(call)).json()));
  return (
    <Dialog title={added ? `The key ${added.name}` : "Add a key"} onClose={onClose}>
      <p class="hint">
        {added
          ? "Copy it now. Only its hash is kept, so it cannot be shown again."
          : "It can run models, and sees only its own usage, files and batches."}
      </p>
      {added ? (
        <Secret secret={added.key} />
      ) : (
        <CallForm class="key-fields" action="Add" isBusy={isBusy} callOf={callOf} onSend={add}>
          {FIELDS.map(({ label, ...input }) => (
            <div key={input.name} class="key-field">
              <label for={`${id}-${input.name}`}>{label}</label>
              <input
                {...input}
                id={`${id}-${input.name}`}
                autocomplete="off"
                autocapitalize="off"
                spellcheck={false}
                aria-invalid={input.name === badField}
                aria-describedby={input.name === badField ? id : undefined}
              />
              {input.name === badField && (
                <small id={id} role="alert" class="failure">
                  {error?.message.replace(/^\S+: /, "")}
                </small>
              )}
            </div>
          ))}
          {!badField && <ErrorMessage message={error?.message} />}
        </CallForm>
      )}
    </Dialog>
  );
}

function callOf(form: FormData): ApiCall {
  const textOf = (name: string) => String(form.get(name)).trim() || undefined;
  const numberOf = (name: string) => textOf(name) && Number(textOf(name));
  const body = {
    name: textOf("name"),
    models: textOf("models")
      ?.split(/[\s,]+/)
      .filter(Boolean),
    tokensPerDay: numberOf("tokensPerDay"),
    concurrency: numberOf("concurrency"),
    expiresAt: textOf("expiresAt"),
  };
  return { path: "/keys", body };
}

function Secret({ secret }: { secret: string }) {
  const field = useRef<HTMLTextAreaElement>(null);
  // Over plain HTTP there is no button to copy with.
  useLayoutEffect(() => {
    field.current?.focus();
    field.current?.select();
  }, []);
  return (
    <div class="dialog-form">
      <div class="secret">
        <textarea
          ref={field}
          aria-label="Secret"
          readOnly
          rows={2}
          autocomplete="off"
          spellcheck={false}
          value={secret}
        />
        <CopyButton text={secret} label="Copy the key" />
      </div>
      <div class="dialog-buttons">
        <button type="button" class="button" onClick={(event) => isRepeatedClick(event) || closeDialog(event)}>
          Done
        </button>
      </div>
    </div>
  );
}
