// SwiGLU as one operator. As three of the runtime's own, it takes a tenth of a small model's step, on one thread.

#include "kernels.h"

static void gate_token(void *context, size_t token) {
  const Swiglu *job = context;
  const float *gates = job->input + 2 * token * job->width, *inputs = gates + job->width;
  for (int64_t at = 0; at < job->width; at += LANES) {
    f32x16 gate, input;
    read_group(&gate, LANES, gates, at, job->width);
    read_group(&input, LANES, inputs, at, job->width);
    write_lanes(job->output + token * job->width, at, job->width, gate * input / (1 + exponential(-gate)));
  }
}

void swiglu(Swiglu *job, const Threads *threads) { run_light(threads, job->tokens, job->tokens, gate_token, job); }
