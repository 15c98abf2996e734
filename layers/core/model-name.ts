import { PilotlightError, quote } from "./errors.ts";

export interface HubName {
  /** `org/name`, or an old one-part name, in the case that was typed. */
  repository: string;
  revision: string;
  /** One Piper voice, in place of the whole repository. It is written `org/name:voice@revision`. */
  voice?: string;
}

/** For requests that name no model, where the operator has named none either. */
export const STOCK_MODELS = {
  /** The smallest of a family that is trained to fill in the middle, since an editor cannot wait. */
  code: "Qwen/Qwen2.5-Coder-0.5B",
  embedding: "sentence-transformers/all-MiniLM-L6-v2",
  image: "stabilityai/sd-turbo",
  speech: "rhasspy/piper-voices",
  video: "Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
};

const NAME_PART = /^\w([\w.-]{0,94}\w)?$/;
const REVISION_PART = /^\w[\w.+-]*$/;
const VOICE = /^[\p{L}\d][\p{L}\w.+-]{0,95}$/u;
const MAX_REVISION_LENGTH = 128;

export function isHubRepository(repository: string): boolean {
  const parts = repository.split("/", 3);
  return parts.length <= 2 && parts.every((part) => NAME_PART.test(part) && !part.includes(".."));
}

export function isVoiceName(voice: string): boolean {
  return VOICE.test(voice);
}

export function describeName({ repository, voice, revision }: HubName): string {
  const model = voice ? `${repository}:${voice}` : repository;
  return revision === "main" ? model : `${model}@${revision}`;
}

/** As on the Hub, case does not matter in a model's name, or in an alias. */
export function isSameName(name: string, other: string | undefined): boolean {
  return name.toLowerCase() === other?.toLowerCase();
}

/** Equal for two spellings of one name. Case matters in a revision, and not in a repository. */
export function nameKey(name: HubName): string {
  return `${describeName({ ...name, revision: "main" }).toLowerCase()}@${name.revision}`;
}

/** A repository's name, in which `*` stands for any characters. */
export const NAME_PATTERN = /^[\w.*-]+(\/[\w.*-]+)?$/;

export function matchesPattern(pattern: string, repository: string): boolean {
  return new RegExp(`^${pattern.replaceAll(".", "\\.").replace(/\*+/g, ".*")}$`, "i").test(repository);
}

/** A name that passes is safe as part of a path or a URL. */
export function isHubName(name: string): boolean {
  const [model, revision = "main", ...rest] = name.split("@", 3);
  const [repository, ...voices] = model.split(":");
  return (
    rest.length === 0 &&
    isHubRepository(repository) &&
    (voices.length === 0 || (repository.includes("/") && isVoiceName(voices.join(":")))) &&
    !revision.includes("..") &&
    revision.length <= MAX_REVISION_LENGTH &&
    revision.split("/").every((part) => REVISION_PART.test(part))
  );
}

export function parseHubName(name: string): HubName {
  const [model, revision = "main"] = name.trim().split("@", 2);
  const [repository, voice] = model.split(":", 2);
  if (isHubName(name.trim())) return { repository, revision, ...(voice && { voice }) };
  throw new PilotlightError(
    "invalid_request",
    `${quote(name)} is not a model name. Use org/name or org/name@revision, as on the Hugging Face Hub.`,
    { param: "model" },
  );
}

const VILA_AUTHOR = "Efficient-Large-Model";
const BARE_VILA_NAME = /^(NVILA|VILA|LongVILA|Llama-3-VILA)[^/]*(@|$)/i;

/** What a name means to VILA's server. A name that the operator has taken means what the operator says. */
export function vilaModel(name: string, isTaken: (name: string) => boolean): { model: string; precision?: "q4" } {
  if (isTaken(name)) return { model: name };
  const base = name.replace(/-AWQ(?=@|$)/i, "");
  const model = BARE_VILA_NAME.test(base) && !isTaken(base) ? `${VILA_AUTHOR}/${base}` : base;
  return base === name ? { model } : { model, precision: "q4" };
}
