// Serves the page that playground/build.js makes.

import type { Context } from "hono";
import pMap from "p-map";
import type { ModelResolver, Task } from "../config/model-resolver.ts";
import type { Caller } from "../core/job.ts";
import type { ModelKind } from "../core/model-description.ts";
import { isHubName } from "../core/model-name.ts";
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
    const model = await resolver.findDefault(task, async (served) => {
      const report = await check?.(served).catch(() => undefined);
      return TASK_OF_KIND[report?.kind ?? "text"] === task;
    });
    if (!model || !mayUse(caller, resolver.targetOf(model), resolver)) return undefined;
    // A local folder's path is not revealed. With a blank name, the page asks for the default.
    return [model, resolver.targetOf(model)].find((name) => isHubName(name)) ?? "";
  }
  const tasks = [...new Set(Object.values(TASK_OF_KIND))];
  const { text, ...others } = Object.fromEntries(await pMap(tasks, async (task) => [task, await nameOf(task)]));
  return { chat: text, completion: text, ...others };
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
