import { chooseDevice } from "../../layers/backends/host/choose-device.ts";
import { gpuProbe } from "../../layers/backends/host/gpu-probe.ts";
import { LocalMachine } from "../../layers/backends/host/local-machine.ts";
import type { Settings } from "../../layers/config/settings.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import { DEFAULT_PRECISION } from "../../layers/core/precision.ts";
import { machineBytes } from "../../layers/engine/load/footprint.ts";
import { cacheFolderOf } from "./store.ts";

/** The models' share of the machine's memory. The rest is for the system and the user's other programs. */
const MEMORY_SHARE = 0.8;

/** The models' share of the GPU memory that is free at the start. The rest allows for the allocator's waste. */
const GPU_MEMORY_SHARE = 0.95;

/** Finds this machine's devices and memory. Without `checksGpu`, ONNX Runtime is taken to work on any GPU that is here. */
export async function openMachine(settings: Settings, { checksGpu = settings.engines.includes("builtin") } = {}) {
  const { engines, vllmArgs, precision = DEFAULT_PRECISION, kvCacheTokens, memoryMegabytes } = settings;
  const probe = gpuProbe(cacheFolderOf(settings));
  const found = settings.device === "cpu" ? undefined : await probe.nvidia();
  if (settings.device === "cuda" && !found && !checksGpu) {
    throw new PilotlightError(
      "invalid_request",
      'The device is "cuda", but nvidia-smi lists no GPU. Check its driver.',
    );
  }
  const check = checksGpu ? probe.check : async () => undefined;
  const choice = await chooseDevice(settings, { ...probe, nvidia: async () => found, check });

  const budgetOf = (defaultBytes: number) => (memoryMegabytes ? memoryMegabytes * 1e6 : Math.floor(defaultBytes));
  const card = found && { ...found, budgetBytes: budgetOf(found.freeBytes * GPU_MEMORY_SHARE) };
  // A GPU whose memory is unknown is taken to share the machine's.
  const memoryBytes = card && choice.device !== "cpu" ? card.budgetBytes : budgetOf(machineBytes() * MEMORY_SHARE);
  const target = { device: choice.device, hasBfloat16: choice.hasBfloat16, precision, memoryBytes, kvCacheTokens };
  const machine = new LocalMachine({
    ...target,
    engines,
    vllmArgs,
    draftModels: settings.speculation === "on" ? settings.draftModels : [],
    card,
    choosesDevice: settings.device === "auto",
    mayUseQ4: !settings.precision,
  });
  return { machine, choice, target };
}
