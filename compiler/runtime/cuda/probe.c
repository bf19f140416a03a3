#include "compiler/runtime/cuda/probe.h"

#include <stdio.h>

#include "compiler/runtime/cuda/cublas.h"
#include "compiler/runtime/cuda/cudnn.h"

bool WhetVisitGpus(void (*visit)(void* state, const char* name), void* state, whet_status* status) {
  struct WhetCudaApi cuda;
  int count = 0;
  if (!WhetStartCuda(&cuda, &count, status)) return false;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    char name[kWhetGpuNameBytes];
    if (!WhetNameGpu(&cuda, ordinal, name, status)) return false;
    visit(state, name);
  }
  return true;
}

static void WriteLibraryVersion(const char* name, size_t number, char* version, size_t bytes) {
  snprintf(version, bytes, "%s %zu.%zu.%zu", name, number / 10000, number / 100 % 100,
           number % 100);
}

bool WhetDeviceVersion(int64_t kind, char* version, size_t bytes, whet_status* status) {
  struct WhetCudaApi cuda;
  int number = 0;
  if (!WhetStartCuda(&cuda, &number, status)) return false;
  if (kind == kWhetCublasLaunch) {
    struct WhetCublasApi cublas;
    if (!WhetLoadCublas(&cublas, status)) return false;
    WriteLibraryVersion("cuBLASLt", cublas.cublasLtGetVersion(), version, bytes);
  } else if (kind == kWhetCudnnLaunch) {
    struct WhetCudnnApi cudnn;
    if (!WhetLoadCudnn(&cudnn, status)) return false;
    WriteLibraryVersion("cuDNN", cudnn.cudnnGetVersion(), version, bytes);
  } else {
    if (!WhetCheckCuda(&cuda, cuda.cuDriverGetVersion(&number), "be used", status)) return false;
    snprintf(version, bytes, "CUDA %d.%d", number / 1000, number / 10 % 100);
  }
  return true;
}
