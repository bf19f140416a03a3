#include "compiler/runtime/cuda/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler/runtime/libraries/support.h"

// The compute capability that the generated PTX is for, times ten.
enum { kOldestGpu = 75 };

static const char kForkAdvice[] =
    "CUDA does not survive a fork, so start processes anew (in Python, with the start method "
    "'spawn'), or fork before anything uses the GPU";

// A process must have one copy of a library. So one that is loaded already comes first, and then
// pip's, which PyTorch would load later, and only then the system's.
static void* OpenNvidiaFile(const struct WhetNvidiaSearch* search, whet_status* status) {
  enum { kMostFiles = 4 };
  const char* folder = secure_getenv("WHET_NVIDIA_FOLDER");
  for (const char* const* file = search->files; *file; ++file) {
    void* loaded = dlopen(*file, RTLD_NOW | RTLD_NOLOAD);
    if (!loaded) continue;
    dlclose(loaded);
    folder = NULL;
  }
  const char* files[kMostFiles + 1] = {NULL};
  char paths[kMostFiles][PATH_MAX];
  int count = 0;
  for (const char* const* file = search->pip_files; folder && *folder && *file; ++file) {
    snprintf(paths[count], PATH_MAX, "%s/%s", folder, *file);
    files[count] = paths[count];
    ++count;
  }
  for (const char* const* file = search->files; *file; ++file) files[count++] = *file;
  return WhetLoadLibrary(&(struct WhetSearch){search->variable, files, search->advice}, status);
}

bool WhetLoadNvidiaLibrary(const struct WhetNvidiaSearch* search, void* functions,
                           whet_status* status) {
  void* library = OpenNvidiaFile(search, status);
  for (size_t i = 0; library && search->symbols[i]; ++i) {
    if (WhetFindFunction(library, search->symbols[i], (char*)functions + i * sizeof(void*)))
      continue;
    return WhetBackendFail(status, "%s. The one that was found has no function %s", search->advice,
                           search->symbols[i]);
  }
  return library != NULL;
}

bool WhetCheckCuda(const struct WhetCudaApi* cuda, int result, const char* doing,
                   whet_status* status) {
  if (result == 0) return true;
  const char* text = NULL;
  cuda->cuGetErrorString(result, &text);
  WhetBackendFail(status, "the GPU cannot %s: %s (CUDA error %d)", doing,
                  text ? text : "unknown error", result);
  if (result == kCudaOutOfMemory) status->code = WHET_OUT_OF_RESOURCES;
  return false;
}

bool WhetStartCuda(struct WhetCudaApi* cuda, int* gpu_count, whet_status* status) {
  static const char* const kFiles[] = {"libcuda.so.1", NULL};
  static const char* const kSymbols[] = {WHET_CUDA_FUNCTIONS(WHET_AS_NAME) NULL};
  static const struct WhetNvidiaSearch kSearch = {
      "WHET_CUDA_DRIVER", kFiles, kFiles + 1,
      "a GPU needs NVIDIA's driver, for CUDA 12 or later: install it", kSymbols};
  if (!WhetLoadNvidiaLibrary(&kSearch, cuda, status)) return false;
  *gpu_count = 0;
  int result = cuda->cuInit(0);
  if (result == 0) result = cuda->cuDeviceGetCount(gpu_count);
  if (result == kCudaNoDevice || (result == 0 && *gpu_count == 0)) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible) return WhetBackendFail(status, "NVIDIA's driver finds no GPU on this machine");
    return WhetBackendFail(
        status, "NVIDIA's driver finds no GPU, with CUDA_VISIBLE_DEVICES set to '%.100s'", visible);
  }
  if (result == kCudaStub) {
    return WhetBackendFail(status,
                           "the libcuda that was found is the toolkit's stub, and not NVIDIA's "
                           "driver: take its folder out of LD_LIBRARY_PATH");
  }
  if (result == kCudaNotInitialized) {
    return WhetBackendFail(status, "NVIDIA's driver cannot start (CUDA error %d). %s", result,
                           kForkAdvice);
  }
  return WhetCheckCuda(cuda, result, "be used, as NVIDIA's driver does not start", status);
}

bool WhetNameGpu(const struct WhetCudaApi* cuda, int ordinal, char* name, whet_status* status) {
  int device = 0;
  int result = cuda->cuDeviceGet(&device, ordinal);
  if (result == 0) result = cuda->cuDeviceGetName(name, kWhetGpuNameBytes, device);
  return WhetCheckCuda(cuda, result, "be found", status);
}

bool WhetOpenGpu(struct WhetGpu* gpu, int ordinal, whet_status* status) {
  *gpu = (struct WhetGpu){.process = getpid()};
  const struct WhetCudaApi* cuda = &gpu->cuda;
  int count = 0;
  char name[kWhetGpuNameBytes];
  if (!WhetStartCuda(&gpu->cuda, &count, status) || !WhetNameGpu(cuda, ordinal, name, status)) {
    return false;
  }
  int device = 0;
  int major = 0;
  int minor = 0;
  int result = cuda->cuDeviceGet(&device, ordinal);
  if (result == 0) result = cuda->cuDeviceGetAttribute(&major, kCudaMajor, device);
  if (result == 0) result = cuda->cuDeviceGetAttribute(&minor, kCudaMinor, device);
  if (result == 0 && 10 * major + minor < kOldestGpu) {
    return WhetBackendFail(status, "the GPU %s has compute capability %d.%d, and Whet needs %d.%d",
                           name, major, minor, kOldestGpu / 10, kOldestGpu % 10);
  }
  if (result == 0) result = cuda->cuDevicePrimaryCtxRetain(&gpu->context, device);
  return WhetCheckCuda(cuda, result, "be opened", status);
}

bool WhetEnterGpu(const struct WhetGpu* gpu, whet_status* status) {
  if (gpu->process != getpid()) {
    return WhetBackendFail(status, "this model uses a GPU, and was created in another process. %s",
                           kForkAdvice);
  }
  return WhetCheckCuda(&gpu->cuda, gpu->cuda.cuCtxPushCurrent_v2(gpu->context), "be used", status);
}

void WhetLeaveGpu(const struct WhetGpu* gpu) {
  void* ours = NULL;
  gpu->cuda.cuCtxPopCurrent_v2(&ours);
}

bool WhetAllocateOnGpu(const struct WhetGpu* gpu, size_t bytes, const char* purpose, char** memory,
                       whet_status* status) {
  char* made = NULL;
  const int result = gpu->cuda.cuMemAlloc_v2(&made, bytes > 0 ? bytes : 1);
  *memory = result == 0 ? made : NULL;
  if (result != kCudaOutOfMemory) return WhetCheckCuda(&gpu->cuda, result, "give memory", status);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  gpu->cuda.cuMemGetInfo_v2(&free_bytes, &total_bytes);
  WhetBackendFail(status,
                  "the GPU has too little memory for %s: %zu bytes are needed, and %zu of its %zu "
                  "are free",
                  purpose, bytes, free_bytes, total_bytes);
  status->code = WHET_OUT_OF_RESOURCES;
  return false;
}

bool WhetOpenStream(struct WhetStream* stream, const struct WhetGpu* gpu, whet_status* status) {
  *stream = (struct WhetStream){gpu};
  // It does not wait for the default stream, which the rest of the program may be using.
  const int result = gpu->cuda.cuStreamCreate(&stream->handle, kCudaNonBlocking);
  return WhetCheckCuda(&gpu->cuda, result, "make a stream", status);
}

void WhetCloseStream(struct WhetStream* stream) {
  if (stream->workspace) stream->gpu->cuda.cuMemFree_v2(stream->workspace);
  if (stream->handle) stream->gpu->cuda.cuStreamDestroy_v2(stream->handle);
}

bool WhetWaitForStream(const struct WhetStream* stream, whet_status* status) {
  const struct WhetCudaApi* cuda = &stream->gpu->cuda;
  return WhetCheckCuda(cuda, cuda->cuStreamSynchronize(stream->handle), "finish its work", status);
}

bool WhetReserveWorkspace(struct WhetStream* stream, size_t bytes, whet_status* status) {
  if (bytes <= stream->workspace_bytes) return true;
  if (stream->capturing) return WhetBackendFail(status, "a workspace cannot grow in a capture");
  if (!WhetWaitForStream(stream, status)) return false;
  if (stream->workspace) stream->gpu->cuda.cuMemFree_v2(stream->workspace);
  ++stream->workspace_epoch;
  const bool ok =
      WhetAllocateOnGpu(stream->gpu, bytes, "a library's workspace", &stream->workspace, status);
  stream->workspace_bytes = ok ? bytes : 0;
  return ok;
}

bool WhetFillOnGpu(const struct WhetStream* stream, char* to, float value, size_t count,
                   whet_status* status) {
  const struct WhetCudaApi* cuda = &stream->gpu->cuda;
  unsigned bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return WhetCheckCuda(cuda, cuda->cuMemsetD32Async(to, bits, count, stream->handle), "fill memory",
                       status);
}

bool WhetOutOfHostMemory(whet_status* status) {
  WhetBackendFail(status, "there is too little memory");
  status->code = WHET_OUT_OF_RESOURCES;
  return false;
}
