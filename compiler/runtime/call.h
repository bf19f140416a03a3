// How generated kernels are called, by a compiled model and by a worker alike. Plain C.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

struct WhetCall;

// Does items [begin, end) of a parallel loop. `scratch` belongs to the calling thread and is
// aligned to 64 bytes. Neighbouring items share data, so long runs are faster than short ones.
// NOLINTNEXTLINE(modernize-use-using)
typedef void (*WhetTask)(struct WhetCall* call, int64_t begin, int64_t end, char* scratch);

struct WhetCall {
  // One pointer per argument of the kernel, aligned to its element. Outputs overlap nothing else.
  void* const* arguments;
  // The value of each of the workload's symbols, in the order of their names.
  const int64_t* sizes;
  // Memory that all threads share for the length of the call, aligned to 64 bytes.
  char* shared;
  // Runs `task` on ranges that cover [0, count) exactly once, and returns when all are done.
  // `count` may be 0.
  void (*parallel_for)(struct WhetCall* call, WhetTask task, int64_t count);
  // For parallel_for's own use.
  void* pool;
  // Starts as 0. A kernel sets it to 1 when a lookup leaves its range, and goes on with position 0.
  int32_t out_of_range;
  // For the kernel's own use. It starts as 0 in each context, and lasts from run to run.
  uint64_t state;
};

// NOLINTNEXTLINE(modernize-use-using)
typedef void (*WhetKernel)(struct WhetCall* call);
