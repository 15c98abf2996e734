// Chooses a model's pools and engines from its description.

import { type Deployment, functionPoolsOf, type PoolSettings, workerPoolsOf } from "../../layers/config/deployment.ts";
import { FUNCTION_DISK_MIB, FUNCTION_KINDS, functionMachineOf } from "../../layers/config/function-pool.ts";
import { machineOf, smallestPool } from "../../layers/config/pool-machine.ts";
import { describeSize } from "../../layers/core/byte-size.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import type { Machine, ModelDescription, Placement } from "../../layers/core/model-description.ts";
import { requireMatchingPools } from "../../layers/fleet/pool/route.ts";
import { leastBytesOf, weightsBytesOf } from "../../layers/models/describe/memory.ts";
import { placeModel } from "../../layers/models/describe/placement.ts";
import { tooLarge } from "../../layers/models/describe/placement-errors.ts";

/** The file system's own records take some of a function's disk. */
const FUNCTION_DISK_BYTES = 0.95 * FUNCTION_DISK_MIB * 2 ** 20;

type Placed = Placement & { pool: string };

/** A request is answered at the `first` of them, unless the load has woken the worker. */
export interface Placements {
  first: Placed;
  function?: Placed;
  worker?: Placed;
}

/** The first function and the first worker that match the model and can run it. An error names a pool that could. */
export function placeInPools(model: ModelDescription, repository: string, settings: Deployment): Placements {
  const matching = requireMatchingPools(settings, repository);
  const refusals: Refusal[] = [];
  function placeIn(machines: (readonly [string, Machine])[], place: typeof placeModel): Placed[] {
    return machines.flatMap(([pool, machine]) => {
      const outcome = tryToPlace(model, machine, place);
      if (!(outcome instanceof PilotlightError)) return { ...outcome, pool };
      refusals.push({ pool, machine, error: outcome });
      return [];
    });
  }

  const functions = functionPoolsOf(matching).map(([name, pool]) => [name, functionMachineOf(pool)] as const);
  const workers = workerPoolsOf(matching).map(([name, pool]) => [name, assumedMachineOf(pool)] as const);
  const tiers = [placeIn(functions, placeInFunction), placeIn(workers, placeModel)];
  // A model falls back to q4 only if no pool holds it otherwise.
  const fitsSomewhere = tiers.flat().some(({ fallbackPrecision }) => !fallbackPrecision);
  const [small, worker] = tiers.map((tier) => tier.find((placed) => !(fitsSomewhere && placed.fallbackPrecision)));
  const first = small ?? worker;
  if (first) {
    // A GPU is not worth waking for a model that would run beside it.
    const idlesGpu = worker?.device === "cpu" && settings.pools[worker.pool].device === "gpu";
    return { first, function: small, worker: small && idlesGpu ? undefined : worker };
  }
  const nearest = refusals.reduce((best, other) =>
    other.machine.memoryBytes > best.machine.memoryBytes ? other : best,
  );
  throw explain(nearest, model, repository, settings);
}

/** A function takes only what is sure to fit. To compile a model, its disk must hold the checkpoint and the graph. */
function placeInFunction(model: ModelDescription, machine: Machine): Placement {
  const placement = placeModel(model, machine);
  const { device, memoryBytes: roomBytes } = machine;
  const precision = placement.fallbackPrecision ?? machine.precision;
  const setup = { engine: "builtin", device, precision, shards: 1, roomBytes } as const;
  const refuse = (code: "unsupported_model" | "model_too_large", message: string) =>
    new PilotlightError(code, message, { param: "model" });
  if (!FUNCTION_KINDS.includes(model.kind)) {
    throw refuse("unsupported_model", `${model.id} is a ${model.kind} model, and a function has no ffmpeg.`);
  }
  if (model.textOnly) throw refuse("unsupported_model", `In a function, ${model.id} could not see images.`);
  if (leastBytesOf(model, setup) > roomBytes) throw tooLarge(model, machine, [setup]);
  const diskBytes = model.downloadBytes + weightsBytesOf(model, setup);
  if (diskBytes <= FUNCTION_DISK_BYTES) return placement;
  const sizes = `${describeSize(diskBytes)} of disk to be compiled, and a function has ${describeSize(FUNCTION_DISK_BYTES)}`;
  throw refuse("model_too_large", `${model.id} needs ${sizes}.`);
}

interface Refusal {
  pool: string;
  machine: Machine;
  error: PilotlightError;
}

/** A `vllm` pool's flags are for its one model, and may shrink it, as `--quantization` does. So its size is not judged. */
function assumedMachineOf(pool: PoolSettings): Machine {
  const isTuned = pool.engine === "vllm" && pool.vllmArgs.length > 0;
  return { ...machineOf(pool), ...(isTuned && { memoryBytes: Infinity }) };
}

function tryToPlace(model: ModelDescription, machine: Machine, place = placeModel): Placement | PilotlightError {
  try {
    return place(model, machine);
  } catch (error) {
    if (error instanceof PilotlightError) return error;
    throw error;
  }
}

function explain({ pool, machine, error }: Refusal, model: ModelDescription, repository: string, settings: Deployment) {
  const advice = smallestPool(repository, (larger) => {
    const outcome = tryToPlace(model, larger);
    return outcome instanceof PilotlightError ? undefined : outcome;
  });
  // Nothing is installed on a pool: its settings decide which engines it has.
  const lacksEngine = error.code === "missing_program";
  if (!advice && !lacksEngine) return error;

  const needs = `${model.id} needs the engine ${model.engines.join(" or ")}, and the pool ${pool} has ${machine.engines.join(" and ")}.`;
  const sentences = [lacksEngine ? needs : error.message];
  if (machine.oneJobAtATime && error.code === "model_too_large")
    sentences.push(`The pool ${pool} is a function, whose memorySize can be raised to 10240.`);
  if (advice) {
    const { instanceType, dollarsPerHour, setting } = advice;
    sentences.push(`A ${instanceType} runs it, for about $${dollarsPerHour.toFixed(2)} an hour while it is up.`);
    if (model.downloadBytes > settings.maxModelSize) {
      sentences.push(`Raise maxModelSize above ${describeSize(model.downloadBytes)}.`);
    }
    sentences.push(`In cdk.json, put this first in "pools", and deploy: "${unusedPoolName(settings)}": ${setting}`);
  }
  return new PilotlightError(lacksEngine ? "unsupported_model" : error.code, sentences.join(" "), { param: "model" });
}

function unusedPoolName({ pools }: Deployment): string {
  let name = "large";
  for (let count = 2; name in pools; count++) name = `large-${count}`;
  return name;
}
