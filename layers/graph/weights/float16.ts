// Node 20 has no Float16Array, so fp16 values are held as their bits in a Uint16Array.

/** A lookup table of all 65,536 fp16 bit patterns. */
const VALUES = Float32Array.from({ length: 1 << 16 }, (_, bits) => {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return fraction === 0 ? sign * Infinity : NaN;
  return exponent === 0 ? sign * fraction * 2 ** -14 : sign * (1 + fraction) * 2 ** (exponent - 15);
});

export function fromFloat16(fp16: Uint16Array, values: Float32Array = new Float32Array(fp16.length)): Float32Array {
  for (let index = 0; index < fp16.length; index++) values[index] = VALUES[fp16[index]];
  return values;
}

/** As float32 bits: the smallest normal fp16, the smallest value that overflows fp16, and infinity. */
const MIN_NORMAL = 0x3880_0000;
const OVERFLOW = 0x477f_f000;
const INFINITY = 0x7f80_0000;
const BIAS_DIFFERENCE = (127 - 15) << 23;

/** Rounds to the nearest fp16, with ties to even. */
export function toFloat16(values: Float32Array): Uint16Array {
  const words = new Int32Array(values.buffer, values.byteOffset, values.length);
  const fp16 = new Uint16Array(values.length);
  for (let index = 0; index < words.length; index++) {
    const magnitude = words[index] & 0x7fff_ffff;
    let bits: number;
    // Near 0.5, float32 has the same spacing as fp16's subnormals, so the addition does the rounding.
    if (magnitude < MIN_NORMAL) bits = (Math.fround(Math.abs(values[index]) + 0.5) - 0.5) * 2 ** 24;
    else if (magnitude < OVERFLOW) bits = (magnitude - BIAS_DIFFERENCE + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    else bits = magnitude > INFINITY ? 0x7e00 : 0x7c00;
    fp16[index] = ((words[index] >> 16) & 0x8000) | bits;
  }
  return fp16;
}

/** Rounds to the nearest bf16, which is the upper half of a float32, with ties to even. */
export function toBfloat16(values: Float32Array): Uint16Array {
  const words = new Int32Array(values.buffer, values.byteOffset, values.length);
  const bf16 = new Uint16Array(values.length);
  for (let index = 0; index < words.length; index++) {
    const word = words[index];
    bf16[index] = (word & 0x7fff_ffff) > INFINITY ? 0x7fc0 : (word + 0x7fff + ((word >> 16) & 1)) >>> 16;
  }
  return bf16;
}
