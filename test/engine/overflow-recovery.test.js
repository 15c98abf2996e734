import { expect, test } from "vitest";
import { totalBytesOf } from "../../layers/engine/load/footprint.ts";
import { overflowRecovery } from "../../layers/engine/text/overflow-recovery.ts";

/** A graph of 100 bytes, or 200 in fp32, beside a draft model of 30. The host grants up to `freeBytes`. */
async function recover({ freeBytes, check = async () => {} }) {
  const asked = [];
  async function request({ footprint }) {
    if (!footprint) return;
    asked.push(totalBytesOf(footprint));
    if (asked.at(-1) > freeBytes) throw new Error("No room.");
  }
  const find = async ({ options }) => ({ sizeBytes: options.activations ? 200 : 100, open: async () => ({}) });
  const loader = { footprint: { weightsBytes: 130, kvCacheBytes: 5, overheadBytes: 2 }, graphBytes: 100, find, check };
  const { isWider } = await overflowRecovery({ options: {}, hooks: { request } }, loader)();
  return { isWider, asked };
}

test("a wider graph is opened only once the host has reserved it, with the draft model", async () => {
  expect(await recover({ freeBytes: 237 })).toEqual({ isWider: true, asked: [237] });
  expect(await recover({ freeBytes: 236 })).toEqual({ isWider: false, asked: [237, 137] });
});

test("the memory of a wider graph that fails its check is given back", async () => {
  const check = () => Promise.reject(new Error("It computes wrongly."));
  expect(await recover({ freeBytes: 999, check })).toEqual({ isWider: false, asked: [237, 137] });
});
