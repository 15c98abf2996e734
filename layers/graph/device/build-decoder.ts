import { PortableDecoder } from "../cpu/portable-decoder.ts";
import type { Decoder, DecoderShape } from "../decoder/decoder.ts";
import { GpuDecoder } from "../gpu/decoder.ts";
import { NativeDecoder } from "../native/decoder.ts";
import { GraphBuilder, type Value } from "../ops/builder.ts";
import { type Target, TRAITS } from "../target.ts";

export function buildDecoder(shape: DecoderShape, target: Target, logitsOf: (net: Decoder) => Value): GraphBuilder {
  const graph = new GraphBuilder(TRAITS[target.device].opset);
  const onCpu = target.native ? NativeDecoder : PortableDecoder;
  const net = new (target.device === "cpu" ? onCpu : GpuDecoder)(graph, shape, target);
  net.finish(logitsOf(net));
  return graph;
}
