// What Node sees: the quantizer, and sessions that have our operators, which onnxruntime-node has no way to add.
// layers/graph/native/addon.ts gives the types, and is the only caller.

#include <dlfcn.h>
#include <node_api.h>
#include <pthread.h>
#include <stdlib.h>

#include "kernels.h"
#include "runtime.h"

enum { MAX_PATH_BYTES = 4096, MAX_NAME_BYTES = 64, MAX_RANK = 8 };

const OrtApi *ort;
static OrtEnv *environment;
static OrtCustomOpDomain *operators;
static OrtMemoryInfo *cpu_memory;

static void find_runtime(void) {
  void *library = dlopen("libonnxruntime.so.1", RTLD_NOW | RTLD_NOLOAD);
  const OrtApiBase *(*get_api_base)(void) = library ? dlsym(library, "OrtGetApiBase") : nullptr;
  ort = get_api_base ? get_api_base()->GetApi(ORT_API_VERSION) : nullptr;
  if (!ort) return;
  // A process has one environment, so this is the binding's.
  bool failed = ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "pilotlight", &environment) || create_operators(&operators) ||
                ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu_memory);
  if (failed) ort = nullptr;
}

static napi_value throw_message(napi_env env, const char *message) {
  napi_throw_error(env, nullptr, message);
  return nullptr;
}

static napi_value throw_status(napi_env env, OrtStatus *status) {
  throw_message(env, ort->GetErrorMessage(status));
  ort->ReleaseStatus(status);
  return nullptr;
}

static int64_t integer_of(napi_env env, napi_value value) {
  int64_t integer = 0;
  napi_get_value_int64(env, value, &integer);
  return integer;
}

static napi_value property(napi_env env, napi_value object, const char *name) {
  napi_value value = nullptr;
  napi_get_named_property(env, object, name, &value);
  return value;
}

static napi_value element(napi_env env, napi_value array, uint32_t index) {
  napi_value value = nullptr;
  napi_get_element(env, array, index, &value);
  return value;
}

static uint32_t length_of(napi_env env, napi_value array) {
  uint32_t length = 0;
  napi_get_array_length(env, array, &length);
  return length;
}

typedef struct {
  napi_typedarray_type type;
  size_t length;
  void *data;
} Array;

static Array array_of(napi_env env, napi_value value) {
  Array array = {};
  napi_get_typedarray_info(env, value, &array.type, &array.length, &array.data, nullptr, nullptr);
  return array;
}

static OrtStatus *create_session(const char *path, int threads, bool shares_cores, OrtSessionOptions *options,
                                 OrtSession **session) {
  // As SESSION_OPTIONS in layers/graph/runtime.ts.
  TRY(ort->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
  TRY(ort->DisableMemPattern(options));
  TRY(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  TRY(ort->SetIntraOpNumThreads(options, threads));
  if (shares_cores) TRY(ort->AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
  TRY(ort->AddCustomOpDomain(options, operators));
  return ort->CreateSession(environment, path, options, session);
}

static void release_session(napi_env, void *session, void *) { ort->ReleaseSession(session); }

static napi_value open_session(napi_env env, napi_callback_info info) {
  napi_value arguments[3], result;
  napi_get_cb_info(env, info, &(size_t){3}, arguments, nullptr, nullptr);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_runtime);
  if (!ort) return throw_message(env, "The kernels did not find ONNX Runtime in this process.");

  char path[MAX_PATH_BYTES] = "";
  napi_get_value_string_utf8(env, arguments[0], path, sizeof path, nullptr);
  bool shares_cores = false;
  napi_get_value_bool(env, arguments[2], &shares_cores);
  OrtSessionOptions *options = nullptr;
  OrtSession *session;
  OrtStatus *status = ort->CreateSessionOptions(&options);
  if (!status) status = create_session(path, integer_of(env, arguments[1]), shares_cores, options, &session);
  ort->ReleaseSessionOptions(options);
  if (status) return throw_status(env, status);
  napi_create_external(env, session, release_session, nullptr, &result);
  return result;
}

/** A tensor over a typed array's own memory. */
static OrtStatus *wrap_tensor(napi_env env, napi_value tensor, OrtValue **value) {
  static const struct {
    ONNXTensorElementDataType type;
    size_t bytes;
  } TYPES[napi_biguint64_array + 1] = {
      [napi_uint16_array] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, 2},
      [napi_uint8_array] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, 1},
      [napi_int32_array] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, 4},
      [napi_float32_array] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 4},
      [napi_bigint64_array] = {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 8},
  };
  Array array = array_of(env, property(env, tensor, "data"));
  napi_value sizes = property(env, tensor, "shape");
  uint32_t rank = length_of(env, sizes);
  if (array.type > napi_biguint64_array || !TYPES[array.type].bytes || rank > MAX_RANK) {
    return ort->CreateStatus(ORT_INVALID_ARGUMENT, "An input or an output is no tensor.");
  }
  int64_t shape[MAX_RANK];
  for (uint32_t axis = 0; axis < rank; axis++) shape[axis] = integer_of(env, element(env, sizes, axis));
  size_t bytes = array.length * TYPES[array.type].bytes;
  return ort->CreateTensorWithDataAsOrtValue(cpu_memory, array.data, bytes, shape, rank, TYPES[array.type].type, value);
}

static napi_value run_session(napi_env env, napi_callback_info info) {
  napi_value arguments[4];
  napi_get_cb_info(env, info, &(size_t){4}, arguments, nullptr, nullptr);
  OrtSession *session = nullptr;
  napi_get_value_external(env, arguments[0], (void **)&session);
  uint32_t count = length_of(env, arguments[1]), inputs = integer_of(env, arguments[3]);
  if (!session || inputs >= count) return throw_message(env, "A run needs a session and an output.");

  char texts[count][MAX_NAME_BYTES];
  const char *names[count];
  OrtValue *values[count];
  OrtStatus *status = nullptr;
  for (uint32_t at = 0; at < count; at++) {
    texts[at][0] = 0;
    napi_get_value_string_utf8(env, element(env, arguments[1], at), texts[at], MAX_NAME_BYTES, nullptr);
    names[at] = texts[at];
    values[at] = nullptr;
    if (!status) status = wrap_tensor(env, element(env, arguments[2], at), values + at);
  }
  if (!status) {
    status = ort->Run(session, nullptr, names, (const OrtValue **)values, inputs, names + inputs, count - inputs,
                      values + inputs);
  }
  for (uint32_t at = 0; at < count; at++) ort->ReleaseValue(values[at]);
  return status ? throw_status(env, status) : nullptr;
}

typedef struct {
  MatrixShape shape;
  Array values, matrix;
  /** They keep the arrays alive. */
  napi_ref references[2];
  napi_deferred done;
  napi_async_work work;
} Quantization;

static void quantize_on_pool(napi_env, void *context) {
  Quantization *job = context;
  quantize(job->shape, job->values.data, job->matrix.data);
}

static void finish_quantization(napi_env env, napi_status, void *context) {
  Quantization *job = context;
  napi_value matrix;
  napi_get_reference_value(env, job->references[1], &matrix);
  napi_resolve_deferred(env, job->done, matrix);
  for (int at = 0; at < 2; at++) napi_delete_reference(env, job->references[at]);
  napi_delete_async_work(env, job->work);
  free(job);
}

static napi_value start_quantization(napi_env env, napi_callback_info info) {
  napi_value arguments[4], name, promise;
  napi_get_cb_info(env, info, &(size_t){4}, arguments, nullptr, nullptr);
  Array values = array_of(env, arguments[0]), matrix = array_of(env, arguments[1]);
  int64_t inputs = integer_of(env, arguments[2]);
  MatrixShape shape = {inputs > 0 ? values.length / inputs : 0, inputs, integer_of(env, arguments[3])};
  if (values.type != napi_float32_array || !is_matrix(shape, matrix.length)) {
    return throw_message(env, "The matrix does not have the size of its values.");
  }
  Quantization *job = malloc(sizeof *job);
  if (!job) return throw_message(env, "Failed to allocate memory for the quantizer.");
  *job = (Quantization){.shape = shape, .values = values, .matrix = matrix};
  for (int at = 0; at < 2; at++) napi_create_reference(env, arguments[at], 1, job->references + at);
  napi_create_promise(env, &job->done, &promise);
  napi_create_string_utf8(env, "quantize", NAPI_AUTO_LENGTH, &name);
  napi_create_async_work(env, nullptr, name, quantize_on_pool, finish_quantization, job, &job->work);
  napi_queue_async_work(env, job->work);
  return promise;
}

static napi_value give_known_answer(napi_env env, napi_callback_info) {
  napi_value answer;
  napi_create_uint32(env, known_answer(), &answer);
  return answer;
}

NAPI_MODULE_INIT() {
  napi_property_descriptor functions[] = {
      {.utf8name = "open", .method = open_session},
      {.utf8name = "run", .method = run_session},
      {.utf8name = "quantize", .method = start_quantization},
      {.utf8name = "knownAnswer", .method = give_known_answer},
  };
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  return exports;
}
