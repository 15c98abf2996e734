import { fileParts, type ImageJob, type Progress } from "../../core/media-job.ts";
import type { ImagePipelineConfig } from "../../models/diffusion/stable-diffusion.ts";
import { finishEvent } from "../base/engine.ts";
import type { Pipeline, Work } from "../base/stepping-engine.ts";
import { checkSize, checkSteps } from "../diffusion/checks.ts";
import { denoise, progressCounter } from "../diffusion/denoise.ts";
import { randomSeed } from "../diffusion/noise.ts";
import { sliceTile, TileBlender, tilingOf } from "../diffusion/tiles.ts";
import { type ImageNetworks, unetDenoiser } from "./networks.ts";
import { encodeImage } from "./output-file.ts";
import { concatenate, encodeWindow, type PromptEmbeds, tokenize, windowCount, zerosLike } from "./prompt-encoder.ts";

/** Encodes the prompt, denoises, and decodes. An image of more than `maxPixels` is decoded in tiles. */
export function imagePipeline(
  config: ImagePipelineConfig,
  networks: ImageNetworks,
  maxPixels: number,
): Pipeline<ImageJob> {
  const { textEncoders, unet, vae } = networks;
  const { defaults, scheduler } = config;
  const { pixelsPerLatent, latentChannels } = config.vae;
  const tileSide = Math.min(defaults.size.width, defaults.size.height) / pixelsPerLatent;

  return (job) => {
    const { size = defaults.size, steps = defaults.steps, guidance = defaults.guidance, seed = randomSeed() } = job;
    checkSize(size);
    checkSteps(steps, scheduler.maxSteps);
    const [rows, columns] = [size.height, size.width].map((side) => Math.ceil(side / pixelsPerLatent));
    const latentShape = [1, latentChannels, rows, columns];
    const padded = { width: columns * pixelsPerLatent, height: rows * pixelsPerLatent };
    const tiling = tilingOf(latentShape, padded.width * padded.height > maxPixels ? tileSide : undefined);
    const passes = scheduler.setTimesteps(steps).timesteps.length;
    // Progress is in the steps that were asked for, though a scheduler may take more passes, and decoding follows.
    const inSteps = (event: Progress) => {
      return { ...event, done: Math.min(steps, Math.round((event.done * steps) / passes)), total: steps };
    };

    // Without classifier-free guidance the negative prompt is ignored, as in diffusers.
    const isGuided = guidance > 1 && !config.unet.config.time_cond_proj_dim;
    const prompt = tokenize(textEncoders, "prompt", job.prompt);
    const negativePrompt = tokenize(textEncoders, "negative_prompt", isGuided ? (job.negativePrompt ?? "") : "");
    // Guidance subtracts one prediction from the other, so the prompts are padded to the same length.
    const windows = Math.max(windowCount(textEncoders, prompt), windowCount(textEncoders, negativePrompt));

    /** Yields between windows, so that a long prompt holds up no other job. */
    function* encodePrompt(tokenized: number[][]): Generator<Progress, PromptEmbeds> {
      const encoded = [];
      for (let window = 0; window < windows; window++) {
        if (window > 0) yield { type: "progress", choice: 0, done: 0, total: steps };
        encoded.push(encodeWindow(textEncoders, tokenized, window));
      }
      return concatenate(encoded);
    }

    async function* work(): Work {
      const embeds = [yield* encodePrompt(prompt)];
      const isZeros = config.forceZerosForEmptyPrompt && job.negativePrompt === undefined;
      if (isGuided) embeds.push(isZeros ? zerosLike(embeds[0]) : yield* encodePrompt(negativePrompt));
      const denoisers = embeds.map((each) =>
        unetDenoiser(unet, config.unet.config, { ...each, size: padded, guidance }),
      );

      for (let choice = 0; choice < job.count; choice++) {
        const nextPass = progressCounter(choice, passes);
        const progress = () => inSteps(nextPass());
        yield progress();
        const run = { latentShape, seed: (seed | 0) + choice, schedule: scheduler.setTimesteps(steps), guidance };
        const latents = yield* denoise({ ...run, denoisers, progressUnit: "step" }, progress);
        const image = new TileBlender(size, pixelsPerLatent, tiling);
        for (const tile of tiling.tiles) {
          image.add(tile, vae({ latents: sliceTile(tile, latents) }).pixels.data);
          yield progress();
        }
        yield* fileParts(choice, `image/${job.format}`, await encodeImage(image.bytes, size, job));
        yield finishEvent(choice);
      }
    }
    const ignored = job.negativePrompt && !isGuided ? ["negative_prompt"] : undefined;
    return { promptTokens: prompt[0].length, ignored, work: work() };
  };
}
