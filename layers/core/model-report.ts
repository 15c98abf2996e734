// What `pilotlight check --json` prints, and what `GET /check` answers.

import * as z from "zod";
import { ENGINE_NAMES, MODEL_KINDS } from "./model-description.ts";

/** A function, since only the OpenAPI document needs the schema itself. */
export function modelReportSchema() {
  const Engine = z.enum(ENGINE_NAMES);
  return z.object({
    id: z.string(),
    kind: z.enum(MODEL_KINDS),
    otherTask: z
      .string()
      .optional()
      .describe("Its class, if it is of no kind, as a classifier. It only resembles `kind`."),
    engines: z.array(Engine).describe("Those that can run it on some machine, best first. Empty if none can."),
    refusals: z.partialRecord(Engine, z.string()).describe("The reason, for each of the others."),
    here: z
      .object({
        engines: z.array(Engine).describe("Those of `engines` that are installed."),
        engine: Engine.optional().describe("The one that would run it."),
        fallbackPrecision: z.literal("q4").optional().describe("Set if it would run at this, since q8 does not fit."),
        memoryBytes: z.number().optional(),
        draft: z
          .object({ id: z.string(), downloadBytes: z.int(), stored: z.boolean(), memoryBytes: z.number() })
          .optional()
          .describe("The draft model that is named for it. Its memory is part of the figure above."),
        contextTokens: z.int().optional().describe("As much of the context as fits."),
        reason: z.string().optional().describe("Why none would, and what would serve it."),
      })
      .describe("This machine, or this deployment's pools."),
    format: z.string().optional(),
    architecture: z.string().optional(),
    base: z.string().optional().describe("If it is a LoRA adapter, its base. The rest is of both together."),
    quantization: z.string().optional(),
    quantizations: z
      .array(z.string())
      .optional()
      .describe("All that a GGUF repository has, unless the model is stored."),
    contextTokens: z.int().optional(),
    downloadBytes: z.int(),
    stored: z.boolean().describe("Whether there is nothing left to download."),
    gated: z.string().optional().describe("What to do, if the Hub withholds the files. The rest is then an estimate."),
    note: z.string().optional().describe("A doubt about the answer."),
    memoryBytes: z.record(z.string(), z.number()).describe("An estimate for each precision that it can run at."),
    pool: z
      .object({
        instanceType: z.string(),
        engine: Engine,
        dollarsPerHour: z.number().describe("On demand in us-east-1, while a worker is up."),
        setting: z.string().describe("The pool, as it is written under `pools` in cdk.json."),
      })
      .optional()
      .describe("The cheapest pool on AWS that holds it."),
  });
}

export type ModelReport = z.infer<ReturnType<typeof modelReportSchema>>;

/** Reports on a model by its resolved name. It reads no weight and stores nothing. */
export type CheckModel = (model: string) => Promise<ModelReport>;
