import { onEnter } from "../../components/composer.tsx";
import { THIS_TAB_ONLY, useStoredJson } from "../../hooks/use-storage.ts";
import type { Turn } from "./turns.ts";

/** The page runs no tool. The user types what each call of the last turn returns. */
export function ToolResults({ turn, onSend }: { turn: Turn; onSend(results: string[][]): void }) {
  const [texts, changeTexts] = useStoredJson<Record<string, string>>(`chat.results.${turn.id}`, {}, THIS_TAB_ONLY);
  const columns = turn.answers.map((answer, column) =>
    (answer?.reply.toolCalls ?? []).map(({ name }, place) => ({
      key: `${column}.${place}`,
      label:
        turn.answers.length > 1
          ? `Result of ${name}, for ${answer?.params.model ?? "the default model"}`
          : `Result of ${name}`,
    })),
  );
  if (columns.flat().length === 0) return null;

  const send = () => onSend(columns.map((calls) => calls.map(({ key }) => texts[key] ?? "")));
  const type = (key: string, text: string) => changeTexts((others) => ({ ...others, [key]: text }));
  const areOthersFilled = (key: string) => columns.flat().every((call) => call.key === key || texts[call.key]);
  return (
    <div class="tool-results">
      {columns.flat().map(({ key, label }) => (
        <label key={key} class="field">
          {label}
          <textarea
            rows={2}
            dir="auto"
            placeholder="What the tool would return"
            value={texts[key] ?? ""}
            onInput={(event) => type(key, event.currentTarget.value)}
            onKeyDown={areOthersFilled(key) ? onEnter(send) : undefined}
          />
        </label>
      ))}
      <button type="button" class="button primary" onClick={send}>
        Answer the model
      </button>
    </div>
  );
}
