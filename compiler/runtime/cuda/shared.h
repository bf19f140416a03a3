// What the contexts on one GPU share. Each thing is made when it is first asked for, and then kept.
//
// All functions but the first two are called between WhetEnterGpu and WhetLeaveGpu, from any
// thread.
#pragma once

#include <pthread.h>

#include "compiler/runtime/cuda/cublas.h"
#include "compiler/runtime/cuda/gpu.h"

struct WhetDevice {
  struct WhetGpu gpu;
  pthread_mutex_t mutex;  // Guards the rest.
  struct WhetCublas cublas;
  struct WhetModule* modules;
  struct WhetUploaded* weights;
};

struct WhetDevice* WhetCreateDevice(int ordinal, whet_status* status);
void WhetDestroyDevice(struct WhetDevice* device);

// After this, `device->cublas` may be read without the mutex.
bool WhetNeedCublas(struct WhetDevice* device, whet_status* status);
// The driver compiles each different text once.
bool WhetNeedKernel(struct WhetDevice* device, const char* ptx, const char* entry, void** function,
                    whet_status* status);
// The device's copy of constant bytes, which are known by their address. It is complete on return.
bool WhetNeedWeights(struct WhetDevice* device, const struct WhetStream* stream, const char* data,
                     size_t bytes, char** copy, whet_status* status);
