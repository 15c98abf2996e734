// ONNX Runtime, as onnxruntime-node has loaded it into this process.

#pragma once
#include <onnxruntime_c_api.h>

extern const OrtApi *ort;

/** Returns the status of a call that fails. */
#define TRY(call)                \
  do {                           \
    OrtStatus *failure = (call); \
    if (failure) return failure; \
  } while (0)

/** Makes the domain `pilotlight`, which has the kernels as operators. */
OrtStatus *create_operators(OrtCustomOpDomain **domain);
