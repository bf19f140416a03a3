// The driver, one GPU, and a stream of work on it.
//
// Functions that take a `status` return true, or fill it and return false.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <sys/types.h>

#include "compiler/runtime/cuda/driver_api.h"
#include "compiler/runtime/interface.h"

// How to find one of NVIDIA's libraries, and its functions.
struct WhetNvidiaSearch {
  const char* variable;      // Of the environment. If it is set, it names the only file to try.
  const char* const* files;  // In order of preference, ending in null.
  // Where pip puts them in its folder `nvidia`, which WHET_NVIDIA_FOLDER names. Ends in null.
  const char* const* pip_files;
  const char* advice;          // What is needed and how to install it.
  const char* const* symbols;  // Of the fields of the struct of functions, ending in null.
};
bool WhetLoadNvidiaLibrary(const struct WhetNvidiaSearch* search, void* functions,
                           whet_status* status);

// Loads and starts the driver. Fails unless there is a GPU.
bool WhetStartCuda(struct WhetCudaApi* cuda, int* gpu_count, whet_status* status);

// Takes a driver function's `result`. `doing` completes "the GPU cannot ".
bool WhetCheckCuda(const struct WhetCudaApi* cuda, int result, const char* doing,
                   whet_status* status);

enum { kWhetGpuNameBytes = 256 };
// As in "NVIDIA H100 80GB HBM3".
bool WhetNameGpu(const struct WhetCudaApi* cuda, int ordinal, char* name, whet_status* status);

// Whet works in the device's primary context, which it shares with any other user of CUDA in the
// process. It is never released: the libraries stay loaded, and may keep pointers into it.
struct WhetGpu {
  struct WhetCudaApi cuda;
  void* context;
  pid_t process;  // That opened it.
};
bool WhetOpenGpu(struct WhetGpu* gpu, int ordinal, whet_status* status);

// Every other use of a GPU lies between these two, which leave the calling thread's own context as
// it was. The first fails in the child of a fork.
bool WhetEnterGpu(const struct WhetGpu* gpu, whet_status* status);
void WhetLeaveGpu(const struct WhetGpu* gpu);

// The memory is aligned to 256 bytes. `purpose` completes "for ".
bool WhetAllocateOnGpu(const struct WhetGpu* gpu, size_t bytes, const char* purpose, char** memory,
                       whet_status* status);

// For one thread at a time.
struct WhetStream {
  const struct WhetGpu* gpu;
  void* handle;
  // Memory for the length of one call of a library.
  char* workspace;
  size_t workspace_bytes;
  uint64_t workspace_epoch;  // Rises whenever the workspace moves.
  bool capturing;
};
// Either way the stream must be closed.
bool WhetOpenStream(struct WhetStream* stream, const struct WhetGpu* gpu, whet_status* status);
void WhetCloseStream(struct WhetStream* stream);
bool WhetWaitForStream(const struct WhetStream* stream, whet_status* status);
// The workspace cannot grow during a capture.
bool WhetReserveWorkspace(struct WhetStream* stream, size_t bytes, whet_status* status);
bool WhetFillOnGpu(const struct WhetStream* stream, char* to, float value, size_t count,
                   whet_status* status);

bool WhetOutOfHostMemory(whet_status* status);
