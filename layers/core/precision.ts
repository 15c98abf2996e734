import * as z from "zod";

/** The type of a model's weights: floats of 32 or 16 bits, or integers quantized to 8 or 4. */
export const Precision = z.enum(["fp32", "fp16", "q8", "q4"], "use fp32, fp16, q8 or q4");
export type Precision = z.infer<typeof Precision>;

/** Unless a precision is named. A model that fits only at q4 then runs at that. */
export const DEFAULT_PRECISION = "q8" satisfies Precision;

/** What the user is told of such a model. */
export const Q4_NOTE = "It runs at q4, which is less accurate, since it does not fit at q8.";

/** The least compute capability of an NVIDIA GPU that has bf16. */
export const BFLOAT16_CAPABILITY = 8;

export type Device = "cpu" | "webgpu" | "cuda";

/** A CPU has no fp16. */
export const precisionOnCpu = (precision: Precision): Precision => (precision === "fp16" ? "fp32" : precision);
