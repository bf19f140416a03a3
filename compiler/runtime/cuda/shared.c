#include "compiler/runtime/cuda/shared.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/support.h"

// It has its own copy of the text, since the tables that a worker loads come and go.
struct WhetModule {
  struct WhetModule* next;
  void* handle;
  size_t length;
  char ptx[];
};

struct WhetUploaded {
  struct WhetUploaded* next;
  const char* data;
  size_t bytes;
  char* copy;
};

struct WhetDevice* WhetCreateDevice(int ordinal, whet_status* status) {
  struct WhetDevice* made = calloc(1, sizeof *made);
  if (!(made ? WhetOpenGpu(&made->gpu, ordinal, status) : WhetOutOfHostMemory(status))) {
    free(made);
    return NULL;
  }
  pthread_mutex_init(&made->mutex, NULL);
  return made;
}

void WhetDestroyDevice(struct WhetDevice* device) {
  if (!device) return;
  whet_status ignored;
  // After a fork, what is on the device belongs to the parent.
  const bool entered = WhetEnterGpu(&device->gpu, &ignored);
  for (struct WhetModule *next = NULL, *it = device->modules; it; it = next) {
    next = it->next;
    if (entered) device->gpu.cuda.cuModuleUnload(it->handle);
    free(it);
  }
  for (struct WhetUploaded *next = NULL, *it = device->weights; it; it = next) {
    next = it->next;
    if (entered) device->gpu.cuda.cuMemFree_v2(it->copy);
    free(it);
  }
  if (entered) {
    WhetCloseCublas(&device->cublas);
    WhetLeaveGpu(&device->gpu);
  }
  pthread_mutex_destroy(&device->mutex);
  free(device);
}

bool WhetNeedCublas(struct WhetDevice* device, whet_status* status) {
  pthread_mutex_lock(&device->mutex);
  const bool ok = device->cublas.handle || WhetOpenCublas(&device->cublas, status);
  pthread_mutex_unlock(&device->mutex);
  return ok;
}

static bool CompilePtx(const struct WhetCudaApi* cuda, const char* ptx, void** module,
                       whet_status* status) {
  char log[256] = "";
  int options[] = {kCudaJitErrorLog, kCudaJitErrorLogBytes};
  void* values[] = {log, (void*)sizeof log};  // NOLINT(performance-no-int-to-ptr)
  const int result = cuda->cuModuleLoadDataEx(module, ptx, 2, options, values);
  if (result == 0 || !*log) return WhetCheckCuda(cuda, result, "load a kernel", status);
  return WhetBackendFail(status, "NVIDIA's driver cannot compile a kernel (CUDA error %d): %s",
                         result, log);
}

// REQUIRES: the mutex is held.
static struct WhetModule* FindModule(struct WhetDevice* device, const char* ptx,
                                     whet_status* status) {
  const size_t length = strlen(ptx);
  for (struct WhetModule* it = device->modules; it; it = it->next) {
    if (it->length == length && !memcmp(it->ptx, ptx, length)) return it;
  }
  struct WhetModule* made = malloc(sizeof *made + length + 1);
  if (!(made ? CompilePtx(&device->gpu.cuda, ptx, &made->handle, status)
             : WhetOutOfHostMemory(status))) {
    free(made);
    return NULL;
  }
  made->next = device->modules;
  made->length = length;
  memcpy(made->ptx, ptx, length + 1);
  return device->modules = made;
}

bool WhetNeedKernel(struct WhetDevice* device, const char* ptx, const char* entry, void** function,
                    whet_status* status) {
  const struct WhetCudaApi* cuda = &device->gpu.cuda;
  pthread_mutex_lock(&device->mutex);
  const struct WhetModule* module = FindModule(device, ptx, status);
  pthread_mutex_unlock(&device->mutex);
  return module && WhetCheckCuda(cuda, cuda->cuModuleGetFunction(function, module->handle, entry),
                                 "find a kernel", status);
}

static bool UploadWeights(const struct WhetStream* stream, struct WhetUploaded* weights,
                          whet_status* status) {
  const struct WhetCudaApi* cuda = &stream->gpu->cuda;
  if (!WhetAllocateOnGpu(stream->gpu, weights->bytes, "the weights", &weights->copy, status)) {
    return false;
  }
  if (weights->bytes == 0) return true;
  const int result =
      cuda->cuMemcpyHtoDAsync_v2(weights->copy, weights->data, weights->bytes, stream->handle);
  if (WhetCheckCuda(cuda, result, "take the weights", status) &&
      WhetWaitForStream(stream, status)) {
    return true;
  }
  cuda->cuMemFree_v2(weights->copy);
  return false;
}

// REQUIRES: the mutex is held.
static struct WhetUploaded* FindUploaded(struct WhetDevice* device, const struct WhetStream* stream,
                                         const char* data, size_t bytes, whet_status* status) {
  for (struct WhetUploaded* it = device->weights; it; it = it->next) {
    if (it->data == data && it->bytes == bytes) return it;
  }
  struct WhetUploaded* made = malloc(sizeof *made);
  if (made) *made = (struct WhetUploaded){device->weights, data, bytes};
  if (!(made ? UploadWeights(stream, made, status) : WhetOutOfHostMemory(status))) {
    free(made);
    return NULL;
  }
  return device->weights = made;
}

bool WhetNeedWeights(struct WhetDevice* device, const struct WhetStream* stream, const char* data,
                     size_t bytes, char** copy, whet_status* status) {
  pthread_mutex_lock(&device->mutex);
  const struct WhetUploaded* weights = FindUploaded(device, stream, data, bytes, status);
  pthread_mutex_unlock(&device->mutex);
  if (weights) *copy = weights->copy;
  return weights != NULL;
}
