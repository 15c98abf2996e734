import type { ModelDescription } from "../../core/model-description.ts";
import type { Activations, Target } from "../../graph/target.ts";

/**
 * What a decoder computes in on a GPU, if not fp16.
 *
 * bf16 has fp32's range and three bits fewer than fp16. So it goes to the models that were trained in it, whose values
 * nothing kept within fp16's range, and not to the others, which may rely on those bits.
 */
export function activationsOf(
  { range }: Pick<ModelDescription, "range">,
  { device, precision, hasBfloat16 }: Target,
): Activations | undefined {
  if (device === "cpu" || !range) return undefined;
  if (range === "overflows fp16") return hasBfloat16 ? "bfloat16" : "float32";
  return hasBfloat16 && precision !== "fp16" ? "bfloat16" : undefined;
}
