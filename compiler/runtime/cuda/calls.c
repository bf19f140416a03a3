#include "compiler/runtime/cuda/calls.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/cuda/cudnn.h"
#include "compiler/runtime/cuda/replay.h"
#include "compiler/runtime/cuda/shared.h"
#include "compiler/runtime/libraries/support.h"

// A queue that has grown this long is run, so that a loop without copies takes bounded memory.
enum { kLongestQueueWords = 1 << 15 };
// A context remembers so many sequences, beside one for each call, which is what a profile takes.
enum { kSpareSequences = 256 };
// A kernel's parameters may take 4 KiB.
enum { kMostKernelParameters = 512 };

// A launch in the queue is these words, then its arguments, and then its sizes.
enum { kQueuedSlot, kQueuedLaunch, kQueuedBlocks, kQueuedArguments };

// One call in one context.
struct DeviceSlot {
  struct WhetDeviceContext* context;
  const struct WhetDeviceCall* call;
  const struct WhetCall* caller;  // The last one.
  void** functions;               // For each launch.
  char** constants;               // For each of the call's, the device's copy.
  bool has_constants;
};

struct WhetDeviceContext {
  struct WhetDevice* device;
  const char* constants;
  struct WhetStream stream;
  struct WhetCudnn cudnn;
  struct WhetReplayer replayer;
  // A flag for each slot, in memory of the host that kernels can write, and their address for it.
  volatile int32_t* flags;
  char* device_flags;
  int64_t* queue;
  size_t queued;  // In words.
  // After the first failure nothing more is issued, until FinishDevice has reported it.
  bool failed;
  const struct WhetCall* out_of_range;
  whet_status failure;
  int64_t count;
  void** slots;  // Points to each of the `states`, and lies after them.
  struct DeviceSlot states[];
};

static bool IsCopyLaunch(const struct WhetLaunch* launch) {
  return launch->kind == kWhetUpload || launch->kind == kWhetDownload;
}

static size_t QueuedWords(const struct WhetLaunch* launch) {
  return kQueuedArguments + launch->argument_count + launch->size_count;
}

static bool IssueKernel(const struct DeviceSlot* slot, int64_t* words, whet_status* status) {
  const struct WhetDeviceContext* context = slot->context;
  const struct WhetCudaApi* cuda = &context->device->gpu.cuda;
  const struct WhetLaunch* launch = &slot->call->launches[words[kQueuedLaunch]];
  const int64_t count = launch->argument_count + launch->size_count;
  char* flag = context->device_flags + words[kQueuedSlot] * sizeof *context->flags;
  void* parameters[kMostKernelParameters];
  for (int64_t i = 0; i < count; ++i) parameters[i] = &words[kQueuedArguments + i];
  parameters[count] = (void*)&flag;
  const unsigned blocks = words[kQueuedBlocks] < INT_MAX ? words[kQueuedBlocks] : INT_MAX;
  const int result = cuda->cuLaunchKernel(slot->functions[words[kQueuedLaunch]], blocks, 1, 1,
                                          launch->block_threads, 1, 1, 0, context->stream.handle,
                                          parameters, NULL);
  return WhetCheckCuda(cuda, result, "launch a kernel", status);
}

static bool IssueLibraryCall(struct WhetDeviceContext* context, const struct WhetLaunch* launch,
                             const int64_t* words, whet_status* status) {
  struct WhetOperation operation = *launch->operation;
  const int64_t* sizes = words + kQueuedArguments + launch->argument_count;
  for (int64_t i = 0; i < launch->size_count; ++i)
    ((int64_t*)&operation)[launch->words[i]] = sizes[i];
  char* arguments[kMostKernelParameters];
  memcpy((void*)&arguments[1], words + kQueuedArguments, launch->argument_count * sizeof *words);
  if (launch->kind == kWhetCudnnLaunch) {
    return WhetIssueCudnn(&context->cudnn, launch, &operation, arguments, status);
  }
  return WhetIssueCublas(&context->device->cublas, &context->stream, &operation, arguments,
                         launch->algorithm, status);
}

static bool IssueQueue(void* state, whet_status* status) {
  struct WhetDeviceContext* context = state;
  for (int64_t* words = context->queue; words < context->queue + context->queued;) {
    const struct DeviceSlot* slot = &context->states[words[kQueuedSlot]];
    const struct WhetLaunch* launch = &slot->call->launches[words[kQueuedLaunch]];
    if (!(launch->kind == kWhetKernelLaunch ? IssueKernel(slot, words, status)
                                            : IssueLibraryCall(context, launch, words, status))) {
      return false;
    }
    words += QueuedWords(launch);
  }
  return true;
}

// Clears the flags of what was queued, and blames the first call whose flag was set.
static void CollectFlags(struct WhetDeviceContext* context) {
  for (const int64_t* words = context->queue; words < context->queue + context->queued;) {
    const struct DeviceSlot* slot = &context->states[words[kQueuedSlot]];
    if (slot->call->checks_indices && context->flags[words[kQueuedSlot]]) {
      context->flags[words[kQueuedSlot]] = 0;
      if (!context->failed) context->out_of_range = slot->caller;
      context->failed = true;
    }
    words += QueuedWords(&slot->call->launches[words[kQueuedLaunch]]);
  }
}

static bool IssueCopy(struct WhetDeviceContext* context, int64_t kind, void* to, const void* from,
                      size_t bytes) {
  const struct WhetCudaApi* cuda = &context->device->gpu.cuda;
  void* stream = context->stream.handle;
  const int result = kind == kWhetUpload
                         ? cuda->cuMemcpyHtoDAsync_v2(to, from, bytes, stream)
                         : cuda->cuMemcpyDtoHAsync_v2(to, (char*)from, bytes, stream);
  return WhetCheckCuda(cuda, result, "copy a tensor", &context->failure);
}

// It waits after an upload too, since the host's next step may overwrite the source.
bool WhetDeviceCopy(struct WhetDeviceContext* context, int64_t kind, void* to, const void* from,
                    size_t bytes) {
  const struct WhetGpu* gpu = &context->device->gpu;
  whet_status* failure = &context->failure;
  if (!context->failed && (context->queued > 0 || bytes > 0)) {
    context->failed = !WhetEnterGpu(gpu, failure);
    if (!context->failed) {
      const bool issued =
          (context->queued == 0 || WhetReplay(&context->replayer, &context->stream, context->queue,
                                              context->queued, IssueQueue, context, failure)) &&
          (bytes == 0 || IssueCopy(context, kind, to, from, bytes));
      whet_status later;
      context->failed = !WhetWaitForStream(&context->stream, issued ? failure : &later) || !issued;
      WhetLeaveGpu(gpu);
      CollectFlags(context);
    }
  }
  context->queued = 0;
  return !context->failed;
}

static bool RunQueue(struct WhetDeviceContext* context) {
  return WhetDeviceCopy(context, kWhetDownload, NULL, NULL, 0);
}

static bool FinishDevice(struct WhetDeviceContext* context, const struct WhetCall** out_of_range,
                         whet_status* status) {
  if (RunQueue(context)) return true;
  *out_of_range = context->out_of_range;
  if (!context->out_of_range) {
    status->code = context->failure.code;
    memcpy(status->message, context->failure.message, sizeof status->message);
  }
  context->failed = false;
  context->out_of_range = NULL;
  return false;
}

// REQUIRES: the GPU has been entered.
static bool UploadConstants(struct DeviceSlot* slot, whet_status* status) {
  struct WhetDeviceContext* context = slot->context;
  for (int64_t i = 0; i < slot->call->constant_count; ++i) {
    const struct WhetDeviceConstant* constant = &slot->call->constants[i];
    if (!WhetNeedWeights(context->device, &context->stream, context->constants + constant->offset,
                         constant->bytes, &slot->constants[i], status)) {
      return false;
    }
  }
  return slot->has_constants = true;
}

static bool UploadConstantsLate(struct DeviceSlot* slot) {
  struct WhetDeviceContext* context = slot->context;
  if (!WhetEnterGpu(&context->device->gpu, &context->failure)) return false;
  const bool ok = UploadConstants(slot, &context->failure);
  WhetLeaveGpu(&context->device->gpu);
  return ok;
}

static void* DeviceArgument(const struct DeviceSlot* slot, int64_t position) {
  for (int64_t i = 0; i < slot->call->constant_count; ++i) {
    if (slot->call->constants[i].argument == position) return slot->constants[i];
  }
  return slot->caller->arguments[position];
}

static bool Enqueue(const struct DeviceSlot* slot, int64_t number) {
  struct WhetDeviceContext* context = slot->context;
  const struct WhetLaunch* launch = &slot->call->launches[number];
  const int64_t* sizes = slot->caller->sizes;
  if (IsCopyLaunch(launch)) {
    return WhetDeviceCopy(context, launch->kind, DeviceArgument(slot, launch->arguments[0]),
                          DeviceArgument(slot, launch->arguments[1]), sizes[launch->sizes[0]]);
  }
  const int64_t blocks = launch->kind == kWhetKernelLaunch ? sizes[launch->blocks] : 1;
  if (blocks <= 0) return true;
  if (context->queued + QueuedWords(launch) > kLongestQueueWords && !RunQueue(context))
    return false;
  int64_t* word = context->queue + context->queued;
  *word++ = slot - context->states;
  *word++ = number;
  *word++ = blocks;
  for (int64_t i = 0; i < launch->argument_count; ++i) {
    *word++ = (intptr_t)DeviceArgument(slot, launch->arguments[i]);
  }
  for (int64_t i = 0; i < launch->size_count; ++i) *word++ = sizes[launch->sizes[i]];
  context->queued = word - context->queue;
  return true;
}

void WhetDeviceKernel(struct WhetCall* call) {
  struct DeviceSlot* slot = *(struct DeviceSlot**)call->arguments[0];
  struct WhetDeviceContext* context = slot->context;
  slot->caller = call;
  bool ok = !context->failed && (slot->has_constants || UploadConstantsLate(slot));
  for (int64_t i = 0; ok && i < slot->call->launch_count; ++i) ok = Enqueue(slot, i);
  if (ok) return;
  context->failed = true;
  call->out_of_range = 1;
}

static bool PrepareLaunch(struct DeviceSlot* slot, int64_t number, whet_status* status) {
  struct WhetDeviceContext* context = slot->context;
  const struct WhetLaunch* launch = &slot->call->launches[number];
  if (launch->argument_count + launch->size_count >= kMostKernelParameters) {
    return WhetBackendFail(status, "a step has too many operands for a GPU");
  }
  if (launch->kind == kWhetCublasLaunch) return WhetNeedCublas(context->device, status);
  if (launch->kind == kWhetCudnnLaunch) {
    return context->cudnn.handle || WhetOpenCudnn(&context->cudnn, &context->stream, status);
  }
  return IsCopyLaunch(launch) || WhetNeedKernel(context->device, slot->call->ptx, launch->entry,
                                                &slot->functions[number], status);
}

static bool OpenDeviceSlot(struct DeviceSlot* slot, bool lazy, whet_status* status) {
  const struct WhetDeviceCall* call = slot->call;
  slot->functions = (void**)calloc(call->launch_count + 1, sizeof *slot->functions);
  slot->constants = (char**)calloc(call->constant_count + 1, sizeof *slot->constants);
  if (!slot->functions || !slot->constants) return WhetOutOfHostMemory(status);
  for (int64_t i = 0; i < call->launch_count; ++i) {
    if (!PrepareLaunch(slot, i, status)) return false;
  }
  return lazy || UploadConstants(slot, status);
}

static bool MakeDeviceFlags(struct WhetDeviceContext* context, whet_status* status) {
  const struct WhetCudaApi* cuda = &context->device->gpu.cuda;
  const size_t bytes = (context->count + 1) * sizeof *context->flags;
  void* flags = NULL;
  int result = cuda->cuMemHostAlloc(&flags, bytes, kCudaDeviceMap);
  if (result == 0) {
    context->flags = memset(flags, 0, bytes);
    result = cuda->cuMemHostGetDevicePointer_v2(&context->device_flags, flags, 0);
  }
  return WhetCheckCuda(cuda, result, "share memory with the host", status);
}

static void DestroyDeviceContext(struct WhetDeviceContext* context) {
  if (!context) return;
  const struct WhetGpu* gpu = &context->device->gpu;
  const bool entered = WhetEnterGpu(gpu, &context->failure);
  WhetForgetSequences(&context->replayer, entered ? &gpu->cuda : NULL);
  if (entered) {
    WhetCloseCudnn(&context->cudnn);
    WhetCloseStream(&context->stream);
    if (context->flags) gpu->cuda.cuMemFreeHost((void*)context->flags);
    WhetLeaveGpu(gpu);
  }
  for (int64_t i = 0; i < context->count; ++i) {
    free((void*)context->states[i].functions);
    free((void*)context->states[i].constants);
  }
  free(context->queue);
  free(context);
}

// REQUIRES: the GPU has been entered.
static bool OpenDeviceContext(struct WhetDeviceContext* context,
                              const struct WhetDeviceTables* tables, bool lazy,
                              whet_status* status) {
  context->replayer.most_sequences = kSpareSequences + context->count;
  context->queue = malloc(kLongestQueueWords * sizeof *context->queue);
  if (!context->queue) return WhetOutOfHostMemory(status);
  bool ok = WhetOpenStream(&context->stream, &context->device->gpu, status) &&
            MakeDeviceFlags(context, status);
  for (int64_t i = 0; ok && i < context->count; ++i) {
    context->states[i] = (struct DeviceSlot){context, &tables->calls[i]};
    context->slots[i] = &context->states[i];
    ok = OpenDeviceSlot(&context->states[i], lazy, status);
  }
  return ok;
}

static struct WhetDeviceContext* CreateDeviceContext(struct WhetDevice* device,
                                                     const struct WhetDeviceTables* tables,
                                                     const char* constants, bool lazy,
                                                     whet_status* status) {
  if (!WhetEnterGpu(&device->gpu, status)) return NULL;
  const int64_t count = tables->call_count;
  const size_t bytes_each = sizeof(struct DeviceSlot) + sizeof(void*);
  struct WhetDeviceContext* made = calloc(1, sizeof *made + count * bytes_each);
  if (made) {
    *made = (struct WhetDeviceContext){device, constants, .count = count,
                                       .slots = (void**)&made->states[count]};
  }
  const bool ok =
      made ? OpenDeviceContext(made, tables, lazy, status) : WhetOutOfHostMemory(status);
  WhetLeaveGpu(&device->gpu);
  if (!ok) DestroyDeviceContext(made);
  return ok ? made : NULL;
}

static void** DeviceSlotsOf(struct WhetDeviceContext* context) { return context->slots; }

static bool ResizeDeviceMemory(struct WhetDeviceContext* context, struct WhetMapping* memory,
                               size_t bytes, whet_status* status) {
  const struct WhetGpu* gpu = &context->device->gpu;
  char* old = memory->data;
  *memory = (struct WhetMapping){NULL};
  if (!old && bytes == 0) return true;
  if (old) RunQueue(context);  // A failure is kept for FinishDevice.
  if (!WhetEnterGpu(gpu, status)) return false;
  if (old) gpu->cuda.cuMemFree_v2(old);
  const bool ok = bytes == 0 || WhetAllocateOnGpu(gpu, bytes, "the tensors", &memory->data, status);
  WhetLeaveGpu(gpu);
  if (ok) memory->bytes = bytes;
  return ok;
}

const struct WhetDeviceFunctions kWhetDeviceFunctions = {
    WhetCreateDevice, WhetDestroyDevice,  CreateDeviceContext, DestroyDeviceContext,
    DeviceSlotsOf,    ResizeDeviceMemory, FinishDevice};
