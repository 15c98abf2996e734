import { useState } from "preact/hooks";
import { useChosenModel } from "./use-model-choice.ts";

/** One of a request's fields, under its name in the API. */
export type Field = { name: string; label: string; placeholder?: string; initial?: string } & (
  | { kind: "line" | "paragraph" }
  | { kind: "number"; min?: number; max?: number; integer?: boolean }
);

export interface TabSpec {
  id: "chat" | "completion" | "image" | "speech" | "video";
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

const SEED: Field = { name: "seed", label: "Seed", kind: "number", integer: true, placeholder: "Random" };

export const SAMPLING_FIELDS: Field[] = [
  // Many small models name no temperature, and ramble at the API's default of 1.
  { name: "temperature", label: "Temperature", kind: "number", min: 0, max: 2, initial: "0.6" },
  { name: "top_p", label: "Top p", kind: "number", min: 0, max: 1 },
  SEED,
];

export const DIFFUSION_FIELDS: Field[] = [
  { name: "negative_prompt", label: "Negative prompt", kind: "paragraph", placeholder: "What to leave out" },
  { name: "size", label: "Size", kind: "line", placeholder: "Such as 512x512" },
  { name: "num_inference_steps", label: "Steps", kind: "number", min: 1, integer: true },
  { name: "guidance_scale", label: "Guidance", kind: "number", min: 0 },
  SEED,
];

/** A tab's model and fields. What is left blank is not sent, so the model's own default holds. */
export function useSettings(spec: TabSpec) {
  const { fields } = spec;
  const [model, setModel] = useChosenModel(spec);
  const [texts, setTexts] = useState(Object.fromEntries(fields.map(({ name, initial = "" }) => [name, initial])));

  const params: Record<string, string | number | undefined> = { model: model.trim() || undefined };
  for (const { name, kind } of fields) {
    if (texts[name].trim()) params[name] = kind === "number" ? Number(texts[name]) : texts[name];
  }
  const setText = (name: string, text: string) => setTexts((others) => ({ ...others, [name]: text }));
  return { ...spec, model, setModel, texts, setText, params };
}

export type Settings = ReturnType<typeof useSettings>;
