// A quantized matrix. layers/graph/native/matrix.ts computes the same sizes.
//
// Sixteen outputs make a panel, with one in each lane, so that no product is ever summed across lanes. A panel is a run
// of groups of inputs. A group is a bfloat16 scale for each lane, and then its blocks of 64 inputs.
//
// At 8 bits a group is one block, and weight = scale × code.
// At 4 to 6 bits a group has up to four blocks, under a Hadamard rotation, which makes any weights nearly normal. Each
// half of a block has its own step and zero point, in one byte, and weight = scale × (step × code - zero point).

#pragma once
#include "vectors.h"

enum { BLOCK = 64, HALF_BLOCK = 32, MAX_GROUP = 256, MIN_STEP = 12, MAX_STEP = 27 };

typedef struct {
  int64_t outputs, inputs, bits;
} MatrixShape;

typedef struct {
  u16x16 scale;
  /** Two neighbouring inputs in each lane. */
  i8x32 pairs[BLOCK / 2];
} WideGroup;

typedef struct {
  /** For both halves in each lane: the low nibble gives the step, and the high one the zero point. */
  u8x32 grids;
  /** A quad is four neighbouring inputs in each lane. Here are the low nibbles of two quads. */
  u8x64 nibbles[8];
  /** One more bit of eight quads, or two more of four. */
  u8x64 high_bits[];
} NarrowBlock;

INLINE int group_size(MatrixShape shape) {
  int64_t padded = round_up(shape.inputs, BLOCK);
  return shape.bits == 8 ? BLOCK : (int)smaller(padded & -padded, (int64_t)MAX_GROUP);
}

INLINE int64_t group_count(MatrixShape shape) { return round_up(shape.inputs, BLOCK) / group_size(shape); }
INLINE int64_t panel_count(MatrixShape shape) { return round_up(shape.outputs, LANES) / LANES; }
INLINE int narrow_block_bytes(int bits) { return sizeof(u8x32) + LANES * BLOCK * bits / 8; }

INLINE NarrowBlock *narrow_block(const uint8_t *group, int index, int bits) {
  return (NarrowBlock *)(group + sizeof(u16x16) + index * narrow_block_bytes(bits));
}

INLINE int group_bytes(MatrixShape shape) {
  if (shape.bits == 8) return sizeof(WideGroup);
  return sizeof(u16x16) + group_size(shape) / BLOCK * narrow_block_bytes(shape.bits);
}

INLINE int64_t panel_bytes(MatrixShape shape) { return group_count(shape) * group_bytes(shape); }

INLINE bool is_matrix(MatrixShape shape, int64_t bytes) {
  bool has_kernel = shape.bits == 8 || (shape.bits >= 4 && shape.bits <= 6);
  return has_kernel && shape.inputs > 0 && panel_count(shape) * panel_bytes(shape) == bytes;
}

/** How far apart the sixteen zero points of a step are: a tenth of the weights' deviation. */
INLINE int16_t zero_point_spacing(int bits) { return 7 << (bits - 4); }

/** For integers of any width. The middle `shift`, 8, centres the codes on zero. */
#define ZERO_POINT(step, shift, bits) \
  (((step) * (int16_t)((1 << (bits)) - 1) >> 1) + ((shift) - 8) * zero_point_spacing(bits))

/** A narrow block's grids, as the instructions take them. */
typedef struct {
  /** Each half's step, twice in a lane. */
  i16x32 steps[2];
  /** Those of both halves in each lane. */
  i16x32 zero_points;
} Grids;

INLINE Grids grids_of(const NarrowBlock *block, int bits) {
  i16x32 grids = convert(block->grids, i16x32);
  i16x32 steps = (grids & 15) + (int16_t)MIN_STEP;
  i32x16 first = (i32x16)steps & 0xffff, second = (i32x16)steps >> 16;
  return (Grids){{(i16x32)(first | first << 16), (i16x32)(second | second << 16)}, ZERO_POINT(steps, grids >> 4, bits)};
}

INLINE u8x64 quad_of(const NarrowBlock *block, int quad, int bits) {
  u8x64 codes = (u8x64)((i32x16)block->nibbles[quad / 2] >> quad % 2 * 4) & 15;
  if (bits == 4) return codes;
  int width = bits - 4, at = quad * width % 8;
  i32x16 high = (i32x16)block->high_bits[quad * width / 8];
  return codes | ((u8x64)(at < 4 ? high << (4 - at) : high >> (at - 4)) & (uint8_t)((1 << bits) - 16));
}

/** Copies a group out of a row, which zeros pad. */
INLINE void read_group(f32x16 *group, int size, const float *row, int64_t first, int64_t inputs) {
  if (first + size <= inputs) {
    for (int at = 0; at < size / LANES; at++) group[at] = ((const f32x16 *)(row + first))[at];
  } else {
    for (int at = 0; at < size; at++) ((float *)group)[at] = first + at < inputs ? row[first + at] : 0;
  }
}

/** Writes as many lanes as a row of `length` has from `first` on. */
INLINE void write_lanes(float *row, int64_t first, int64_t length, f32x16 values) {
  if (first + LANES <= length) *(f32x16 *)(row + first) = values;
  else __builtin_memcpy(row + first, &values, (length - first) * sizeof *row);
}

/** Fixed pseudo-random signs. Without them, the rotation would gather a constant vector into one value. */
INLINE void flip_signs(f32x16 *group, int size) {
  static const uint16_t SIGNS[MAX_GROUP / LANES] = {0x243f, 0x6a88, 0x85a3, 0x08d3, 0x1319, 0x8a2e, 0x0370, 0x7344,
                                                    0xa409, 0x3822, 0x299f, 0x31d0, 0x082e, 0xfa98, 0xec4e, 0x6c89};
  for (int at = 0; at < size / LANES; at++) group[at] = choose((SIGNS[at] >> LANE & 1) != 0, -group[at], group[at]);
}

/** The Hadamard transform. It is its own inverse. */
INLINE void hadamard(f32x16 *group, int size) {
#define BUTTERFLY(x, distance) PARTNERS(x, distance) + choose((LANE & distance) != 0, -x, x)
  for (int at = 0; at < size / LANES; at++) {
    f32x16 x = group[at] * (1 / __builtin_sqrtf(size));
    x = BUTTERFLY(x, 1);
    x = BUTTERFLY(x, 2);
    x = BUTTERFLY(x, 4);
    group[at] = BUTTERFLY(x, 8);
  }
  for (int distance = 1; distance < size / LANES; distance *= 2) {
    for (int at = 0; at < size / LANES; at = (at + distance + 1) & ~distance) {
      f32x16 a = group[at], b = group[at + distance];
      group[at] = a + b;
      group[at + distance] = a - b;
    }
  }
}

/** Weights and activations are rotated alike, which leaves their products as they were. */
INLINE void rotate(f32x16 *group, int size) {
  flip_signs(group, size);
  hadamard(group, size);
}
