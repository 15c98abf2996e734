// An administrator's routes for what is in memory.

import * as z from "zod";
import { Hold, RunningModel } from "../../../core/usage.ts";
import { fields } from "../common/fields.ts";
import { defineRoute, EXAMPLE_MODEL } from "../common/route.ts";
import { inTime, managementOf, modelField } from "./management.ts";

/** A timer reaches no further than 24.8 days. */
const MAX_SECONDS = 24 * 86_400;
const SECONDS_FIX = "Use from a second to 24 days";

const ps = defineRoute("get", "/ps", {
  id: "listLoadedModels",
  summary: "Lists the models that are loaded, with where they run and their memory.",
  needsAdmin: true,
  replies: () => ({ json: z.object({ object: z.literal("list"), data: z.array(RunningModel) }) }),
  handle: async (context) => Response.json({ object: "list", data: await managementOf(context).ps() }),
});

const warm = defineRoute("post", "/warm", {
  id: "warmModel",
  summary: "Loads a model and holds it. On AWS that keeps a worker up, which is billed.",
  needsAdmin: true,
  body: {
    schema: fields({
      model: modelField,
      seconds: z
        .int(SECONDS_FIX)
        .min(1, SECONDS_FIX)
        .max(MAX_SECONDS, SECONDS_FIX)
        .optional()
        .describe("How long to hold it once it is loaded. By default until it is stopped, or on AWS for an hour."),
    }),
    example: { model: EXAMPLE_MODEL, seconds: 7200 },
  },
  replies: () => ({ json: Hold }),
  async handle(context) {
    const { model, seconds } = context.parseBody();
    const name = context.resolver.resolveName(model);
    const work = (signal: AbortSignal) => managementOf(context).warm(name, seconds, signal);
    return Response.json(await inTime(context, `${name} is being loaded.`, work));
  },
});

const stop = defineRoute("post", "/stop", {
  id: "stopModel",
  summary: "Ends a model's hold, and unloads it once its running answers are done.",
  needsAdmin: true,
  body: { schema: fields({ model: modelField }), example: { model: EXAMPLE_MODEL } },
  replies: () => ({ json: z.object({ stopped: z.array(z.string()).describe("Empty if it was not loaded.") }) }),
  async handle(context) {
    const name = context.resolver.resolveName(context.parseBody().model);
    const work = (signal: AbortSignal) => managementOf(context).stop(name, signal);
    return Response.json({ stopped: await inTime(context, `${name} is finishing its answers.`, work) });
  },
});

export const LOADED_MODEL_ROUTES = [ps, warm, stop];
