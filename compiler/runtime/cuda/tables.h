// The steps of a compiled model that run on a GPU, as data.
//
// Each is an ordinary call whose kernel is WhetDeviceKernel. Its first argument is its slot, at
// kWhetDeviceSlots. The others point to the device's memory, except for constants, which point into
// the packed weights, and for the host's side of a copy.
#pragma once

#include "compiler/runtime/libraries/operation.h"

// NOLINTBEGIN(performance-enum-size)

enum WhetLaunchKind {
  kWhetKernelLaunch,
  kWhetCublasLaunch,
  kWhetCudnnLaunch,
  // A copy has two arguments, where to and where from, and one size, the number of bytes.
  kWhetUpload,
  kWhetDownload,
};

// One thing that the device is asked to do. Those of a call are done in order.
struct WhetLaunch {
  int64_t kind;
  const int64_t* arguments;  // Positions in WhetCall::arguments.
  int64_t argument_count;
  const int64_t* sizes;  // Positions in WhetCall::sizes.
  int64_t size_count;

  // A kernel's parameters have eight bytes each: its arguments, its sizes, and the address of an
  // int32_t that it sets to 1 if a lookup leaves its range. Its grid and its blocks have one
  // dimension. A grid has at most INT32_MAX blocks, which then do the work of the rest too.
  const char* entry;
  int64_t block_threads;
  int64_t blocks;  // A position in WhetCall::sizes. With 0 blocks there is nothing to do.

  // For a library, at the typical sizes. In a run, its field number words[i] is the launch's size
  // i. WhetView::argument counts among the launch's arguments, from 1.
  const struct WhetOperation* operation;
  const int64_t* words;
  int64_t algorithm;  // 0 is the default.
  double epsilon;     // Of a kWhetNormalize.
};

// An argument that lies in the packed weights, and is the same in every run.
struct WhetDeviceConstant {
  int64_t argument;  // A position in WhetCall::arguments.
  int64_t offset;    // In the packed weights.
  int64_t bytes;
};

struct WhetDeviceCall {
  const char* ptx;  // Has the entries of all its kernels. Null if there are none.
  const struct WhetLaunch* launches;
  int64_t launch_count;
  const struct WhetDeviceConstant* constants;
  int64_t constant_count;
  int64_t checks_indices;  // 1 if some kernel has a lookup.
};

struct WhetDeviceTables {
  const struct WhetDeviceCall* calls;  // In the order of their slots.
  int64_t call_count;
};

// NOLINTEND(performance-enum-size)
