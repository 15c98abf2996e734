// What a pool's worker has to run a model with, and the cheapest pool for a model.

import type { Machine, Placement } from "../core/model-description.ts";
import { DEFAULT_PRECISION } from "../core/precision.ts";
import type { PoolSettings } from "./deployment.ts";
import { DOLLARS_PER_HOUR, gpuMemoryMibOf, leastMemoryGibOf } from "./instance-type.ts";
import { enginesOf, gpuCountOf, type PoolShape } from "./pool-engines.ts";

/** A little under what a worker gives its models, since the driver and the system take some of the listed memory. */
const MEMORY_SHARE = { gpu: 0.93, cpu: 0.75, besideGpu: 0.47 };

/** Of the GPUs that CUDA 13 supports, only the T4 is too old for some models. */
const T4_CAPABILITY = 7.5;

/**
 * A T4 has no FlashAttention. ONNX Runtime's other kernel copies a layer's keys and values for every query head, which
 * the built-in engine's memory plan leaves out. With a full KV cache, that is 1.3 GB for Qwen2.5-7B.
 */
const T4_ATTENTION_BYTES = 2e9;

const [CHEAPEST] = Object.keys(DOLLARS_PER_HOUR);

export interface PoolAdvice extends Placement {
  instanceType: string;
  /** On demand, in us-east-1. */
  dollarsPerHour: number;
  /** The pool, as it is written under `pools` in cdk.json. */
  setting: string;
}

/** The least of a pool's instance types. A GPU of unknown size has no limit here, and its worker judges what fits. */
export function machineOf(pool: PoolShape & Pick<PoolSettings, "precision">): Machine {
  const { device, instanceTypes, precision = DEFAULT_PRECISION } = pool;
  const gpuCount = gpuCountOf(pool);
  const mibOf = (type: string) =>
    device === "gpu" ? gpuCount * (gpuMemoryMibOf(type) ?? Infinity) : 1024 * leastMemoryGibOf(type);
  const memoryBytes = Math.floor(MEMORY_SHARE[device] * 2 ** 20 * Math.min(...instanceTypes.map(mibOf)));
  const cpuMemoryBytes = Math.floor(
    MEMORY_SHARE.besideGpu * 2 ** 30 * Math.min(...instanceTypes.map(leastMemoryGibOf)),
  );
  const isT4 = instanceTypes.some((type) => type.startsWith("g4dn."));
  const computeCapability = isT4 ? T4_CAPABILITY : undefined;
  const hardware = { device: device === "gpu" ? "cuda" : "cpu", memoryBytes, gpuCount, computeCapability } as const;
  return {
    ...hardware,
    ...(device === "gpu" && { cpuMemoryBytes }),
    ...(device === "gpu" && isT4 && { builtinMemoryBytes: memoryBytes / gpuCount - T4_ATTENTION_BYTES }),
    engines: enginesOf(pool),
    precision,
    mayUseQ4: !pool.precision,
    pinned: true,
  };
}

/** The cheapest GPU pool that serves a model at the default precision. `place` gives nothing for a machine that cannot. */
export function smallestPool(id: string, place: (machine: Machine) => Placement | undefined): PoolAdvice | undefined {
  for (const [instanceType, dollarsPerHour] of Object.entries(DOLLARS_PER_HOUR)) {
    const placement = place(machineOf({ device: "gpu", engine: "auto", instanceTypes: [instanceType] }));
    // A larger GPU is not worth its price to a model that would run beside it.
    if (!placement || placement.fallbackPrecision || (placement.device === "cpu" && instanceType !== CHEAPEST))
      continue;
    const [repository] = id.split(/[:@]/);
    const setting = `{ "instanceTypes": ["${instanceType}"], "models": [${JSON.stringify(repository)}] }`;
    return { ...placement, instanceType, dollarsPerHour, setting };
  }
  return undefined;
}
