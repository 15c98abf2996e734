// An administrator's routes for what is on its way from the Hub to the store.

import * as z from "zod";
import { isSameName } from "../../../core/model-name.ts";
import { Download } from "../../../core/progress.ts";
import { fields } from "../common/fields.ts";
import { defineRoute, EXAMPLE_MODEL } from "../common/route.ts";
import { inTime, managementOf, modelField } from "./management.ts";

const body = { schema: fields({ model: modelField }), example: { model: EXAMPLE_MODEL } };

const list = defineRoute("get", "/downloads", {
  id: "listDownloads",
  summary: "Lists the models that are being copied into the store, and those whose copy has just failed.",
  needsAdmin: true,
  replies: () => ({ json: z.object({ object: z.literal("list"), data: z.array(Download) }) }),
  handle: async (context) => Response.json({ object: "list", data: await managementOf(context).downloads() }),
});

const start = defineRoute("post", "/downloads", {
  id: "startDownload",
  summary: "Starts copying a model into the store, as its first request would, and answers once that has begun.",
  needsAdmin: true,
  body,
  replies: () => ({ json: z.object({ model: z.string() }) }),
  async handle(context) {
    const model = context.resolver.resolveName(context.parseBody().model);
    async function begin(signal: AbortSignal): Promise<void> {
      const begun = new AbortController();
      await managementOf(context)
        .pull(model, () => begun.abort(), AbortSignal.any([signal, begun.signal]))
        .catch((error: unknown) => begun.signal.aborted || Promise.reject(error));
    }
    await inTime(context, `${model} is being looked up.`, begin);
    return Response.json({ model });
  },
});

const cancel = defineRoute("post", "/downloads/cancel", {
  id: "cancelDownload",
  summary: "Stops a download, unless a request waits for it. The next download resumes where it stopped.",
  needsAdmin: true,
  body,
  replies: () => ({ json: z.object({ waiting: z.int().describe("The requests for which it goes on.") }) }),
  async handle(context) {
    const model = context.resolver.resolveName(context.parseBody().model);
    const management = managementOf(context);
    await management.cancelDownload(model);
    const left = (await management.downloads()).filter((download) => isSameName(download.model, model));
    return Response.json({ waiting: left.reduce((sum, { waiting }) => sum + waiting, 0) });
  },
});

export const DOWNLOAD_ROUTES = [list, start, cancel];
