// The kernels, as custom operators of ONNX Runtime, on its threads. layers/graph/native/decoder.ts puts them in a
// graph.

#include <stdlib.h>

#include "kernels.h"
#include "runtime.h"

enum { MAX_INPUTS = 9, MAX_RANK = 4 };

#define FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define HALF_FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16
#define BYTE ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8
#define INTEGER ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
#define REQUIRE(condition) \
  if (!(condition)) return ort->CreateStatus(ORT_INVALID_ARGUMENT, "The kernel needs: " #condition)

/** An input that is left out has no data, and a count of 0. */
typedef struct {
  void *data;
  const int64_t *shape;
  size_t rank;
  int64_t count;
} Tensor;

typedef struct Node Node;

/** One run of a node. */
typedef struct {
  Threads;
  OrtKernelContext *context;
  const Node *node;
  Tensor inputs[MAX_INPUTS];
} Call;

typedef struct {
  OrtCustomOp;
  const char *name;
  /** The inputs past those that are required are optional. The one output is of floats. */
  size_t required, input_count;
  ONNXTensorElementDataType input_types[MAX_INPUTS];
  OrtStatus *(*read_attributes)(const OrtKernelInfo *info, Node *node);
  OrtStatus *(*compute)(Call *call);
} Operator;

struct Node {
  const Operator *operator;
  MatrixShape matrix;
  AttentionShape attention;
};

/** Makes an output of `width` values for each row of an input, which has `axes` axes of rows. */
static OrtStatus *output_like(Call *call, Tensor input, size_t axes, int64_t width, float **data) {
  REQUIRE(axes < MAX_RANK);
  int64_t shape[MAX_RANK];
  for (size_t axis = 0; axis < axes; axis++) shape[axis] = input.shape[axis];
  shape[axes] = width;
  OrtValue *output;
  TRY(ort->KernelContext_GetOutput(call->context, 0, shape, axes + 1, &output));
  return ort->GetTensorMutableData(output, (void **)data);
}

static bool has_width(Tensor tensor, int64_t width) {
  return tensor.rank > 0 && tensor.shape[tensor.rank - 1] == width;
}

static OrtStatus *status_of(bool had_memory) {
  return had_memory ? nullptr : ort->CreateStatus(ORT_FAIL, "Failed to allocate memory for a kernel.");
}

static OrtStatus *read_matrix_shape(const OrtKernelInfo *info, Node *node) {
  TRY(ort->KernelInfoGetAttribute_int64(info, "outputs", &node->matrix.outputs));
  TRY(ort->KernelInfoGetAttribute_int64(info, "inputs", &node->matrix.inputs));
  return ort->KernelInfoGetAttribute_int64(info, "bits", &node->matrix.bits);
}

static OrtStatus *compute_matmul(Call *call) {
  Tensor input = call->inputs[0], matrix = call->inputs[1], bias = call->inputs[2];
  MatrixShape shape = call->node->matrix;
  REQUIRE(is_matrix(shape, matrix.count) && has_width(input, shape.inputs));
  REQUIRE(!bias.data || bias.count == shape.outputs);
  Matmul product = {shape, matrix.data, bias.data, input.count / shape.inputs, input.data, nullptr};
  TRY(output_like(call, input, input.rank - 1, shape.outputs, &product.output));
  return status_of(matmul(&product, (Threads *)call));
}

static OrtStatus *compute_gather(Call *call) {
  Tensor indices = call->inputs[0], matrix = call->inputs[1];
  MatrixShape shape = call->node->matrix;
  REQUIRE(is_matrix(shape, matrix.count));
  float *rows;
  TRY(output_like(call, indices, indices.rank, shape.inputs, &rows));
  for (int64_t at = 0; at < indices.count; at++) {
    int32_t row = ((const int32_t *)indices.data)[at];
    REQUIRE(row >= 0 && row < shape.outputs);
    dequantize_row(shape, matrix.data, row, rows + at * shape.inputs);
  }
  return nullptr;
}

static OrtStatus *compute_swiglu(Call *call) {
  Tensor input = call->inputs[0];
  int64_t width = input.rank > 0 ? input.shape[input.rank - 1] / 2 : 0;
  REQUIRE(width > 0 && has_width(input, 2 * width));
  Swiglu job = {input.count / (2 * width), width, input.data, nullptr};
  TRY(output_like(call, input, input.rank - 1, width, &job.output));
  swiglu(&job, (Threads *)call);
  return nullptr;
}

static OrtStatus *read_attention_shape(const OrtKernelInfo *info, Node *node) {
  AttentionShape *shape = &node->attention;
  TRY(ort->KernelInfoGetAttribute_int64(info, "heads", &shape->heads));
  TRY(ort->KernelInfoGetAttribute_int64(info, "kv_heads", &shape->kv_heads));
  TRY(ort->KernelInfoGetAttribute_int64(info, "head_size", &shape->head_size));
  TRY(ort->KernelInfoGetAttribute_int64(info, "interleaved", &shape->interleaved));
  TRY(ort->KernelInfoGetAttribute_float(info, "scale", &shape->scale));
  TRY(ort->KernelInfoGetAttribute_float(info, "score_cap", &shape->score_cap));
  REQUIRE(shape->kv_heads > 0 && shape->heads % shape->kv_heads == 0 && shape->head_size > 0);
  return nullptr;
}

static OrtStatus *compute_attention(Call *call) {
  Tensor *inputs = call->inputs;
  Tensor qkv = inputs[0], cache = inputs[1], queries = inputs[2], partitions = inputs[3], readers = inputs[4];
  Tensor blocks = inputs[5], cosines = inputs[6], sines = inputs[7], sinks = inputs[8];
  AttentionShape shape = call->node->attention;
  int64_t width = (shape.heads + 2 * shape.kv_heads) * shape.head_size, tokens = qkv.count / width;
  int64_t rope_pairs = cosines.data ? cosines.shape[cosines.rank - 1] : 0;
  int64_t block_count = cache.count / (shape.kv_heads * 2 * BLOCK_TOKENS * round_up(shape.head_size, LANES));
  REQUIRE(has_width(qkv, width) && queries.count * sizeof(int32_t) == tokens * sizeof(Query));
  REQUIRE(2 * rope_pairs <= shape.head_size && cosines.count == tokens * rope_pairs && sines.count == cosines.count);
  REQUIRE(!sinks.data || sinks.count == shape.heads);
  for (int64_t at = 0; at < blocks.count; at++) REQUIRE(((const uint32_t *)blocks.data)[at] < block_count);

  Attention attention = {
      .shape = shape,
      .tokens = tokens,
      .partition_count = partitions.count * sizeof(int32_t) / sizeof(Partition),
      .rope_pairs = rope_pairs,
      .qkv = qkv.data,
      .cosines = cosines.data,
      .sines = sines.data,
      .sinks = sinks.data,
      .queries = queries.data,
      .partitions = partitions.data,
      .readers = readers.data,
      .blocks = blocks.data,
      .cache = cache.data,
  };
  TRY(output_like(call, qkv, qkv.rank - 1, shape.heads * shape.head_size, &attention.output));
  return status_of(attend(&attention, (Threads *)call));
}

// The rest is what the runtime asks of any operator.

static void run_on_pool(const Threads *threads, int64_t count, void (*task)(void *, size_t), void *job) {
  // It fails only without a context.
  ort->ReleaseStatus(ort->KernelContext_ParallelFor(((const Call *)threads)->context, task, count, 0, job));
}

static OrtStatus *read_input(const OrtKernelContext *context, size_t index, Tensor *tensor) {
  const OrtValue *value;
  TRY(ort->KernelContext_GetInput(context, index, &value));
  if (!value) return nullptr;
  ONNXTensorElementDataType type;
  TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &type, &tensor->shape, &tensor->rank));
  tensor->count = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) tensor->count *= tensor->shape[axis];
  return ort->GetTensorData(value, (const void **)&tensor->data);
}

static OrtStatus *compute(void *node, OrtKernelContext *context) {
  Call call = {{run_on_pool}, context, node, {}};
  const Operator *operator = call.node->operator;
  for (size_t index = 0; index < operator->input_count; index++) TRY(read_input(context, index, call.inputs + index));
  return operator->compute(&call);
}

static OrtStatus *create_node(const OrtCustomOp *op, const OrtApi *, const OrtKernelInfo *info, void **created) {
  Node read = {.operator = (const Operator *)op};
  if (read.operator->read_attributes) TRY(read.operator->read_attributes(info, &read));
  Node *node = *created = malloc(sizeof read);
  if (node) *node = read;
  return status_of(node);
}

static const char *name_of(const OrtCustomOp *op) { return ((const Operator *)op)->name; }
static const char *on_cpu(const OrtCustomOp *) { return nullptr; }
static size_t input_count(const OrtCustomOp *op) { return ((const Operator *)op)->input_count; }
static size_t output_count(const OrtCustomOp *) { return 1; }
static ONNXTensorElementDataType input_type(const OrtCustomOp *op, size_t at) {
  return ((const Operator *)op)->input_types[at];
}
static ONNXTensorElementDataType output_type(const OrtCustomOp *, size_t) { return FLOAT; }
static OrtMemType input_memory(const OrtCustomOp *, size_t) { return OrtMemTypeDefault; }
static OrtCustomOpInputOutputCharacteristic output_need(const OrtCustomOp *, size_t) { return INPUT_OUTPUT_REQUIRED; }

static OrtCustomOpInputOutputCharacteristic input_need(const OrtCustomOp *op, size_t at) {
  return at < ((const Operator *)op)->required ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
}

/** The first with callbacks that can fail. */
static constexpr uint32_t INTERFACE_VERSION = 16;

#define CALLBACKS                          \
  {.version = INTERFACE_VERSION,           \
   .GetName = name_of,                     \
   .GetExecutionProviderType = on_cpu,     \
   .GetInputTypeCount = input_count,       \
   .GetInputType = input_type,             \
   .GetInputCharacteristic = input_need,   \
   .GetInputMemoryType = input_memory,     \
   .GetOutputTypeCount = output_count,     \
   .GetOutputType = output_type,           \
   .GetOutputCharacteristic = output_need, \
   .CreateKernelV2 = create_node,          \
   .KernelComputeV2 = compute,             \
   .KernelDestroy = free}

static const Operator OPERATORS[] = {
    {CALLBACKS, "QuantizedMatMul", .required = 2, .input_count = 3, .input_types = {FLOAT, BYTE, FLOAT},
     .read_attributes = read_matrix_shape, .compute = compute_matmul},
    {CALLBACKS, "QuantizedGather", .required = 2, .input_count = 2, .input_types = {INTEGER, BYTE},
     .read_attributes = read_matrix_shape, .compute = compute_gather},
    {CALLBACKS, "SwiGLU", .required = 1, .input_count = 1, .input_types = {FLOAT}, .compute = compute_swiglu},
    {CALLBACKS, "PagedAttention", .required = 6, .input_count = 9,
     .input_types = {FLOAT, HALF_FLOAT, INTEGER, INTEGER, INTEGER, INTEGER, FLOAT, FLOAT, FLOAT},
     .read_attributes = read_attention_shape, .compute = compute_attention},
};

OrtStatus *create_operators(OrtCustomOpDomain **domain) {
  TRY(ort->CreateCustomOpDomain("pilotlight", domain));
  for (size_t at = 0; at < sizeof OPERATORS / sizeof *OPERATORS; at++) {
    TRY(ort->CustomOpDomain_Add(*domain, (const OrtCustomOp *)(OPERATORS + at)));
  }
  return nullptr;
}
