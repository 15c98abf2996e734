import * as z from "zod";
import type { Deployment } from "../../layers/config/deployment.ts";
import { functionMachineOf } from "../../layers/config/function-pool.ts";
import { machineOf } from "../../layers/config/pool-machine.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import { describeName, type HubName } from "../../layers/core/model-name.ts";
import { BFLOAT16_CAPABILITY } from "../../layers/core/precision.ts";
import { BUILDER_VERSION } from "../../layers/graph/ops/builder.ts";
import type { Target } from "../../layers/graph/target.ts";
import { activationsOf } from "../../layers/models/describe/activations.ts";
import { isOnKernels, precisionFor } from "../../layers/models/describe/memory.ts";
import { storedFingerprints } from "../../layers/store/cache/stored-graphs.ts";
import type { Store } from "../../layers/store/store.ts";
import type { CompileOrder } from "../shared/compile-order.ts";
import { placeInPools } from "../shared/place-in-pools.ts";
import { describeStored } from "../shared/vet.ts";

/** What the state machine compiles: in a pool's `function`, and for a `worker`, whose order is a text of JSON. */
export const CompileSteps = z.object({
  function: z.object({ pool: z.string(), model: z.string() }).optional(),
  worker: z.string().optional(),
});
export type CompileSteps = z.infer<typeof CompileSteps>;

/** The graphs that a stored model's pools will ask for, and the store lacks. An ONNX export brings its own. */
export async function compileStepsOf(store: Store, name: HubName, settings: Deployment): Promise<CompileSteps> {
  try {
    const { model: description, revision } = await describeStored(store, name);
    if (!description || description.format === "onnx" || description.jobs.length === 0) return {};
    const stored = await storedFingerprints(store, revision);
    // Only a decoder is sure to be compiled at its pool's own precision.
    const isDecoder = ["text", "vision"].includes(description.kind);
    const lacks = (target: Target) => {
      const precision = precisionFor(description, target.precision);
      // Every pool's processor has our kernels. A graph that a laptop compiled without them is of no use there.
      const kernels = isOnKernels(description, target) && "native";
      const variant = [target.device, kernels, activationsOf(description, target)].filter(Boolean).join("_");
      const pattern = new RegExp(`-${isDecoder ? precision : "\\w+"}-${variant}-v${BUILDER_VERSION}$`);
      return !stored.some((fingerprint) => pattern.test(fingerprint));
    };

    const model = describeName(name);
    const placements = placeInPools(description, name.repository, settings);
    const steps: CompileSteps = {};
    for (const placed of [placements.function, placements.worker]) {
      if (placed?.engine !== "builtin") continue;
      const pool = settings.pools[placed.pool];
      const machine = pool.device === "lambda" ? functionMachineOf(pool) : machineOf(pool);
      const { device, computeCapability = Infinity } = machine;
      const precision = placed.fallbackPrecision ?? machine.precision;
      const hasBfloat16 = device === "cuda" && computeCapability >= BFLOAT16_CAPABILITY;
      if (!lacks({ device: placed.device, precision, hasBfloat16 })) continue;
      if (pool.device === "lambda") {
        steps.function = { pool: placed.pool, model };
      } else {
        const order: CompileOrder = { model, device, precision, hasBfloat16 };
        steps.worker = JSON.stringify(order);
      }
    }
    return steps;
  } catch (error) {
    if (error instanceof PilotlightError && error.status < 500) return {};
    throw error;
  }
}
