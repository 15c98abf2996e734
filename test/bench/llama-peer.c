// llama.cpp through its own C interface. No binding has a unified KV cache, whose sequences can share a prefix.
//
//   llama-peer LIBRARIES quantize THREADS FROM TO TYPE
//   llama-peer LIBRARIES run THREADS MODEL
//
// `run` reads commands of words and numbers, and answers each with a line of JSON. llama-cpp.js writes them.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

// As in llama-server, which computes a batch in pieces of 512 tokens.
enum { BATCH_TOKENS = 2048, MAX_SEQUENCES = 32, MAX_NEW_TOKENS = 256 };

static int threads;
static ggml_threadpool_t threadpool;
static struct llama_model *model;
static int vocabulary_size;
static struct llama_context *context;
static llama_batch batch;
static bool skipping;

static void require(bool condition, const char *problem) {
  if (condition) return;
  fprintf(stderr, "llama-peer: %s\n", problem);
  exit(1);
}

static int read_number(void) {
  int number;
  require(scanf("%d", &number) == 1, "a number was expected");
  return number;
}

static void log_errors(enum ggml_log_level level, const char *text, void *data) {
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

// While `skipping`, this asks to see a graph's first node, and then stops the graph. Otherwise it asks for none.
static bool observe_node(struct ggml_tensor *node, bool asking, void *data) { return asking && skipping; }

// A context of the same settings is only emptied, so that its working memory is paged in once.
static void open_context(void) {
  static int present[4];
  int wanted[4];
  for (int index = 0; index < 4; index++) wanted[index] = read_number();
  if (!memcmp(wanted, present, sizeof wanted)) {
    llama_memory_clear(llama_get_memory(context), false);
    return;
  }
  memcpy(present, wanted, sizeof wanted);

  struct llama_context_params params = llama_context_default_params();
  params.n_ctx = wanted[0];
  params.n_seq_max = wanted[1];
  params.kv_unified = wanted[2];
  params.flash_attn_type = wanted[3] ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.n_batch = BATCH_TOKENS;
  params.n_threads = params.n_threads_batch = threads;
  params.cb_eval = observe_node;
  llama_free(context);
  context = llama_init_from_model(model, params);
  require(context, "the context could not be made");
  llama_attach_threadpool(context, threadpool, NULL);
}

static void add_token(int sequence, int position, llama_token token, bool scored) {
  int row = batch.n_tokens++;
  require(row < BATCH_TOKENS, "the batch is too long");
  batch.token[row] = token;
  batch.pos[row] = position;
  batch.n_seq_id[row] = 1;
  batch.seq_id[row][0] = sequence;
  batch.logits[row] = scored;
}

static int length_of(int sequence) { return llama_memory_seq_pos_max(llama_get_memory(context), sequence) + 1; }

// Reads a count and that many tokens, which continue the sequence. Gives the last one's row in the batch.
static int read_tokens(int sequence, bool all_scored) {
  int count = read_number(), start = length_of(sequence);
  for (int index = 0; index < count; index++) {
    add_token(sequence, start + index, read_number(), all_scored || index == count - 1);
  }
  return batch.n_tokens - 1;
}

static void decode(void) {
  require(llama_decode(context, batch) == 0, "a batch failed");
  batch.n_tokens = 0;
}

static llama_token likeliest(int row) {
  const float *logits = llama_get_logits_ith(context, row);
  llama_token best = 0;
  float highest = logits[0];
  for (int token = 1; token < vocabulary_size; token++) {
    if (logits[token] > highest) highest = logits[best = token];
  }
  return best;
}

// Continues the first sequences greedily, with one batch for all in each step.
static void generate(void) {
  static llama_token answers[MAX_SEQUENCES][MAX_NEW_TOKENS];
  int new_tokens = read_number(), sequences = read_number(), rows[MAX_SEQUENCES];
  require(new_tokens <= MAX_NEW_TOKENS && sequences <= MAX_SEQUENCES, "too many tokens or sequences");
  for (int sequence = 0; sequence < sequences; sequence++) rows[sequence] = read_tokens(sequence, false);

  int64_t start = ggml_time_us(), first = 0;
  for (int made = 0; made < new_tokens; made++) {
    for (int sequence = 0; made > 0 && sequence < sequences; sequence++) {
      rows[sequence] = sequence;
      add_token(sequence, length_of(sequence), answers[sequence][made - 1], true);
    }
    decode();
    for (int sequence = 0; sequence < sequences; sequence++) answers[sequence][made] = likeliest(rows[sequence]);
    if (made == 0) first = ggml_time_us();
  }

  printf("\"prefillSeconds\":%f,\"decodeSeconds\":%f,", (first - start) / 1e6, (ggml_time_us() - first) / 1e6);
  printf("\"lastTokens\":[");
  for (int sequence = 0; sequence < sequences; sequence++) {
    printf("%s%d", sequence ? "," : "", answers[sequence][new_tokens - 1]);
  }
  printf("]");
}

// Lengthens a sequence, and computes nothing. Attention takes as long over the keys and values that lie there.
static void skip(void) {
  int sequence = read_number(), count = read_number(), start = length_of(sequence);
  for (int index = 0; index < count; index++) add_token(sequence, start + index, 0, index == count - 1);
  skipping = true;
  decode();
  skipping = false;
}

static void share(void) {
  int from = read_number(), to = read_number();
  llama_memory_seq_cp(llama_get_memory(context), from, to, -1, -1);
}

// The path is the rest of the line.
static void write_logits(void) {
  int rows = read_tokens(0, true) + 1;
  char path[4096];
  require(scanf(" %4095[^\n]", path) == 1, "a path was expected");
  decode();
  FILE *file = fopen(path, "wb");
  require(file, "the logits' file could not be opened");
  size_t count = (size_t)rows * vocabulary_size;
  require(fwrite(llama_get_logits(context), sizeof(float), count, file) == count, "the logits could not be written");
  require(fclose(file) == 0, "the logits could not be written");
}

static void run(const char *path) {
  const char *features = llama_print_system_info();
  require(strstr(features, "AVX2 = 1") || strstr(features, "NEON = 1"), "this llama.cpp has no vector kernels");

  // Without a pool of its own, a context starts its threads anew in every step.
  ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
  ggml_threadpool_t (*new_threadpool)(struct ggml_threadpool_params *) =
      ggml_backend_reg_get_proc_address(cpu, "ggml_threadpool_new");
  struct ggml_threadpool_params pool_params = ggml_threadpool_params_default(threads);
  threadpool = new_threadpool(&pool_params);

  // Mapped weights that are then repacked would count twice in its memory.
  struct llama_model_params params = llama_model_default_params();
  params.load_mode = LLAMA_LOAD_MODE_NONE;
  model = llama_model_load_from_file(path, params);
  require(model, "the model could not be loaded");
  vocabulary_size = llama_vocab_n_tokens(llama_model_get_vocab(model));
  batch = llama_batch_init(BATCH_TOKENS, 0, 1);

  for (char command[16]; scanf("%15s", command) == 1; fflush(stdout)) {
    printf("{");
    if (!strcmp(command, "open")) open_context();
    else if (!strcmp(command, "generate")) generate();
    else if (!strcmp(command, "skip")) skip();
    else if (!strcmp(command, "share")) share();
    else if (!strcmp(command, "logits")) write_logits();
    else require(false, "unknown command");
    printf("}\n");
  }
}

static void quantize(const char *from, const char *to, const char *type) {
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.nthread = threads;
  if (!strcmp(type, "Q8_0")) params.ftype = LLAMA_FTYPE_MOSTLY_Q8_0;
  else if (!strcmp(type, "Q4_0")) params.ftype = LLAMA_FTYPE_MOSTLY_Q4_0;
  else if (!strcmp(type, "Q4_K_M")) params.ftype = LLAMA_FTYPE_MOSTLY_Q4_K_M;
  else require(false, "unknown type");
  require(llama_model_quantize(from, to, &params) == 0, "the model could not be quantized");
}

int main(int count, char **arguments) {
  require(count == 5 || count == 7, "wrong arguments");
  llama_log_set(log_errors, NULL);
  ggml_backend_load_all_from_path(arguments[1]);
  llama_backend_init();
  threads = atoi(arguments[3]);
  if (!strcmp(arguments[2], "quantize")) quantize(arguments[4], arguments[5], arguments[6]);
  else run(arguments[4]);
}
