// Vectors of 64 bytes: one register with AVX-512, and two with AVX2. Only this file names an instruction.

#pragma once
#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
/** Keeps the compiler from merging turns of a loop, after which it would run out of registers. */
#define IN_ORDER _Pragma("clang loop unroll(disable)")
#define VECTOR(type, lanes) type __attribute__((vector_size(sizeof(type) * (lanes)), aligned(1)))

enum { LANES = 16, LINE_BYTES = 64 };

typedef VECTOR(float, 16) f32x16;
typedef VECTOR(_Float16, 16) f16x16;
typedef VECTOR(int32_t, 16) i32x16;
typedef VECTOR(uint16_t, 16) u16x16;
typedef VECTOR(int16_t, 16) i16x16;
typedef VECTOR(int8_t, 16) i8x16;
typedef VECTOR(int16_t, 32) i16x32;
typedef VECTOR(int8_t, 32) i8x32;
typedef VECTOR(uint8_t, 32) u8x32;
typedef VECTOR(uint8_t, 64) u8x64;

#define convert __builtin_convertvector
#define shuffle __builtin_shufflevector
#define absolute __builtin_elementwise_abs
#define larger __builtin_elementwise_max
#define smaller __builtin_elementwise_min
#define multiply_add __builtin_elementwise_fma
#define nearest __builtin_elementwise_roundeven

#ifdef __AVX512BW__
#define IN_REGISTERS(operation, a, b) _mm512_##operation((__m512i)(a), (__m512i)(b))
#else
#define HALF(vector, first) shuffle((__m512i)(vector), (__m512i)(vector), first, first + 1, first + 2, first + 3)
#define ON_HALF(operation, a, b, first) _mm256_##operation(HALF(a, first), HALF(b, first))
#define IN_REGISTERS(operation, a, b) \
  shuffle(ON_HALF(operation, a, b, 0), ON_HALF(operation, a, b, 4), 0, 1, 2, 3, 4, 5, 6, 7)
#endif

/** Multiplies, and adds each two neighbouring products. */
INLINE i32x16 dot_words(i16x32 a, i16x32 b) { return (i32x16)IN_REGISTERS(madd_epi16, a, b); }

/** The same for bytes, of which `b`'s are signed. A sum saturates at 16 bits. */
INLINE i16x32 dot_bytes(u8x64 a, u8x64 b) { return (i16x32)IN_REGISTERS(maddubs_epi16, a, b); }

INLINE f32x16 splat(float value) { return value - (f32x16){}; }

/** Four bytes, in every lane. */
INLINE i32x16 splat_bytes(const void *bytes) {
  int32_t word;
  __builtin_memcpy(&word, bytes, sizeof word);
  return word + (i32x16){};
}

INLINE f32x16 choose(i32x16 mask, f32x16 yes, f32x16 no) {
  return (f32x16)((mask & (i32x16)yes) | (~mask & (i32x16)no));
}

/** The instructions' own minimum and maximum, which give `b` for a NaN. The builtins would take three instructions. */
INLINE f32x16 min_of(f32x16 a, f32x16 b) { return choose(a < b, a, b); }
INLINE f32x16 max_of(f32x16 a, f32x16 b) { return choose(a > b, a, b); }
INLINE f32x16 clamp(f32x16 x, float low, float high) { return min_of(max_of(x, splat(low)), splat(high)); }

/** Each lane's partner, at a distance of 1, 2, 4 or 8. */
#define PARTNERS(x, d)                                                                                                \
  shuffle(x, x, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d, 8 ^ d, 9 ^ d, 10 ^ d, 11 ^ d, 12 ^ d, 13 ^ d, \
          14 ^ d, 15 ^ d)

static const i32x16 LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE float largest_lane(f32x16 x) {
  x = max_of(x, PARTNERS(x, 8));
  x = max_of(x, PARTNERS(x, 4));
  x = max_of(x, PARTNERS(x, 2));
  return max_of(x, PARTNERS(x, 1))[0];
}

INLINE float sum_of_lanes(f32x16 x) {
  x += PARTNERS(x, 8);
  x += PARTNERS(x, 4);
  x += PARTNERS(x, 2);
  return x[0] + x[1];
}

INLINE f32x16 from_bfloat16(u16x16 bits) { return (f32x16)(convert(bits, i32x16) << 16); }

/** Rounds a positive value up. */
INLINE u16x16 to_bfloat16(f32x16 x) { return convert(((i32x16)x + 0xffff) >> 16, u16x16); }

/** 2 to a whole power, times a Taylor series for the rest. It is within 3e-7 of the value, and 0 below e to the -87. */
INLINE f32x16 exponential(f32x16 x) {
  const float LOG2_E = 1.442695041f, LN_2_HIGH = 0.693359375f, LN_2_LOW = -2.12194440e-4f;
  f32x16 bounded = clamp(x, -87, 87);
  f32x16 power = nearest(bounded * LOG2_E);
  f32x16 rest = multiply_add(power, splat(-LN_2_LOW), multiply_add(power, splat(-LN_2_HIGH), bounded));
  f32x16 series = splat(1.0f / 720);
  static const float TERMS[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
  UNROLLED for (int term = 0; term < 6; term++)
    series = multiply_add(series, rest, splat(TERMS[term]));
  return choose(x < -87, splat(0), series * (f32x16)((convert(power, i32x16) + 127) << 23));
}

/**
 * Call it for each line of a long stream. It asks for the next four pages, a line of each in turn: memory serves
 * several pages at once faster than one.
 */
INLINE void prefetch_ahead(const void *line) {
  enum { PAGES = 4, PAGE_BYTES = 4096, RUN = PAGES * PAGE_BYTES };
  uintptr_t at = (uintptr_t)line, index = at % RUN / LINE_BYTES;
  __builtin_prefetch((void *)(at - at % RUN + RUN + index % PAGES * PAGE_BYTES + index / PAGES * LINE_BYTES), 0, 2);
}

INLINE int64_t round_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }
