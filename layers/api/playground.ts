// Serves the page that playground/build.js makes.

import { scrypt } from "node:crypto";
import { promisify } from "node:util";
import type { Context } from "hono";
import pMap from "p-map";
import type { ModelResolver, Task } from "../config/model-resolver.ts";
import type { Caller } from "../core/job.ts";
import type { ModelKind } from "../core/model-description.ts";
import { isHubName, isSameName, parseHubName } from "../core/model-name.ts";
import type { CheckModel } from "../core/model-report.ts";
import { mayUse } from "../keys/allowed-models.ts";
import { ANONYMOUS } from "../keys/key.ts";
import type { KeyManager } from "../keys/key-manager.ts";
import type { ModelManagement } from "./dialects/common/route.ts";

/** The page reaches only this server, and the browser refuses to parse any string as HTML. */
const CSP = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  "font-src data:",
  "img-src data: blob:",
  "media-src blob:",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join("; ");

const HEADERS = {
  "content-security-policy": CSP,
  "cross-origin-opener-policy": "same-origin",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "cache-control": "no-cache",
};

/** The page's files are the same on every server, so they need no key. */
export const PLAYGROUND_FILES = ["/", "/playground/main.js", "/playground/main.css"];

export async function playgroundFile(context: Context): Promise<Response> {
  // The files are a module, so that the Lambda bundle includes them. It is imported on first use.
  const { default: files } = await import("#playground");
  const { type, text } = files[context.req.path];
  return context.body(text, 200, { ...HEADERS, "content-type": `${type}; charset=utf-8` });
}

/** The task that a model of each kind does. */
const TASK_OF_KIND: Record<ModelKind, Task> = {
  text: "text",
  vision: "text",
  embedding: "embedding",
  rerank: "rerank",
  transcription: "transcription",
  speech: "speech",
  image: "image",
  video: "video",
};

/** The model that each tab begins with: the one that a request would get if it named none. */
export async function playgroundModels(resolver: ModelResolver, caller: Caller, check?: CheckModel): Promise<object> {
  async function nameOf(task: Task): Promise<string | undefined> {
    let isUnknown = false;
    const model = await resolver.findDefault(task, async (served) => {
      if (!check) return task === "text";
      const report = await check(served).catch(() => undefined);
      isUnknown = !report;
      return !report || TASK_OF_KIND[report.kind] === task;
    });
    if (!model || !mayUse(caller, resolver.targetOf(model), resolver)) return undefined;
    // With a blank name, the page asks for the default. That hides a folder's path, and guesses at no model's kind.
    if (isUnknown) return "";
    return [model, resolver.targetOf(model)].find((name) => isHubName(name)) ?? "";
  }
  const tasks = [...new Set(Object.values(TASK_OF_KIND))];
  const { text, ...others } = Object.fromEntries(await pMap(tasks, async (task) => [task, await nameOf(task)]));
  return { chat: text, completion: text, ...others };
}

/** For a tab whose request cannot stream. It tells a key no more than a stream for that model would. */
export async function playgroundDownload(model: string, management?: ModelManagement): Promise<object> {
  const repositoryOf = (name: string) => (isHubName(name) ? parseHubName(name).repository : name);
  const downloads = (await management?.downloads()) ?? [];
  const found = downloads.find((each) => !each.error && isSameName(repositoryOf(each.model), repositoryOf(model)));
  return found ? { doneBytes: found.doneBytes, totalBytes: found.totalBytes } : {};
}

const slowHash = promisify<string, string, number, Buffer>(scrypt);

/**
 * The ids under which browsers keep each key's work, and which stay on their disks. A key from the settings may be
 * a weak one, so the hash is slow: testing a guess against an id takes longer than asking the server.
 */
export function storageIds(): (caller: Caller) => Promise<string> {
  const known = new Map([[ANONYMOUS.id, ""]]);
  return async ({ id }) => {
    const storageId = known.get(id) ?? (await slowHash(id, "playground storage", 6)).toString("hex");
    known.set(id, storageId);
    return storageId;
  };
}

/** What the page shows a key. Each route checks the key for itself. */
export async function playgroundAccess(
  caller: Caller,
  keys: KeyManager,
  management?: ModelManagement,
  check?: CheckModel,
): Promise<object> {
  const { name, isAdmin, models, tokensPerDay, concurrency } = caller;
  return {
    caller: caller === ANONYMOUS ? undefined : { name, admin: isAdmin, models, tokensPerDay, concurrency },
    admin: isAdmin,
    checksModels: check !== undefined,
    managesModels: isAdmin && management !== undefined,
    hasWorkers: isAdmin && management?.workers !== undefined,
    whyKeysAreReadOnly: isAdmin ? await keys.whyReadOnly() : undefined,
  };
}
