import * as z from "zod";
import { Precision } from "../../layers/core/precision.ts";

/** What a mirror asks of the compiler's task: a model's graph, for a pool's workers. */
export const CompileOrder = z.object({
  model: z.string(),
  device: z.enum(["cpu", "webgpu", "cuda"]),
  precision: Precision,
  hasBfloat16: z.boolean().optional(),
});
export type CompileOrder = z.infer<typeof CompileOrder>;
