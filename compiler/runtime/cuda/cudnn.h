// Convolutions, pools, softmax and normalisation by cuDNN, in full f32.
#pragma once

#include "compiler/runtime/cuda/cudnn_api.h"
#include "compiler/runtime/cuda/gpu.h"
#include "compiler/runtime/cuda/tables.h"

// For one stream, and so for one thread at a time. Each call sets the descriptors that it uses.
struct WhetCudnn {
  struct WhetCudnnApi api;
  struct WhetStream* stream;
  void* handle;
  void* source;
  void* result;
  void* channels;  // One value for each.
  void* filter;
  void* convolution;
  void* pool;
};

// Needs no GPU.
bool WhetLoadCudnn(struct WhetCudnnApi* api, whet_status* status);
// `cudnn` starts as zeros. Either way it must be closed.
bool WhetOpenCudnn(struct WhetCudnn* cudnn, struct WhetStream* stream, whet_status* status);
void WhetCloseCudnn(struct WhetCudnn* cudnn);

// Puts the launch on the stream, with `operation` at the actual sizes. `arguments` is indexed by
// WhetView::argument.
bool WhetIssueCudnn(const struct WhetCudnn* cudnn, const struct WhetLaunch* launch,
                    const struct WhetOperation* operation, char* const* arguments,
                    whet_status* status);
