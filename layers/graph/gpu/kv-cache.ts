import { constants, open } from "node:fs/promises";
import { join } from "node:path";
import { cacheNames, type DecoderShape } from "../decoder/decoder.ts";
import { type CacheGroup, shapeIn } from "../decoder/layer-state.ts";
import { ELEMENT_TYPES } from "../ops/onnx.ts";
import type { DeviceTraits, Target } from "../target.ts";
import { elementCount } from "../weights/weight.ts";

const ZEROS_FILE = "zeros.bin";

/** The type of attention and of the KV cache. */
export function attentionFloats({ activations }: Pick<Target, "activations">): "float16" | "bfloat16" {
  return activations === "bfloat16" ? activations : "float16";
}

/**
 * The binding cannot keep a tensor on the device between runs, but the runtime keeps a graph's initializers there.
 * So the KV cache is declared as weights, all read from one sparse file of zeros beside the graph, and attention then
 * writes into them. Nothing promises that this works, which is why known-answer.ts checks it.
 */
export async function emptyKvCache(folder: string, decoder: DecoderShape, traits: DeviceTraits, groups: CacheGroup[]) {
  const { floats, blockTokens } = traits;
  const tensors = groups.flatMap((group) => {
    const { kvHeads, headSize } = shapeIn(decoder, group.state);
    const shape = [group.blockCount, blockTokens, kvHeads, headSize];
    const data = { location: ZEROS_FILE, offset: 0, length: elementCount(shape) * ELEMENT_TYPES[floats].bytes };
    return group.layers.flatMap(cacheNames).map((name) => ({ name, type: floats, shape, data }));
  });
  const largestBytes = Math.max(...tensors.map(({ data }) => data.length));
  // Writing the last byte can only lengthen the file, which others may be reading.
  const file = await open(join(folder, ZEROS_FILE), constants.O_WRONLY | constants.O_CREAT);
  await file.write(Uint8Array.of(0), 0, 1, largestBytes - 1).finally(() => file.close());
  return tensors;
}
