// Activations times a quantized matrix, in integers. A token's result does not depend on the others of its pass.
//
// Weights of 8 bits meet activations of 16. AVX2 multiplies those as fast as it does signed bytes, and so only the
// weights are rounded to any effect. Narrower weights meet activations of 8 bits, and half a block is summed in 16, at
// twice the speed.

#include <stdlib.h>

#include "kernels.h"

/** A tile's sums stay in registers. A batch's stay in the first cache, while a panel streams by. */
enum { WIDE_TILE = 6, NARROW_TILE = 4, BATCH = 96 };

/** One token's share of a group. */
typedef struct {
  int16_t codes[BLOCK];
  float scale;
} WideInput;

typedef struct {
  int8_t codes[MAX_GROUP];
  /** Of each half of a block, for its zero point. */
  int16_t sums[MAX_GROUP / HALF_BLOCK];
  float scale;
} NarrowInput;

typedef struct {
  Matmul;
  /** By group, and then by token. */
  void *quantized;
} Job;

/** With it, a NaN or an infinity reaches the output, where a maximum alone would hide the first. */
INLINE float peak_of(const f32x16 *values, int size) {
  f32x16 peak = splat(1e-30f), poison = {};
  for (int at = 0; at < size / LANES; at++) {
    peak = max_of(absolute(values[at]), peak);
    poison = multiply_add(values[at], splat(0), poison);
  }
  return largest_lane(peak) + sum_of_lanes(poison);
}

INLINE i32x16 rounded(f32x16 values, float scale) { return convert(nearest(values * (1 / scale)), i32x16); }

static void quantize_wide_input(const f32x16 *values, WideInput *input) {
  input->scale = peak_of(values, BLOCK) / INT16_MAX;
  for (int at = 0; at < BLOCK / LANES; at++) {
    ((i16x16 *)input->codes)[at] = convert(rounded(values[at], input->scale), i16x16);
  }
}

/** The largest sum of like signs, among the sixteen values that each word of `add_block` adds up. */
INLINE float largest_word_sum(const f32x16 *values, int size) {
  f32x16 largest = {};
  for (int at = 0; at < size / LANES; at += 2) {
    for (float sign = -1; sign <= 1; sign += 2) {
      f32x16 sums = max_of(sign * values[at], splat(0)) + max_of(sign * values[at + 1], splat(0));
      sums += PARTNERS(sums, 8);
      sums += PARTNERS(sums, 4);
      largest = max_of(sums + PARTNERS(sums, 1), largest);
    }
  }
  return largest_lane(largest);
}

static void quantize_narrow_input(f32x16 *values, int size, int bits, NarrowInput *input) {
  rotate(values, size);
  input->scale = peak_of(values, size) / INT8_MAX;
  // No sum may pass 16 bits, whatever the weights. Rounding adds up to a half to each of its sixteen values.
  float least_scale = bits == 4 ? 0 : largest_word_sum(values, size) / (INT16_MAX / ((1 << bits) - 1) - 9);
  if (least_scale > input->scale) input->scale = least_scale;
  for (int half = 0; half < size / HALF_BLOCK; half++) {
    i32x16 first = rounded(values[2 * half], input->scale), second = rounded(values[2 * half + 1], input->scale);
    ((i8x16 *)input->codes)[2 * half] = convert(first, i8x16);
    ((i8x16 *)input->codes)[2 * half + 1] = convert(second, i8x16);
    input->sums[half] = __builtin_reduce_add(first + second);
  }
}

static void quantize_token(void *context, size_t token) {
  const Job *job = context;
  MatrixShape shape = job->shape;
  int size = group_size(shape);
  for (int64_t first = 0, at = token; first < shape.inputs; first += size, at += job->tokens) {
    f32x16 values[MAX_GROUP / LANES];
    read_group(values, size, job->input + token * shape.inputs, first, shape.inputs);
    if (shape.bits == 8) quantize_wide_input(values, (WideInput *)job->quantized + at);
    else quantize_narrow_input(values, size, shape.bits, (NarrowInput *)job->quantized + at);
  }
}

INLINE void wide_tile(const WideGroup *group, const WideInput *inputs, f32x16 *outputs, int tokens, bool prefetches) {
  i32x16 sums[WIDE_TILE] = {};
  IN_ORDER for (int first = 0; first < BLOCK / 2; first += 2) {
    if (prefetches) prefetch_ahead(group->pairs + first);
    UNROLLED for (int pair = first; pair < first + 2; pair++) {
      i16x32 weights = convert(group->pairs[pair], i16x32);
      UNROLLED for (int token = 0; token < tokens; token++) {
        sums[token] += dot_words(weights, (i16x32)splat_bytes(inputs[token].codes + 2 * pair));
      }
    }
  }
  f32x16 scale = from_bfloat16(group->scale);
  UNROLLED for (int token = 0; token < tokens; token++) {
    outputs[token] = multiply_add(convert(sums[token], f32x16), scale * inputs[token].scale, outputs[token]);
  }
}

/** A tile of each size is compiled apart, with its loops unrolled. The first takes what is left over, and prefetches.
 */
INLINE void wide_group(const WideGroup *group, const WideInput *inputs, f32x16 *outputs, int tokens) {
  int token = (tokens - 1) % WIDE_TILE + 1;
  UNROLLED for (int size = 1; size <= WIDE_TILE; size++) {
    if (size == token) wide_tile(group, inputs, outputs, size, true);
  }
  for (; token < tokens; token += WIDE_TILE) wide_tile(group, inputs + token, outputs + token, WIDE_TILE, false);
}

/** A batch unpacks a block once, for all of its tiles. */
typedef struct {
  Grids;
  u8x64 quads[BLOCK / 4];
} UnpackedBlock;

INLINE void unpack(const NarrowBlock *block, int bits, UnpackedBlock *unpacked) {
  UNROLLED for (int at = 0; at < narrow_block_bytes(bits); at += LINE_BYTES)
    prefetch_ahead((const uint8_t *)block + at);
  *(Grids *)unpacked = grids_of(block, bits);
  UNROLLED for (int quad = 0; quad < BLOCK / 4; quad++)
    unpacked->quads[quad] = quad_of(block, quad, bits);
}

/** Adds the group's block at `index` to the sums of a tile. */
INLINE void add_block(const UnpackedBlock *block, int index, const NarrowInput *inputs, i32x16 *sums, int tokens) {
  UNROLLED for (int token = 0; token < tokens; token++) {
    sums[token] -= dot_words(block->zero_points, (i16x32)splat_bytes(inputs[token].sums + 2 * index));
  }
  UNROLLED for (int half = 0; half < 2; half++) {
    i16x32 words[NARROW_TILE] = {};
    UNROLLED for (int quad = 8 * half; quad < 8 * half + 8; quad++) {
      UNROLLED for (int token = 0; token < tokens; token++) {
        u8x64 input = (u8x64)splat_bytes(inputs[token].codes + BLOCK * index + 4 * quad);
        words[token] += dot_bytes(block->quads[quad], input);
      }
    }
    UNROLLED for (int token = 0; token < tokens; token++)
      sums[token] += dot_words(words[token], block->steps[half]);
  }
}

/** Scales a tile's sums over a group, and adds them to its outputs. */
INLINE void add_group(const uint8_t *group, const i32x16 *sums, const NarrowInput *inputs, f32x16 *outputs,
                      int tokens) {
  f32x16 scale = from_bfloat16(*(const u16x16 *)group);
  UNROLLED for (int token = 0; token < tokens; token++) {
    outputs[token] = multiply_add(convert(sums[token], f32x16), scale * inputs[token].scale, outputs[token]);
  }
}

INLINE void narrow_group(const uint8_t *group, int count, int bits, const NarrowInput *inputs, f32x16 *outputs,
                         int tokens) {
  // A lone token takes each block straight from the registers.
  if (tokens == 1) {
    i32x16 sum = {};
    for (int index = 0; index < count; index++) {
      UnpackedBlock block;
      unpack(narrow_block(group, index, bits), bits, &block);
      add_block(&block, index, inputs, &sum, 1);
    }
    return add_group(group, &sum, inputs, outputs, 1);
  }
  _Alignas(LINE_BYTES) UnpackedBlock blocks[MAX_GROUP / BLOCK];
  for (int index = 0; index < count; index++) unpack(narrow_block(group, index, bits), bits, blocks + index);
  for (int token = 0; token < tokens; token += NARROW_TILE) {
    UNROLLED for (int size = 1; size <= NARROW_TILE; size++) {
      if (size != smaller(tokens - token, (int)NARROW_TILE)) continue;
      i32x16 sums[NARROW_TILE] = {};
      for (int index = 0; index < count; index++) add_block(blocks + index, index, inputs + token, sums, size);
      add_group(group, sums, inputs + token, outputs + token, size);
    }
  }
}

static void multiply_panel(void *context, size_t panel) {
  const Job *job = context;
  MatrixShape shape = job->shape;
  int64_t output = panel * LANES, groups = group_count(shape), bytes = group_bytes(shape);
  int blocks = group_size(shape) / BLOCK;
  f32x16 bias = {};
  if (job->bias) read_group(&bias, LANES, job->bias, output, shape.outputs);

  for (int64_t first = 0; first < job->tokens; first += BATCH) {
    int tokens = smaller(job->tokens - first, (int64_t)BATCH);
    _Alignas(LINE_BYTES) f32x16 outputs[BATCH];
    for (int token = 0; token < tokens; token++) outputs[token] = bias;

    for (int64_t index = 0; index < groups; index++) {
      const uint8_t *group = job->matrix + (panel * groups + index) * bytes;
      int64_t input = index * job->tokens + first;
      prefetch_ahead(group);
      if (shape.bits == 8) wide_group((const WideGroup *)group, (WideInput *)job->quantized + input, outputs, tokens);
      UNROLLED for (int bits = 4; bits <= 6; bits++) {
        if (shape.bits == bits)
          narrow_group(group, blocks, bits, (NarrowInput *)job->quantized + input, outputs, tokens);
      }
    }

    for (int token = 0; token < tokens; token++) {
      write_lanes(job->output + (first + token) * shape.outputs, output, shape.outputs, outputs[token]);
    }
  }
}

bool matmul(const Matmul *product, const Threads *threads) {
  // An expert that no token chose reads no weights.
  if (product->tokens == 0) return true;
  size_t input_bytes = product->shape.bits == 8 ? sizeof(WideInput) : sizeof(NarrowInput);
  Job job = {*product, malloc(product->tokens * group_count(product->shape) * input_bytes)};
  if (!job.quantized) return false;
  run_light(threads, job.tokens, job.tokens, quantize_token, &job);
  threads->run(threads, panel_count(job.shape), multiply_panel, &job);
  free(job.quantized);
  return true;
}
