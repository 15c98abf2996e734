import { useState } from "preact/hooks";
import { ApiClient } from "../api/client.ts";
import { type Access, useConnection } from "../hooks/use-connection.ts";
import { Dialog } from "./dialog.tsx";
import { ErrorMessage } from "./status.tsx";

export function KeyDialog() {
  const { key, setKey, setKeyDialogOpen } = useConnection();
  const [typed, setTyped] = useState(key);
  const [error, setError] = useState<string>();

  async function save(event: SubmitEvent) {
    event.preventDefault();
    const dialog = (event.currentTarget as HTMLFormElement).closest("dialog");
    const newKey = typed.trim();
    try {
      // A blank key is not checked with the server: it clears the one that was set.
      const access = newKey ? await new ApiClient(newKey, () => {}).get<Access>("/playground/access") : undefined;
      setKey(newKey, access?.storageId ?? "");
      dialog?.close();
    } catch (thrown) {
      setError((thrown as Error).message);
    }
  }

  return (
    <Dialog title="API key" onClose={() => setKeyDialogOpen(false)}>
      <p class="hint">
        A deployment needs one, and so does a server started with <code>PILOTLIGHT_API_KEY</code>. It is sent only to
        this server, and is forgotten when you close this tab. Each key has its own conversations and results.
      </p>
      <form class="key-form" onSubmit={save}>
        <input
          type="password"
          aria-label="Key"
          autocomplete="off"
          pattern="[ -~]*"
          title="A key has no accents or special characters"
          value={typed}
          onInput={(event) => {
            setTyped(event.currentTarget.value);
            setError(undefined);
          }}
        />
        <button type="submit" class="button primary">
          Save
        </button>
      </form>
      <ErrorMessage message={error} />
    </Dialog>
  );
}
