import { PilotlightError, quote } from "./errors.ts";

export interface HubName {
  /** `org/name`, or an old one-part name, in the case that was typed. */
  repository: string;
  revision: string;
  /** One of a repository's models: a GGUF's quantization, or a Piper voice. It is written `org/name:tag@revision`. */
  tag?: string;
}

const NAME_PART = /^\w([\w.-]{0,94}\w)?$/;
const REVISION_PART = /^\w[\w.+-]*$/;
const TAG_PART = /^[\p{L}\d][\p{L}\w.+-]*$/u;
const MAX_REVISION_LENGTH = 128;
/** URL-encoded, a tag names a folder in the store. */
const MAX_TAG_LENGTH = 200;

/** What Ollama's clients add to a name that has no tag. */
const DEFAULT_TAG = /^latest$/i;

const HUB_HOST = /^(?:https?:\/\/)?(?:www\.)?(?:huggingface\.co|hf\.co)\/|^hf:\/\/(?:models\/)?/i;

const OTHER_PAGES = ["datasets", "spaces", "collections", "papers", "docs", "blog", "models"];

/** An old one-part name is followed directly by its page. */
const REPOSITORY = /^[^/]*(\/(?!(tree|blob|resolve)\/)[^/]+)?/;
const PAGE = /^\/(?:tree|blob|resolve|raw|commits?)\/(?<revision>refs\/(?:pr|convert)\/[^/]+|[^/]+)\/?(?<file>.*)/;

export function isHubRepository(repository: string): boolean {
  const parts = repository.split("/", 3);
  return parts.length <= 2 && parts.every((part) => NAME_PART.test(part) && !part.includes(".."));
}

/** A tag may be a file's path in the repository. */
export function isTag(tag: string): boolean {
  return tag.split("/").every((part) => TAG_PART.test(part)) && encodeURIComponent(tag).length <= MAX_TAG_LENGTH;
}

function isRevision(revision: string): boolean {
  const isShort = revision.length <= MAX_REVISION_LENGTH;
  return isShort && !revision.includes("..") && revision.split("/").every((part) => REVISION_PART.test(part));
}

export function describeName({ repository, tag, revision }: HubName): string {
  const model = tag ? `${repository}:${tag}` : repository;
  return revision === "main" ? model : `${model}@${revision}`;
}

/** As on the Hub, case does not matter in a model's name, or in an alias. */
export function isSameName(name: string, other: string | undefined): boolean {
  return name.toLowerCase() === other?.toLowerCase();
}

/** A key that is equal for two spellings of one name. Case matters in a revision, and not in a repository. */
export function nameKey(name: HubName): string {
  return `${describeName({ ...name, revision: "main" }).toLowerCase()}@${name.revision}`;
}

/** A repository's name or address, in which `*` stands for any characters. */
export const NAME_PATTERN = new RegExp(String.raw`^(${HUB_HOST.source})?[\w.*-]+(/[\w.*-]+)?$`, "i");

export function withoutHost(pattern: string): string {
  return pattern.replace(HUB_HOST, "");
}

export function matchesPattern(pattern: string, repository: string): boolean {
  return new RegExp(`^${withoutHost(pattern).replaceAll(".", "\\.").replace(/\*+/g, ".*")}$`, "i").test(repository);
}

export function isHubName(text: string): boolean {
  return readName(text) !== undefined;
}

/**
 * Parses a model's name, or the address of any of its pages on the Hub, or on the Hub at `hubUrl`.
 * The result is safe as part of a path or a URL.
 */
export function parseHubName(text: string, hubUrl?: string): HubName {
  const name = readName(text.trim(), hubUrl);
  if (name) return name;
  const forms = "org/name, org/name:quantization or org/name@revision, or the address of its page";
  const message = `${quote(text)} is not a model name. Use ${forms} on the Hugging Face Hub.`;
  throw new PilotlightError("invalid_request", message, { param: "model" });
}

function readName(text: string, hubUrl?: string): HubName | undefined {
  const [model, revision = "main", ...revisions] = nameInAddress(text, hubUrl).split("@", 3);
  const [repository, tag, ...tags] = model.split(":", 3);
  const isValid =
    revisions.length + tags.length === 0 &&
    isHubRepository(repository) &&
    // Written out again, such a name would be read as another, which the allow list has not seen.
    !HUB_HOST.test(repository) &&
    (tag === undefined || (repository.includes("/") && isTag(tag))) &&
    isRevision(revision);
  if (!isValid) return undefined;
  return tag === undefined || DEFAULT_TAG.test(tag) ? { repository, revision } : { repository, revision, tag };
}

/** The name that an address stands for, not yet validated: empty if it is no model's. Other text is its own name. */
function nameInAddress(text: string, hubUrl?: string): string {
  const start = hubUrl && text.startsWith(`${hubUrl}/`) ? `${hubUrl}/` : text.match(HUB_HOST)?.[0];
  if (start === undefined) return text.replace(/^([^/]+\/[^/]+)\/$/, "$1");

  const [address] = text.slice(start.length).split("#", 1);
  const [encodedPath, query] = address.split("?", 2);
  const path = decoded(encodedPath).replace(/\/$/, "");
  if (OTHER_PAGES.includes(path.split("/", 1)[0])) return "";
  const [repository] = path.match(REPOSITORY) ?? [""];
  // What follows a tag or a revision is part of it, slashes and all.
  if (/[:@]/.test(repository)) return path;

  const { revision, file } = path.slice(repository.length).match(PAGE)?.groups ?? {};
  const shown = new URLSearchParams(query).get("show_file_info") ?? file;
  const tag = shown?.endsWith(".gguf") ? `:${shown}` : "";
  return `${repository}${tag}${revision ? `@${revision}` : ""}`;
}

function decoded(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    return "";
  }
}

/** A name without its revision, in lower case. */
export function stemOf(name: string): string {
  return (isHubName(name) ? describeName({ ...parseHubName(name), revision: "main" }) : name).toLowerCase();
}
