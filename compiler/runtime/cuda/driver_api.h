// The part of the CUDA driver's interface that Whet uses, declared here so that building needs no
// toolkit. Handles are void*, enums are int, and device addresses are char*, which the host never
// reads through. tests/gpu/declarations_test.cc compares all of it with NVIDIA's headers.
#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

// X(our name, NVIDIA's name, value)
#define WHET_CUDA_CONSTANTS(X)                                       \
  X(kCudaOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                   \
  X(kCudaNotInitialized, CUDA_ERROR_NOT_INITIALIZED, 3)              \
  X(kCudaStub, CUDA_ERROR_STUB_LIBRARY, 34)                          \
  X(kCudaNoDevice, CUDA_ERROR_NO_DEVICE, 100)                        \
  X(kCudaMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)    \
  X(kCudaMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)    \
  X(kCudaNonBlocking, CU_STREAM_NON_BLOCKING, 1)                     \
  X(kCudaCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1) \
  X(kCudaDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP, 2)                    \
  X(kCudaJitErrorLog, CU_JIT_ERROR_LOG_BUFFER, 5)                    \
  X(kCudaJitErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)

// X(result, symbol, parameters)
#define WHET_CUDA_FUNCTIONS(X)                                                                   \
  X(int, cuInit, (unsigned flags))                                                               \
  X(int, cuDriverGetVersion, (int* version))                                                     \
  X(int, cuGetErrorString, (int error, const char** text))                                       \
  X(int, cuDeviceGetCount, (int* count))                                                         \
  X(int, cuDeviceGet, (int* device, int ordinal))                                                \
  X(int, cuDeviceGetName, (char* name, int bytes, int device))                                   \
  X(int, cuDeviceGetAttribute, (int* value, int attribute, int device))                          \
  X(int, cuDevicePrimaryCtxRetain, (void** context, int device))                                 \
  X(int, cuCtxPushCurrent_v2, (void* context))                                                   \
  X(int, cuCtxPopCurrent_v2, (void** context))                                                   \
  X(int, cuMemGetInfo_v2, (size_t* free_bytes, size_t* total_bytes))                             \
  X(int, cuMemAlloc_v2, (char** address, size_t bytes))                                          \
  X(int, cuMemFree_v2, (char* address))                                                          \
  X(int, cuMemHostAlloc, (void** memory, size_t bytes, unsigned flags))                          \
  X(int, cuMemHostGetDevicePointer_v2, (char** address, void* memory, unsigned flags))           \
  X(int, cuMemFreeHost, (void* memory))                                                          \
  X(int, cuMemcpyHtoDAsync_v2, (char* to, const void* from, size_t bytes, void* stream))         \
  X(int, cuMemcpyDtoHAsync_v2, (void* to, char* from, size_t bytes, void* stream))               \
  X(int, cuMemsetD32Async, (char* to, unsigned value, size_t count, void* stream))               \
  X(int, cuStreamCreate, (void** stream, unsigned flags))                                        \
  X(int, cuStreamDestroy_v2, (void* stream))                                                     \
  X(int, cuStreamSynchronize, (void* stream))                                                    \
  X(int, cuStreamBeginCapture_v2, (void* stream, int mode))                                      \
  X(int, cuStreamEndCapture, (void* stream, void** graph))                                       \
  X(int, cuGraphInstantiateWithFlags, (void** executable, void* graph, uint64_t flags))          \
  X(int, cuGraphDestroy, (void* graph))                                                          \
  X(int, cuGraphLaunch, (void* executable, void* stream))                                        \
  X(int, cuGraphExecDestroy, (void* executable))                                                 \
  X(int, cuModuleLoadDataEx,                                                                     \
    (void** module, const void* image, unsigned count, int* options, void** values))             \
  X(int, cuModuleUnload, (void* module))                                                         \
  X(int, cuModuleGetFunction, (void** function, void* module, const char* name))                 \
  X(int, cuLaunchKernel,                                                                         \
    (void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,        \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters, \
     void** extra))

// These three turn such lists into an enum, a struct of functions, and the names of its fields.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WHET_AS_ENUMERATOR(ours, theirs, value) ours = value,
#define WHET_AS_FIELD(result, symbol, parameters) result(*symbol) parameters;
#define WHET_AS_NAME(result, symbol, parameters) #symbol,
// NOLINTEND(bugprone-macro-parentheses)

enum { WHET_CUDA_CONSTANTS(WHET_AS_ENUMERATOR) };

struct WhetCudaApi {
  WHET_CUDA_FUNCTIONS(WHET_AS_FIELD)
};
