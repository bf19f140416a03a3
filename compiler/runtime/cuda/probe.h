// Says what this machine has, without opening a GPU. A function that fails fills `status`.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/cuda/tables.h"
#include "compiler/runtime/interface.h"

#ifdef __cplusplus
extern "C" {
#endif

// Calls `visit` with the driver's name for each GPU, in the order of their ordinals. Fails if there
// is none.
bool WhetVisitGpus(void (*visit)(void* state, const char* name), void* state, whet_status* status);

// The version of what a WhetLaunchKind needs, as in "CUDA 13.0" or "cuDNN 9.19.0".
bool WhetDeviceVersion(int64_t kind, char* version, size_t bytes, whet_status* status);

#ifdef __cplusplus
}
#endif
