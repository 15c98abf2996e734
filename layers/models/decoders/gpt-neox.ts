import * as z from "zod";
import type { Decoder } from "../../graph/decoder/decoder.ts";
import type { Value } from "../../graph/ops/builder.ts";
import { fused } from "../../graph/ops/network.ts";
import type { Checkpoint } from "../../graph/weights/checkpoint.ts";
import { type Architecture, activation, positive } from "../common/architecture.ts";
import { lmHeadWeight, parametersOf, splitInterleaved } from "../common/parameters.ts";
import { AnyScaling, fraction, ropeOf } from "../common/rope.ts";
import { SizesConfig, shapeOf } from "./llama-family.ts";

const Config = SizesConfig.extend({
  hidden_act: activation.default("gelu"),
  layer_norm_eps: positive.default(1e-5),
  rotary_emb_base: positive.default(10_000),
  rotary_pct: fraction.default(0.25),
  rope_scaling: AnyScaling.nullish(),
  rope_parameters: AnyScaling.nullish(),
  use_parallel_residual: z.boolean().default(true),
  attention_bias: z.boolean().default(true),
  tie_word_embeddings: z.boolean().default(false),
});

/** Pythia up to 160M. 70M overflows a GPU's attention, and loses 0.01 nats just by rounding its inputs to fp16. */
const SMALL_PYTHIA = { vocabularySize: 50_304, maxWidth: 768 };

/** Parallel attention and MLP, each with its own norm, and partial RoPE. */
export const gptNeox: Architecture = Config.transform((config) => {
  const { hidden_size: width, intermediate_size: mlpWidth } = config;
  const needsFp32Attention = config.vocab_size === SMALL_PYTHIA.vocabularySize && width <= SMALL_PYTHIA.maxWidth;
  const shape = { ...shapeOf(config), needsFp32Attention };
  const { rotary_emb_base: rope_theta, rotary_pct: partial_rotary_factor } = config;
  const rope = ropeOf({ ...config, rope_theta, partial_rotary_factor }, shape);

  function forward(net: Decoder, checkpoint: Checkpoint): Value {
    const norm = (x: Value, name: string) =>
      net.layerNorm(x, parametersOf(checkpoint, name, [width], true), config.layer_norm_eps);

    function attention(x: Value, name: string): Value {
      const byHead = parametersOf(checkpoint, `${name}.query_key_value`, [3 * width, width], config.attention_bias);
      const attended = net.attend(net.linear(x, fused(splitInterleaved(byHead, shape.headSize))), { rope });
      return net.linear(attended, parametersOf(checkpoint, `${name}.dense`, [width, width], config.attention_bias));
    }

    function mlp(x: Value, name: string): Value {
      const wide = net.linear(x, parametersOf(checkpoint, `${name}.dense_h_to_4h`, [mlpWidth, width], true));
      const hidden = net.activate(wide, config.hidden_act);
      return net.linear(hidden, parametersOf(checkpoint, `${name}.dense_4h_to_h`, [width, mlpWidth], true));
    }

    const embeddings = checkpoint.get("gpt_neox.embed_in.weight", [config.vocab_size, width]);
    let x = net.embed(net.tokens, embeddings);
    for (let index = 0; index < shape.layers; index++) {
      const layer = `gpt_neox.layers.${index}`;
      const attended = net.add(x, attention(norm(x, `${layer}.input_layernorm`), `${layer}.attention`));
      const mlpInput = config.use_parallel_residual ? x : attended;
      x = net.add(attended, mlp(norm(mlpInput, `${layer}.post_attention_layernorm`), `${layer}.mlp`));
    }
    const head = lmHeadWeight(checkpoint, embeddings, config.tie_word_embeddings, "embed_out");
    return net.lmHead(norm(net.scored(x), "gpt_neox.final_layer_norm"), head);
  }

  return { shape, forward };
});
