import { expect, test } from "vitest";
import { chooseDevice } from "../../layers/backends/host/choose-device.ts";

const L4 = { name: "NVIDIA L4", freeBytes: 23e9 };

/** `works` names the devices that pass their check. A software adapter passes only where one is allowed. */
function choose(requested, { card, otherHardware = false, works = [], software = false } = {}) {
  const checked = [];
  const probe = {
    nvidia: async () => card,
    hasOtherHardware: async () => otherHardware,
    async check({ device, activations }, { hardwareOnly }) {
      checked.push(device);
      const passes = works.includes(activations ?? device) || (device === "webgpu" && software && !hardwareOnly);
      return passes ? undefined : `${device} is broken.`;
    },
  };
  return chooseDevice({ device: "auto", precision: "q8", ...requested }, probe).then((choice) => ({
    ...choice,
    checked,
  }));
}

test.each([
  [{ card: L4, works: ["cuda", "webgpu"] }, "cuda", "cuda passed its check."],
  [{ card: L4, works: ["webgpu"] }, "webgpu", "cuda is broken. webgpu passed its check."],
  [{ otherHardware: true, works: ["webgpu"] }, "webgpu", "No NVIDIA GPU was found. webgpu passed its check."],
  [{ otherHardware: true, software: true }, "cpu", "No NVIDIA GPU was found. webgpu is broken."],
  [{ card: L4 }, "cpu", "cuda is broken. webgpu is broken."],
])("auto on %j takes %s and says why", async (machine, device, reason) => {
  const choice = await choose({}, machine);
  expect(choice).toMatchObject({ device, reason });
  expect(choice.card).toBe(device === "cpu" ? undefined : machine.card);
});

test("no process is started for a machine without a GPU, for fp32, or when the CPU is named", async () => {
  const gpu = { card: L4, works: ["cuda"] };
  const choices = [await choose({}), await choose({ precision: "fp32" }, gpu), await choose({ device: "cpu" }, gpu)];
  for (const choice of choices) expect(choice).toMatchObject({ device: "cpu", checked: [] });
});

test.each([
  [8.9, ["cuda", "bfloat16"], true, /passed its check.$/],
  [8.9, ["cuda"], undefined, /without bf16, in which cuda is broken/],
  [7.5, ["cuda", "bfloat16"], undefined, /passed its check.$/],
])("a card of capability %d on which %j work has bf16: %s", async (computeCapability, works, hasBfloat16, reason) => {
  const machine = { card: { ...L4, computeCapability }, works };
  expect(await choose({}, machine)).toMatchObject({
    device: "cuda",
    hasBfloat16,
    reason: expect.stringMatching(reason),
  });
  expect(await choose({ device: "cuda" }, machine)).toMatchObject({ device: "cuda", hasBfloat16 });
});

test("a named device may be a software adapter", async () => {
  expect(await choose({ device: "webgpu" }, { software: true })).toMatchObject({ device: "webgpu" });
});

test.each([
  [{ device: "cuda" }, { card: L4, works: ["webgpu"] }, /"cuda", but cuda is broken.*NVIDIA driver/],
  [{ device: "webgpu" }, { card: L4, works: ["cuda"] }, /"webgpu", but webgpu is broken.*Vulkan/],
  [{ device: "webgpu", precision: "fp32" }, { works: ["webgpu"] }, /Use fp16, q8 or q4/],
  [{ precision: "fp16" }, {}, /needs a GPU.*No GPU was found/],
])("%j on %j is refused, with no fallback", async (requested, machine, message) => {
  await expect(choose(requested, machine)).rejects.toThrow(message);
});
