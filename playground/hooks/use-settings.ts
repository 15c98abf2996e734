import { useMemo } from "preact/hooks";
import { type Field, type Params, parseFields } from "../api/fields.ts";
import { useChosenModel } from "./use-model-choice.ts";
import { useStoredJson } from "./use-storage.ts";

export interface TabSpec {
  id: "chat" | "completion" | "image" | "speech" | "video" | "transcription" | "rerank" | "embedding";
  /** An empty tab shows the title, the hint and the example prompts. */
  title: string;
  hint: string;
  examples: string[];
  placeholder: string;
  /** The kinds of model that the tab can use. */
  kinds: string[];
  /** Model names. The first is used unless the user has chosen one, or the server has a default. */
  suggestions: string[];
  fields: Field[];
}

/** A tab's model and fields. */
export function useSettings(spec: TabSpec) {
  const { id, fields } = spec;
  const [model, setModel] = useChosenModel(spec);

  const [typed, changeTyped] = useStoredJson<Record<string, string>>(`${id}.fields`, {});
  const setText = (name: string, text: string) => changeTyped((others) => ({ ...others, [name]: text }));
  const parsed = useMemo(() => {
    const texts = Object.fromEntries(fields.map(({ name, initial = "" }) => [name, typed[name] ?? initial]));
    const { params, problems } = parseFields(fields, texts);
    return { texts, problems, params: { model: model.trim() || undefined, ...params } as Params };
  }, [typed, model]);
  return { ...spec, ...parsed, model, setModel, setText };
}

export type Settings = ReturnType<typeof useSettings>;
