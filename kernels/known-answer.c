// Runs every kernel on fixed values. Builds for different instructions must agree on the result, to the bit.

#include "kernels.h"

enum { TOKENS = 7, WIDTH = 256, HEAD_SIZE = 64 };

static void run_here(const Threads *, int64_t count, void (*task)(void *, size_t), void *job) {
  for (int64_t index = 0; index < count; index++) task(job, index);
}

static uint32_t fnv1a(uint32_t hash, const float *values, int count) {
  for (size_t at = 0; at < count * sizeof *values; at++) hash = (hash ^ ((const uint8_t *)values)[at]) * 16777619;
  return hash;
}

uint32_t known_answer(void) {
  const Threads threads = {run_here};
  float values[LANES * WIDTH], output[TOKENS * WIDTH];
  uint32_t hash = 2166136261;
  for (uint32_t at = 0; at < LANES * WIDTH; at++) values[at] = (int8_t)(at * at * 2654435761u >> 24) / 64.0f;

  for (int index = 0; index < 4; index++) {
    MatrixShape shape = {LANES, WIDTH, (int[]){4, 5, 6, 8}[index]};
    WideGroup matrix[WIDTH / BLOCK];
    quantize(shape, values, (uint8_t *)matrix);
    dequantize_row(shape, (uint8_t *)matrix, 1, output);
    hash = fnv1a(hash, output, WIDTH);
    for (int tokens = 1; tokens <= TOKENS; tokens++) {
      if (!matmul(&(Matmul){shape, (uint8_t *)matrix, nullptr, tokens, values, output}, &threads)) return 0;
      hash = fnv1a(hash, output, tokens * LANES);
    }
  }

  swiglu(&(Swiglu){TOKENS, WIDTH / 2, values, output}, &threads);
  hash = fnv1a(hash, output, TOKENS * WIDTH / 2);

  Query queries[TOKENS];
  Reader readers[TOKENS];
  for (int token = 0; token < TOKENS; token++) {
    queries[token] = (Query){token, 0, token, token, 1};
    readers[token] = (Reader){token, token};
  }
  _Float16 cache[2 * BLOCK_TOKENS * HEAD_SIZE] = {};
  Attention attention = {
      .shape = {.heads = 2, .kv_heads = 1, .head_size = HEAD_SIZE, .scale = 0.125f},
      .tokens = TOKENS,
      .partition_count = 1,
      .qkv = values,
      .queries = queries,
      .partitions = &(Partition){.block_count = 1, .reader_count = TOKENS},
      .readers = readers,
      .blocks = &(int32_t){0},
      .cache = cache,
      .output = output,
  };
  return attend(&attention, &threads) ? fnv1a(hash, output, TOKENS * 2 * HEAD_SIZE) : 0;
}
