import { join } from "node:path";
import { openConvSession, type SessionOptions } from "../../graph/conv/session.ts";
import { featureCacheNames } from "../../graph/conv/video-network.ts";
import { type CopyingSession, type Floats, list, type Tensors } from "../../graph/runtime.ts";
import { rowsOf } from "../../graph/weights/rows.ts";
import type { VideoPipelineConfig } from "../../models/diffusion/wan.ts";
import { patchify, ropeTables, unpatchify } from "../../models/diffusion/wan-patches.ts";
import type { DecoderStage } from "../../models/diffusion/wan-vae.ts";
import type { Denoiser } from "../diffusion/denoise.ts";
import { timestepEmbedding } from "../diffusion/timestep-embedding.ts";
import { stageFolder } from "./graphs.ts";
import { PROMPT_TOKENS } from "./shape.ts";

/** Takes one video's frames in order, each `[1, channels, height, width]`, and gives what each decodes to. */
type FrameDecoder = (frame: Floats) => Floats[];

export interface VideoNetworks {
  /** A prompt's hidden states, padded with zeros, which the transformer attends to as well. */
  encodePrompt(tokens: number[]): Floats;
  denoiser(promptEmbeds: Floats): Denoiser;
  newDecoder(): FrameDecoder;
}

export function openNetworks(config: VideoPipelineConfig, folder: string, options: SessionOptions): VideoNetworks {
  const open = (name: string, device = options.device) => openConvSession(join(folder, name), { ...options, device });
  const [embeddings, encoder, transformer] = [open("embeddings", "cpu"), open("encoder"), open("transformer")];
  const stageSessions = config.vae.stages.map((_, index) => open(stageFolder(index)));
  const { patchSide, headSize, textWidth, timeWidth } = config.transformer;

  return {
    encodePrompt(tokens) {
      const { embedded } = embeddings({ tokens: list(tokens) });
      const data = new Float32Array(PROMPT_TOKENS * textWidth);
      data.set(encoder({ embedded, offsets: config.textEncoder.relativePositions(tokens.length) }).states.data);
      return { data, shape: [PROMPT_TOKENS, textWidth] };
    },
    denoiser: (text) => (latents, timestep) => {
      const time = timestepEmbedding(timestep, timeWidth, { flipSinToCos: true, freqShift: 0 });
      const rope = ropeTables(latents.shape, patchSide, headSize);
      const { velocity } = transformer({ patches: patchify(latents, patchSide), ...rope, time, text });
      return unpatchify(velocity.data, latents.shape, patchSide);
    },
    newDecoder() {
      const decoders = config.vae.stages.map((stage, index) => stageDecoder(stage, stageSessions[index]));
      return (frame) => decoders.reduce((frames, decode) => frames.flatMap(decode), [frame]);
    },
  };
}

/** Keeps the stage's feature cache: each causal convolution's input in the last two frames, which starts as zeros. */
function stageDecoder({ cachedChannels, upscale, doublesFrames }: DecoderStage, session: CopyingSession): FrameDecoder {
  const names = cachedChannels.map((_, index) => featureCacheNames(index));
  const cache: Tensors = {};
  let framesSeen = 0;
  return (frame) => {
    if (framesSeen++ === 0 && doublesFrames) return [frame];
    const [height, width] = frame.shape.slice(2).map((side) => side * upscale);
    for (const [index, { older, previous }] of names.entries()) {
      const channels = cachedChannels[index];
      cache[previous] ??= { data: new Float32Array(channels * height * width), shape: [1, channels, height, width] };
      cache[older] ??= cache[previous];
    }
    const { next, ...outputs } = session({ frame, ...cache });
    for (const { older, previous, current } of names)
      [cache[older], cache[previous]] = [cache[previous], outputs[current]];
    return doublesFrames ? rowsOf(next.data, frame.data.length).map((data) => ({ ...frame, data })) : [next];
  };
}
