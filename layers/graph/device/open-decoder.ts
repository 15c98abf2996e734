import { CpuDecoderSession } from "../cpu/decoder-session.ts";
import { openCpuSession } from "../cpu/session.ts";
import type { DecoderShape } from "../decoder/decoder.ts";
import { cacheGroups } from "../decoder/layer-state.ts";
import { GpuDecoderSession } from "../gpu/decoder-session.ts";
import { emptyKvCache } from "../gpu/kv-cache.ts";
import { openGpuSession } from "../gpu/session.ts";
import { NativeDecoderSession, openKernelSession } from "../native/decoder-session.ts";
import { type Target, TRAITS } from "../target.ts";

type DecoderOptions = Pick<Target, "device" | "native"> & { blockCount: number; slotCount?: number; threads?: number };

/** Opens the graph that was saved in `folder`, with an empty KV cache. */
export async function openDecoder(folder: string, shape: DecoderShape, options: DecoderOptions) {
  const { device, blockCount, threads } = options;
  if (options.native) return new NativeDecoderSession(openKernelSession(folder, threads), shape, options);
  if (device === "cpu") return new CpuDecoderSession(openCpuSession(folder, threads), shape, options);
  const traits = TRAITS[device];
  const cache = await emptyKvCache(folder, shape, traits, cacheGroups(shape, traits, blockCount));
  return new GpuDecoderSession(await openGpuSession(folder, device, cache), shape, traits, blockCount);
}
