// Products of matrices by cuBLASLt, in full f32.
#pragma once

#include "compiler/runtime/cuda/cublas_api.h"
#include "compiler/runtime/cuda/gpu.h"
#include "compiler/runtime/libraries/operation.h"

// Safe to share between threads and streams.
struct WhetCublas {
  struct WhetCublasApi api;
  void* handle;  // Null unless it is open.
  int compute_type;
};

// Needs no GPU.
bool WhetLoadCublas(struct WhetCublasApi* api, whet_status* status);
bool WhetOpenCublas(struct WhetCublas* cublas, whet_status* status);
void WhetCloseCublas(struct WhetCublas* cublas);

// Puts a kWhetGemm on the stream. Its bias, if any, is the same throughout the batch.
// `algorithm` is a position among the library's own suggestions.
// `arguments` is indexed by WhetView::argument.
bool WhetIssueCublas(const struct WhetCublas* cublas, struct WhetStream* stream,
                     const struct WhetOperation* operation, char* const* arguments,
                     int64_t algorithm, whet_status* status);
