// The kernels, which know nothing of ONNX Runtime or of Node.

#pragma once
#include "matrix.h"

/** Runs `task` for each index below `count`, on any number of threads, and waits for them. */
typedef struct Threads {
  void (*run)(const struct Threads *threads, int64_t count, void (*task)(void *job, size_t index), void *job);
} Threads;

/** Waking other threads takes longer than a few tokens' share of light work. */
INLINE void run_light(const Threads *threads, int64_t tokens, int64_t count, void (*task)(void *, size_t), void *job) {
  if (tokens > 2) return threads->run(threads, count, task, job);
  for (int64_t index = 0; index < count; index++) task(job, index);
}

void quantize(MatrixShape shape, const float *values, uint8_t *matrix);
void dequantize_row(MatrixShape shape, const uint8_t *matrix, int64_t row, float *values);

typedef struct {
  MatrixShape shape;
  const uint8_t *matrix;
  /** May be null. */
  const float *bias;
  int64_t tokens;
  const float *input;
  float *output;
} Matmul;

/** False if there is no memory for it. */
bool matmul(const Matmul *product, const Threads *threads);

enum { BLOCK_TOKENS = 64 };

typedef struct {
  int64_t heads, kv_heads, head_size;
  float scale;
  /** A soft cap on the scores, or 0. */
  float score_cap;
  /** Whether RoPE pairs neighbouring channels, and not one from each half. */
  int64_t interleaved;
} AttentionShape;

// The tables of a pass. layers/graph/native/attention-plan.ts makes and explains them.

typedef struct {
  int32_t slot, first_visible, last_visible, first_partial, partial_count;
} Query;

typedef struct {
  int32_t position, first_block, block_count, first_reader, reader_count;
} Partition;

typedef struct {
  int32_t token, partial;
} Reader;

typedef struct {
  AttentionShape shape;
  int64_t tokens, partition_count, rope_pairs;
  /** Each token's queries, keys and values, side by side. */
  const float *qkv;
  /** `rope_pairs` for each token. */
  const float *cosines, *sines;
  /** One for each head. May be null. */
  const float *sinks;
  const Query *queries;
  const Partition *partitions;
  const Reader *readers;
  const int32_t *blocks;
  /** For each block and each head, the keys and then the values. */
  _Float16 *cache;
  float *output;
} Attention;

/** Writes the tokens' keys and values to the cache, and attends. False if there is no memory for it. */
bool attend(const Attention *attention, const Threads *threads);
