// Paged attention over a KV cache of fp16, with all sums in fp32.
//
// A token's context is cut into partitions, whose softmaxes are merged at the end, as in flash decoding. So a lone
// token keeps every thread busy, and tokens that share a partition read it once.
//
// In a block, a head's keys are panels of 16 tokens by channels, and its values panels of 16 channels by tokens. Scores
// and results are then the same product of rows and a panel, which is read in order.

#include <stdlib.h>
#include <string.h>

#include "kernels.h"

enum { ROWS = 6, KEY_PANELS = BLOCK_TOKENS / LANES };

static const float HIDDEN = -1e30f;

/** The softmax of one head of one token, over the keys of a partition so far. */
typedef struct {
  _Alignas(LINE_BYTES) float peak;
  float total;
  _Alignas(LINE_BYTES) f32x16 sum[];
} Partial;

typedef struct {
  Attention;
  /** The head's size, padded to whole vectors, and how many heads share their keys. */
  int64_t width, group;
  /** Rotated and scaled, by token and head. */
  float *heads;
  uint8_t *partials;
} Job;

INLINE int64_t partial_bytes(int64_t width) { return sizeof(Partial) + width * sizeof(float); }

INLINE Partial *partial_at(const Job *job, int64_t partial, int64_t head) {
  return (Partial *)(job->partials + (partial * job->shape.heads + head) * partial_bytes(job->width));
}

/** The values follow the keys. */
INLINE f16x16 *keys_at(const Job *job, int64_t block, int64_t kv_head) {
  return (f16x16 *)(job->cache + (block * job->shape.kv_heads + kv_head) * 2 * BLOCK_TOKENS * job->width);
}

/** Copies one of a token's heads, and pads it. */
static void read_head(const Job *job, int64_t token, int64_t head, float *restrict to) {
  AttentionShape shape = job->shape;
  const float *restrict from = job->qkv + (token * (shape.heads + 2 * shape.kv_heads) + head) * shape.head_size;
  read_group((f32x16 *)to, job->width, from, 0, shape.head_size);
  if (head >= shape.heads + shape.kv_heads) return;

  int64_t pairs = job->rope_pairs, step = shape.interleaved ? 2 : 1, apart = shape.interleaved ? 1 : pairs;
  for (int64_t pair = 0; pair < pairs; pair++) {
    float cosine = job->cosines[token * pairs + pair], sine = job->sines[token * pairs + pair];
    float a = from[pair * step], b = from[pair * step + apart];
    to[pair * step] = a * cosine - b * sine;
    to[pair * step + apart] = b * cosine + a * sine;
  }
}

/** The cache holds only finite values. A slot that a token may not see gets a weight of 0, which would not hide a NaN.
 */
INLINE f16x16 finite_half(f32x16 x) { return convert(clamp(x, -65504, 65504), f16x16); }

static void write_cache(void *context, size_t kv_head) {
  const Job *job = context;
  AttentionShape shape = job->shape;
  int64_t vectors = job->width / LANES;
  f32x16 row[vectors];
  for (int64_t token = 0; token < job->tokens; token++) {
    for (int64_t head = kv_head * job->group; head < ((int64_t)kv_head + 1) * job->group; head++) {
      f32x16 *query = (f32x16 *)(job->heads + (token * shape.heads + head) * job->width);
      read_head(job, token, head, (float *)query);
      for (int64_t at = 0; at < vectors; at++) query[at] *= shape.scale;
    }

    int32_t slot = job->queries[token].slot % BLOCK_TOKENS;
    f16x16 *keys = keys_at(job, job->queries[token].slot / BLOCK_TOKENS, kv_head),
           *values = keys + KEY_PANELS * job->width;
    _Float16 *column = (_Float16 *)(keys + slot / LANES * job->width) + slot % LANES;
    read_head(job, token, shape.heads + kv_head, (float *)row);
    for (int64_t at = 0; at < vectors; at++) {
      f16x16 key = finite_half(row[at]);
      UNROLLED for (int lane = 0; lane < LANES; lane++)
        column[(at * LANES + lane) * LANES] = key[lane];
    }
    read_head(job, token, shape.heads + shape.kv_heads + kv_head, (float *)row);
    for (int64_t at = 0; at < vectors; at++) values[at * BLOCK_TOKENS + slot] = finite_half(row[at]);
  }
}

/** One head of one token. */
typedef struct {
  const float *head;
  Partial *partial;
  const Query *query;
} Row;

/**
 * Adds rows times a panel to `sums`, and asks for the same panel of the next block.
 * A few rows have several sums each, or each multiplication would wait for the last.
 */
INLINE void multiply_panel(const float *const *rows, int count, const f16x16 *panel, int64_t length, f32x16 *sums,
                           const f16x16 *next) {
  const int ways = count > 2 ? 1 : 4 / count;
  f32x16 running[ROWS] = {};
  UNROLLED for (int row = 0; row < count; row++)
    running[row] = sums[row];
  IN_ORDER for (int64_t first = 0; first < length; first += 4) {
    __builtin_prefetch(next + first, 0, 2);
    __builtin_prefetch(next + first + 2, 0, 2);
    UNROLLED for (int at = 0; at < 4; at++) {
      f32x16 values = convert(panel[first + at], f32x16);
      UNROLLED for (int row = 0; row < count; row++) {
        f32x16 *sum = running + at % ways * count + row;
        *sum = multiply_add(values, splat(rows[row][first + at]), *sum);
      }
    }
  }
  UNROLLED for (int row = 0; row < count; row++) {
    sums[row] = running[row];
    UNROLLED for (int way = 1; way < ways; way++)
      sums[row] += running[way * count + row];
  }
}

/** Turns a block's scores into weights, and gives the factor for what the row had summed before. */
static float update_softmax(Row row, int32_t position, float cap, f32x16 *scores) {
  f32x16 peaks = splat(row.partial->peak), totals = {};
  for (int panel = 0; panel < KEY_PANELS; panel++) {
    if (cap > 0) scores[panel] = cap - 2 * cap / (exponential(scores[panel] * (2 / cap)) + 1);
    i32x16 positions = position + panel * LANES + LANE;
    i32x16 is_visible = (positions >= row.query->first_visible) & (positions <= row.query->last_visible);
    scores[panel] = choose(is_visible, scores[panel], splat(2 * HIDDEN));
    peaks = max_of(scores[panel], peaks);
  }
  float peak = largest_lane(peaks), decay = exponential(splat(row.partial->peak - peak))[0];
  for (int panel = 0; panel < KEY_PANELS; panel++) totals += scores[panel] = exponential(scores[panel] - peak);
  row.partial->peak = peak;
  row.partial->total = row.partial->total * decay + sum_of_lanes(totals);
  return decay;
}

INLINE void attend_to_block(const Job *job, const Row *rows, int count, int32_t position, const f16x16 *keys,
                            const f16x16 *next) {
  f32x16 scores[ROWS][KEY_PANELS];
  const float *factors[ROWS];
  float decays[ROWS];
  UNROLLED for (int row = 0; row < count; row++)
    factors[row] = rows[row].head;
  for (int panel = 0; panel < KEY_PANELS; panel++) {
    f32x16 sums[ROWS] = {};
    multiply_panel(factors, count, keys + panel * job->width, job->width, sums, next + panel * job->width);
    UNROLLED for (int row = 0; row < count; row++)
      scores[row][panel] = sums[row];
  }

  UNROLLED for (int row = 0; row < count; row++) {
    decays[row] = update_softmax(rows[row], position, job->shape.score_cap, scores[row]);
    factors[row] = (const float *)scores[row];
  }
  for (int64_t panel = 0; panel < job->width / LANES; panel++) {
    f32x16 sums[ROWS];
    int64_t values = KEY_PANELS * job->width + panel * BLOCK_TOKENS;
    UNROLLED for (int row = 0; row < count; row++)
      sums[row] = rows[row].partial->sum[panel] * decays[row];
    multiply_panel(factors, count, keys + values, BLOCK_TOKENS, sums, next + values);
    UNROLLED for (int row = 0; row < count; row++)
      rows[row].partial->sum[panel] = sums[row];
  }
}

static void attend_to_partition(void *context, size_t task) {
  const Job *job = context;
  int64_t kv_head = task / job->partition_count;
  Partition partition = job->partitions[task % job->partition_count];
  int64_t count = partition.reader_count * job->group;
  Row rows[count];
  for (int64_t row = 0; row < count; row++) {
    Reader reader = job->readers[partition.first_reader + row / job->group];
    int64_t head = kv_head * job->group + row % job->group;
    const float *query = job->heads + (reader.token * job->shape.heads + head) * job->width;
    rows[row] = (Row){query, partial_at(job, reader.partial, head), job->queries + reader.token};
    memset(rows[row].partial, 0, partial_bytes(job->width));
    rows[row].partial->peak = HIDDEN;
  }

  const int32_t *blocks = job->blocks + partition.first_block;
  for (int32_t index = 0; index < partition.block_count; index++) {
    const f16x16 *keys = keys_at(job, blocks[index], kv_head);
    const f16x16 *next = keys_at(job, blocks[smaller(index + 1, partition.block_count - 1)], kv_head);
    for (int64_t row = 0; row < count; row += ROWS) {
      UNROLLED for (int size = 1; size <= ROWS; size++) {
        if (size != smaller(count - row, (int64_t)ROWS)) continue;
        attend_to_block(job, rows + row, size, partition.position + index * BLOCK_TOKENS, keys, next);
      }
    }
  }
}

static void merge_partials(void *context, size_t token) {
  const Job *job = context;
  Query query = job->queries[token];
  int64_t vectors = job->width / LANES, end = query.first_partial + query.partial_count;
  f32x16 sum[vectors];
  for (int64_t head = 0; head < job->shape.heads; head++) {
    // A sink is a score that has no value.
    float sink = job->sinks ? job->sinks[head] : 2 * HIDDEN, peak = sink;
    for (int64_t at = query.first_partial; at < end; at++) peak = larger(peak, partial_at(job, at, head)->peak);
    float total = exponential(splat(sink - peak))[0];
    memset(sum, 0, sizeof sum);
    for (int64_t at = query.first_partial; at < end; at++) {
      const Partial *partial = partial_at(job, at, head);
      f32x16 share = exponential(splat(partial->peak - peak));
      total += share[0] * partial->total;
      for (int64_t index = 0; index < vectors; index++)
        sum[index] = multiply_add(share, partial->sum[index], sum[index]);
    }
    for (int64_t index = 0; index < vectors; index++) sum[index] *= 1 / total;
    memcpy(job->output + (token * job->shape.heads + head) * job->shape.head_size, sum,
           job->shape.head_size * sizeof(float));
  }
}

bool attend(const Attention *attention, const Threads *threads) {
  AttentionShape shape = attention->shape;
  int64_t tokens = attention->tokens, width = round_up(shape.head_size, LANES);
  if (tokens == 0) return true;
  Query last = attention->queries[tokens - 1];
  int64_t heads_bytes = tokens * shape.heads * width * sizeof(float);
  int64_t partials_bytes = (last.first_partial + last.partial_count) * shape.heads * partial_bytes(width);
  uint8_t *scratch = aligned_alloc(LINE_BYTES, heads_bytes + partials_bytes);
  if (!scratch) return false;

  Job job = {*attention, width, shape.heads / shape.kv_heads, (float *)scratch, scratch + heads_bytes};
  run_light(threads, tokens, shape.kv_heads, write_cache, &job);
  threads->run(threads, shape.kv_heads * job.partition_count, attend_to_partition, &job);
  run_light(threads, tokens, tokens, merge_partials, &job);
  free(scratch);
  return true;
}
