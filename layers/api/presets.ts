import type { Backend } from "../core/job.ts";
import { isSameName, STOCK_MODELS } from "../core/model-name.ts";

/** What the operator has chosen for requests that leave it open. An absent model is the backend's default. */
export interface Presets {
  /** The names that the operator has given to models. The backend knows what they mean. */
  aliases: string[];
  textModel?: string;
  codeModel?: string;
  embeddingModel?: string;
  imageModel?: string;
  speechModel?: string;
  videoModel?: string;
  /** For VILA's clients, in place of each model's own chat template. */
  templateName?: string;
}

interface Chosen {
  aliases: string[];
  defaultModels: Partial<Record<"text" | keyof typeof STOCK_MODELS, string>>;
  convMode: string;
}

/** A text model can complete code and embed, so an operator who has named one has no other fetched for those. */
export function presetsOf(
  { aliases, defaultModels, convMode }: Chosen,
  stock: Chosen["defaultModels"] = STOCK_MODELS,
): Presets {
  const { text, code, embedding, image, speech, video } = defaultModels;
  return {
    aliases,
    textModel: text,
    codeModel: code ?? text ?? stock.code,
    embeddingModel: embedding ?? text ?? stock.embedding,
    imageModel: image ?? stock.image,
    speechModel: speech ?? stock.speech,
    videoModel: video ?? stock.video,
    templateName: convMode === "auto" ? undefined : convMode,
  };
}

/** FauxPilot's names for whatever model it serves. */
const CODE_ALIASES = ["codegen", "fastertransformer", "py-model"];

export function isAlias({ aliases }: Presets, name: string): boolean {
  return aliases.some((alias) => isSameName(alias, name));
}

const OPENAI_NAMES = {
  image: /^(dall-e|gpt-image|chatgpt-image)-[^/]+$/i,
  speech: /^(tts-1|gpt-[\w.-]{1,20}-tts)[^/]*$/i,
  video: /^sora-[^/]+$/i,
};

/** OpenAI's names for a medium's models mean the default one, unless the operator has taken them. */
export function mediaModel(presets: Presets, medium: keyof typeof OPENAI_NAMES, name?: string): string | undefined {
  const meansDefault = name === undefined || (OPENAI_NAMES[medium].test(name) && !isAlias(presets, name));
  return meansDefault ? presets[`${medium}Model`] : name;
}

/** The same backend, to which FauxPilot's names mean the code model unless the operator has taken them. */
export function withCodeAliases(backend: Backend, presets: Presets): Backend {
  return {
    models: () => backend.models(),
    run(job, signal) {
      const { model = "" } = job;
      const meansCode = CODE_ALIASES.includes(model.toLowerCase()) && !isAlias(presets, model);
      return backend.run(meansCode ? { ...job, model: presets.codeModel } : job, signal);
    },
  };
}
