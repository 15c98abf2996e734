// More rows of TINY_MODELS: the wrappers of multimodal models, and Gemma 4, Granite, OLMo, GLM-4 and Ministral 3.

import { TINY_HYBRIDS } from "./tiny-hybrids.js";

const SIZES = {
  vocab_size: 300,
  hidden_size: 64,
  intermediate_size: 88,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  max_position_embeddings: 512,
  pad_token_id: null,
};
const TOWER = { hidden_size: 8, intermediate_size: 8, num_hidden_layers: 1, num_attention_heads: 1, patch_size: 2 };
const QWEN_TOWER = { hidden_size: 8, intermediate_size: 8, depth: 1, num_heads: 1, patch_size: 2, out_hidden_size: 64 };
const MROPE = { mrope_section: [2, 3, 3] };

const YARN = { rope_type: "yarn", factor: 8, original_max_position_embeddings: 64 };

const GEMMA4 = { ...SIZES, pad_token_id: 0, head_dim: 16, sliding_window: 24, final_logit_softcapping: 7.5 };
const [SLIDING, FULL] = ["sliding_attention", "full_attention"];
/** Gemma 4 leaves the scale of its scores to the QK norm. */
const GEMMA4_GAINS = { "q_norm.weight": 0.3, layer_scalar: 0.7 };

const wrapper = (model_type, name, fields) => ({
  model_type,
  architectures: [`${name}ForConditionalGeneration`],
  ...fields,
});

export const TINY_DENSE = {
  gemma3: {
    config: wrapper("gemma3", "Gemma3", {
      text_config: { ...SIZES, model_type: "gemma3_text", head_dim: 16, sliding_window: 24, sliding_window_pattern: 2 },
      vision_config: { ...TOWER, model_type: "siglip_vision_model", image_size: 4, vision_use_head: false },
      mm_tokens_per_image: 4,
    }),
    gains: { "norm.weight": 0.3 },
  },
  gemma4: {
    config: wrapper("gemma4", "Gemma4", {
      text_config: {
        ...GEMMA4,
        model_type: "gemma4_text",
        num_hidden_layers: 4,
        layer_types: [SLIDING, FULL, SLIDING, FULL],
        num_key_value_heads: 1,
        global_head_dim: 32,
        num_kv_shared_layers: 2,
        intermediate_size: 40,
        use_double_wide_mlp: true,
        hidden_size_per_layer_input: 8,
        vocab_size_per_layer_input: 300,
      },
    }),
    // fp16's rounding grows with depth, and the tolerance on a GPU is absolute.
    gains: { ...GEMMA4_GAINS, "language_model.norm.weight": 0.6 },
  },
  gemma4_text: {
    config: {
      ...GEMMA4,
      model_type: "gemma4_text",
      layer_types: [SLIDING, FULL],
      attention_k_eq_v: true,
      attention_bias: true,
      global_head_dim: 32,
      num_global_key_value_heads: 1,
      hidden_size_per_layer_input: 0,
      enable_moe_block: true,
      num_experts: 6,
      top_k_experts: 3,
      moe_intermediate_size: 24,
    },
    // At 8 bits a near tie can change a token's expert, which must not move the logits too far.
    gains: { ...GEMMA4_GAINS, "post_feedforward_layernorm_2.weight": 0.4 },
    refusedOn: ["cuda", "webgpu"],
    refusal: "experts",
  },
  gemma4_unified: {
    config: wrapper("gemma4_unified", "Gemma4Unified", {
      text_config: {
        ...GEMMA4,
        model_type: "gemma4_unified_text",
        attention_k_eq_v: true,
        per_layer_config: { 1: { head_dim: 32, num_key_value_heads: 1 } },
        rope_parameters: {
          [SLIDING]: { rope_type: "default", rope_theta: 200 },
          [FULL]: { rope_type: "proportional", rope_theta: 3000, partial_rotary_factor: 0.5, factor: 2 },
        },
      },
    }),
    gains: GEMMA4_GAINS,
  },
  glm4: {
    config: { ...SIZES, model_type: "glm4", head_dim: 32 },
  },
  granite: {
    config: {
      ...SIZES,
      model_type: "granite",
      embedding_multiplier: 3,
      residual_multiplier: 0.22,
      attention_multiplier: 0.15,
      logits_scaling: 1.5,
      rms_norm_eps: 0.05,
    },
  },
  mistral3: {
    config: wrapper("mistral3", "Mistral3", {
      text_config: {
        ...SIZES,
        model_type: "ministral3",
        head_dim: 16,
        rope_parameters: { ...YARN, rope_theta: 500, mscale: 1, mscale_all_dim: 1, llama_4_scaling_beta: 0.2 },
      },
      vision_config: { ...TOWER, model_type: "pixtral", head_dim: 8, image_size: 4 },
      image_token_index: 298,
      tie_word_embeddings: false,
    }),
  },
  olmo2: { config: { ...SIZES, model_type: "olmo2", attention_bias: true } },
  olmo3: {
    config: { ...SIZES, model_type: "olmo3", layer_types: [SLIDING, FULL], sliding_window: 24, rope_scaling: YARN },
  },
  qwen3_5: {
    ...TINY_HYBRIDS.qwen3_5_text,
    config: wrapper("qwen3_5", "Qwen3_5", {
      text_config: { ...TINY_HYBRIDS.qwen3_5_text.config, num_hidden_layers: 2 },
      vision_config: { ...QWEN_TOWER, num_position_embeddings: 4 },
      tie_word_embeddings: true,
    }),
  },
  qwen2_5_vl: {
    config: wrapper("qwen2_5_vl", "Qwen2_5_VL", {
      ...SIZES,
      rope_scaling: { type: "mrope", ...MROPE },
      vision_config: QWEN_TOWER,
    }),
  },
  qwen3_vl: {
    config: wrapper("qwen3_vl", "Qwen3VL", {
      text_config: {
        ...SIZES,
        model_type: "qwen3_vl_text",
        head_dim: 16,
        rope_scaling: { rope_type: "default", mrope_interleaved: true, ...MROPE },
      },
      vision_config: { ...QWEN_TOWER, num_position_embeddings: 4, deepstack_visual_indexes: [] },
      tie_word_embeddings: true,
    }),
  },
};
