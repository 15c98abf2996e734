// A pool whose models run in a Lambda function: its settings, and what it has to run a model with.

import * as z from "zod";
import type { Machine, ModelKind } from "../core/model-description.ts";
import { DEFAULT_PRECISION, Precision } from "../core/precision.ts";
import { fields, patterns, wholeNumber } from "./json-schemas.ts";

/** The most that a new account may give a function. More would fail its first deployment. */
export const NEW_ACCOUNT_MEMORY_MIB = 3008;

/** Lambda's limit on /tmp. It is billed only while the function runs, at a fiftieth of a cent in ten minutes. */
export const FUNCTION_DISK_MIB = 10_240;

/** For the system, and for the function's own process with its downloads' buffers. */
const RESERVED_BYTES = 400e6;

/** A function has neither ffmpeg nor espeak-ng, which the other kinds need. */
export const FUNCTION_KINDS: ModelKind[] = ["text", "vision", "embedding", "rerank", "image"];

export const FunctionPool = fields({
  device: z.literal("lambda"),
  models: patterns.min(1, 'give at least one name, or "*" for all').default(["*"]),
  memorySize: wholeNumber(1024, 10_240).default(NEW_ACCOUNT_MEMORY_MIB),
  precision: Precision.exclude(["fp16"], "use fp32, q8 or q4").optional(),
});
export type FunctionPool = z.output<typeof FunctionPool>;

export function functionMachineOf({ memorySize, precision }: FunctionPool): Machine {
  const memoryBytes = memorySize * 2 ** 20 - RESERVED_BYTES;
  return {
    engines: ["builtin"],
    device: "cpu",
    memoryBytes,
    gpuCount: 0,
    precision: precision ?? DEFAULT_PRECISION,
    mayUseQ4: !precision,
    pinned: true,
    oneJobAtATime: true,
  };
}
