// From floats to the layout of matrix.h, and back. Each lane works on an output of its own.

#include <string.h>

#include "kernels.h"

/** The least scale. Zeros have it, and so need no case of their own. */
static const float TINY = 1e-30f;

/** The usual range of 32 normal values, in deviations, and the step that such a half of a block gets. */
static const float USUAL_RANGE = 4.0f, USUAL_STEP = 18.5f;

/** How many steps and zero points are tried to each side of those that just span the values. */
enum { SMALLER_STEPS = 3, LARGER_STEPS = 2, SHIFTS = 2 };

static void quantize_wide(const f32x16 *values, WideGroup *group) {
  f32x16 peak = splat(TINY);
  for (int at = 0; at < BLOCK; at++) peak = max_of(absolute(values[at]), peak);
  group->scale = to_bfloat16(peak / 127);
  f32x16 inverse = 1 / from_bfloat16(group->scale);
  for (int pair = 0; pair < BLOCK / 2; pair++) {
    i32x16 first = convert(nearest(values[2 * pair] * inverse), i32x16);
    i32x16 second = convert(nearest(values[2 * pair + 1] * inverse), i32x16);
    group->pairs[pair] = (i8x32)convert((first & 255) | (second & 255) << 8, u16x16);
  }
}

/** The levels to which half of a block is rounded, in units of its group's scale. */
typedef struct {
  f32x16 step, shift;
} Grid;

INLINE f32x16 zero_point_of(Grid grid, int bits) {
  return convert(ZERO_POINT(convert(grid.step, i32x16), convert(grid.shift, i32x16), bits), f32x16);
}

INLINE f32x16 squared_error(const f32x16 *values, Grid grid, int bits) {
  f32x16 inverse = 1 / grid.step, zero = zero_point_of(grid, bits) * inverse, sum = {};
  for (int at = 0; at < HALF_BLOCK; at++) {
    f32x16 exact = multiply_add(values[at], inverse, zero);
    f32x16 error = exact - nearest(clamp(exact, 0, (1 << bits) - 1));
    sum = multiply_add(error, error, sum);
  }
  return sum * grid.step * grid.step;
}

static Grid best_grid(const f32x16 *values, int bits) {
  f32x16 low = values[0], high = values[0];
  for (int at = 1; at < HALF_BLOCK; at++) {
    low = min_of(values[at], low);
    high = max_of(values[at], high);
  }
  f32x16 spanning = nearest((high - low) / (float)((1 << bits) - 1));
  f32x16 step = clamp(spanning, MIN_STEP + SMALLER_STEPS, MAX_STEP - LARGER_STEPS);
  f32x16 shift = clamp(nearest(8 - (high + low) / (2.0f * zero_point_spacing(bits))), SHIFTS, 15 - SHIFTS);

  Grid best = {step, shift};
  f32x16 least = splat(__builtin_inff());
  for (float more = -SMALLER_STEPS; more <= LARGER_STEPS; more++) {
    for (float aside = -SHIFTS; aside <= SHIFTS; aside++) {
      Grid grid = {step + more, shift + aside};
      f32x16 error = squared_error(values, grid, bits);
      i32x16 is_better = error < least;
      best = (Grid){choose(is_better, grid.step, best.step), choose(is_better, grid.shift, best.shift)};
      least = min_of(error, least);
    }
  }
  return best;
}

static void quantize_block(const f32x16 *values, int bits, NarrowBlock *block) {
  memset(block, 0, narrow_block_bytes(bits));
  for (int half = 0; half < 2; half++) {
    Grid grid = best_grid(values + half * HALF_BLOCK, bits);
    i32x16 nibbles = convert(grid.step - (float)MIN_STEP + 16 * grid.shift, i32x16);
    block->grids |= (u8x32)convert(nibbles << 8 * half, u16x16);

    f32x16 inverse = 1 / grid.step, zero = zero_point_of(grid, bits) * inverse;
    for (int at = half * HALF_BLOCK; at < (half + 1) * HALF_BLOCK; at++) {
      i32x16 code = convert(nearest(clamp(multiply_add(values[at], inverse, zero), 0, (1 << bits) - 1)), i32x16);
      int quad = at / 4, byte = at % 4 * 8, width = bits - 4;
      block->nibbles[quad / 2] |= (u8x64)((code & 15) << (byte + quad % 2 * 4));
      if (width > 0) block->high_bits[quad * width / 8] |= (u8x64)(code >> 4 << (byte + quad * width % 8));
    }
  }
}

static void quantize_narrow(f32x16 *values, int size, int bits, uint8_t *group) {
  f32x16 squares = {}, peak = splat(TINY);
  for (int at = 0; at < size; at++) {
    squares = multiply_add(values[at], values[at], squares);
    peak = max_of(absolute(values[at]), peak);
  }
  f32x16 deviation = __builtin_elementwise_sqrt(squares / (float)size);
  // The widest grid reaches 3.7 deviations. A value that is much further out widens them all.
  deviation = max_of(deviation, peak / 4.2f);
  u16x16 scale = to_bfloat16(deviation * (USUAL_RANGE / USUAL_STEP / ((1 << bits) - 1)));
  *(u16x16 *)group = scale;

  f32x16 inverse = 1 / from_bfloat16(scale);
  for (int at = 0; at < size; at++) values[at] *= inverse;
  for (int block = 0; block < size / BLOCK; block++) {
    quantize_block(values + block * BLOCK, bits, narrow_block(group, block, bits));
  }
}

void quantize(MatrixShape shape, const float *values, uint8_t *matrix) {
  int size = group_size(shape);
  for (int64_t output = 0; output < shape.outputs; output += LANES) {
    for (int64_t input = 0; input < shape.inputs; input += size, matrix += group_bytes(shape)) {
      f32x16 by_lane[MAX_GROUP], row[MAX_GROUP / LANES];
      for (int lane = 0; lane < LANES; lane++) {
        // The last output is repeated to fill its panel.
        read_group(row, size, values + smaller(output + lane, shape.outputs - 1) * shape.inputs, input, shape.inputs);
        if (shape.bits < 8) rotate(row, size);
        for (int at = 0; at < size; at++) ((float *)by_lane)[at * LANES + lane] = ((float *)row)[at];
      }
      if (shape.bits == 8) quantize_wide(by_lane, (WideGroup *)matrix);
      else quantize_narrow(by_lane, size, shape.bits, matrix);
    }
  }
}

static void narrow_codes(const NarrowBlock *block, int bits, int lane, float *values) {
  Grids grids = grids_of(block, bits);
  for (int quad = 0; quad < BLOCK / 4; quad++) {
    u8x64 codes = quad_of(block, quad, bits);
    int half = quad / 8, step = grids.steps[half][2 * lane], zero_point = grids.zero_points[2 * lane + half];
    for (int at = 0; at < 4; at++) values[4 * quad + at] = step * codes[4 * lane + at] - zero_point;
  }
}

void dequantize_row(MatrixShape shape, const uint8_t *matrix, int64_t row, float *values) {
  int size = group_size(shape), lane = row % LANES;
  const uint8_t *group = matrix + row / LANES * panel_bytes(shape);
  for (int64_t input = 0; input < shape.inputs; input += size, group += group_bytes(shape)) {
    f32x16 vectors[MAX_GROUP / LANES];
    float *codes = (float *)vectors;
    if (shape.bits == 8) {
      const int8_t *pairs = (const int8_t *)((const WideGroup *)group)->pairs;
      for (int at = 0; at < BLOCK; at++) codes[at] = pairs[(at / 2 * LANES + lane) * 2 + at % 2];
    } else {
      for (int block = 0; block < size / BLOCK; block++) {
        narrow_codes(narrow_block(group, block, shape.bits), shape.bits, lane, codes + block * BLOCK);
      }
      hadamard(vectors, size);
      flip_signs(vectors, size);
    }
    float scale = from_bfloat16(*(const u16x16 *)group)[lane];
    for (int at = 0; at < size && input + at < shape.inputs; at++) values[input + at] = scale * codes[at];
  }
}
