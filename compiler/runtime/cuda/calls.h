// Runs steps on a GPU, in a compiled model and in a worker alike. Plain C. Nothing here is linked
// into a model that uses no GPU, and nothing of CUDA is loaded until one of these is called.
#pragma once

#include "compiler/runtime/cuda/tables.h"
#include "compiler/runtime/device.h"

#ifdef __cplusplus
extern "C" {
#endif

// A sequence of steps is issued directly this often, which also lets the libraries load their
// kernels and size their workspace. The next time it is captured as a graph.
enum { kWhetDirectRuns = 2 };

extern const struct WhetDeviceFunctions kWhetDeviceFunctions;

// A WhetKernel. It queues the call's launches, and at a copy waits for all that is queued. If that
// fails it sets `out_of_range`, and `finish` says why. The call must stay at its address until
// then.
void WhetDeviceKernel(struct WhetCall* call);

// Waits for the queued steps, and then for the copy. `kind` is kWhetUpload or kWhetDownload. If it
// returns false, `finish` says why.
bool WhetDeviceCopy(struct WhetDeviceContext* context, int64_t kind, void* to, const void* from,
                    size_t bytes);

#ifdef __cplusplus
}
#endif
