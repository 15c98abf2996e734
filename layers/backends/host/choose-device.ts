import type { Settings } from "../../config/settings.ts";
import { PilotlightError } from "../../core/errors.ts";
import { BFLOAT16_CAPABILITY, DEFAULT_PRECISION, type Device } from "../../core/precision.ts";
import type { Gpu, Target } from "../../graph/target.ts";
import type { Card, GpuProbe } from "./gpu-probe.ts";

export interface DeviceChoice {
  device: Device;
  /** Why this device was chosen, for the log and for `doctor`. */
  reason: string;
  /** Known only for an NVIDIA GPU. */
  card?: Card;
  /** Set if the device has passed its check in bf16. */
  hasBfloat16?: boolean;
}

type Requested = Pick<Settings, "device" | "precision">;

const FIXES: Record<Gpu, string> = {
  cuda: "It needs an NVIDIA driver, CUDA 13's libraries, and onnxruntime-node installed with its CUDA provider.",
  webgpu: "It needs an adapter with 16-bit floats, and on Linux a Vulkan loader.",
};

/** A device that is named is used or refused, and never replaced by another. */
export async function chooseDevice(requested: Requested, probe: GpuProbe): Promise<DeviceChoice> {
  const choice = await (requested.device === "auto"
    ? bestDevice(requested, probe)
    : namedDevice(requested.device, requested, probe));
  if (choice.device === "cpu" && requested.precision === "fp16") {
    refuse(`--precision is "fp16", which needs a GPU, and the device is the CPU. ${choice.reason} Use fp32, q8 or q4.`);
  }
  return choice;
}

async function namedDevice(
  device: Device,
  { precision = DEFAULT_PRECISION }: Requested,
  probe: GpuProbe,
): Promise<DeviceChoice> {
  const reason = "It was asked for.";
  if (device === "cpu") return { device, reason };
  if (precision === "fp32") refuse(`--precision is "fp32", which ${device} cannot run. Use fp16, q8 or q4.`);
  const card = await probe.nvidia();
  const { problem, notes, hasBfloat16 } = await check({ device, precision }, card, probe, { hardwareOnly: false });
  if (problem) refuse(`The device is "${device}", but ${problem} ${FIXES[device]}`);
  return { device, reason: [reason, ...notes].join(" "), card, hasBfloat16 };
}

async function bestDevice({ precision = DEFAULT_PRECISION }: Requested, probe: GpuProbe): Promise<DeviceChoice> {
  if (precision === "fp32") return { device: "cpu", reason: "Only the CPU runs fp32." };
  const card = await probe.nvidia();
  // Most machines have no GPU, and their start should not wait for the check's child process.
  if (!card && !(await probe.hasOtherHardware())) return { device: "cpu", reason: "No GPU was found." };

  const problems = card ? [] : ["No NVIDIA GPU was found."];
  for (const device of card ? (["cuda", "webgpu"] as const) : (["webgpu"] as const)) {
    const { problem, notes, hasBfloat16 } = await check({ device, precision }, card, probe, { hardwareOnly: true });
    if (!problem)
      return { device, reason: [...problems, `${device} passed its check.`, ...notes].join(" "), card, hasBfloat16 };
    problems.push(problem);
  }
  return { device: "cpu", reason: problems.join(" ") };
}

/** A card that should have bf16 is checked in it first, and does without if that fails. */
async function check(
  target: Target,
  card: Card | undefined,
  probe: GpuProbe,
  options: { hardwareOnly: boolean },
): Promise<{ problem?: string; notes: string[]; hasBfloat16?: boolean }> {
  const notes: string[] = [];
  if (target.device === "cuda" && (card?.computeCapability ?? 0) >= BFLOAT16_CAPABILITY) {
    const problem = await probe.check({ ...target, activations: "bfloat16" }, options);
    if (!problem) return { notes, hasBfloat16: true };
    notes.push(`It does without bf16, in which ${problem}`);
  }
  return { problem: await probe.check(target, options), notes };
}

function refuse(message: string): never {
  throw new PilotlightError("invalid_request", message);
}
