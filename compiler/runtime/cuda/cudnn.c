#include "compiler/runtime/cuda/cudnn.h"

#include <limits.h>

#include "compiler/runtime/cuda/batch.h"
#include "compiler/runtime/libraries/support.h"

enum { kCudnnMostRank = 2 + kWhetImageRank };
// An algorithm that asks for more is passed over.
enum { kCudnnMostWorkspace = 1 << 30 };

static const float kCudnnOne = 1;
static const float kCudnnZero = 0;  // As a factor of what a result held before, which is not read.

// One item of a tensor.
struct CudnnImage {
  int64_t channels;
  bool channels_last;
  int rank;
  int64_t sizes[kWhetImageRank];
};

struct CudnnCall {
  const struct WhetCudnn* cudnn;
  const struct WhetLaunch* launch;
  struct WhetOperation operation;  // Its batch counts the items.
  struct CudnnImage source;
  struct CudnnImage result;
  whet_status* status;
};

struct CudnnWindows {
  int taps[kWhetImageRank];
  int padding[kWhetImageRank];
  int strides[kWhetImageRank];
  int dilations[kWhetImageRank];
};

bool WhetLoadCudnn(struct WhetCudnnApi* api, whet_status* status) {
  static const char* const kFiles[] = {"libcudnn.so.9", NULL};
  static const char* const kPipFiles[] = {"cudnn/lib/libcudnn.so.9", NULL};
  static const char* const kSymbols[] = {WHET_CUDNN_FUNCTIONS(WHET_AS_NAME) NULL};
  static const struct WhetNvidiaSearch kSearch = {
      "WHET_CUDNN_LIBRARY", kFiles, kPipFiles,
      "the backend cudnn needs cuDNN 9: install it (pip install nvidia-cudnn-cu13)", kSymbols};
  return WhetLoadNvidiaLibrary(&kSearch, api, status);
}

static bool CheckCudnn(const struct WhetCudnnApi* api, int result, const char* doing,
                       whet_status* status) {
  if (result == 0) return true;
  char reason[256] = "";
  api->cudnnGetLastErrorString(reason, sizeof reason);
  WhetBackendFail(status, "cuDNN cannot %s: %s%s%s", doing, api->cudnnGetErrorString(result),
                  *reason ? ". " : "", reason);
  if (result == kCudnnAllocFailed) status->code = WHET_OUT_OF_RESOURCES;
  return false;
}

bool WhetOpenCudnn(struct WhetCudnn* cudnn, struct WhetStream* stream, whet_status* status) {
  const struct WhetCudnnApi* api = &cudnn->api;
  if (!WhetLoadCudnn(&cudnn->api, status)) return false;
  cudnn->stream = stream;
  int result = api->cudnnCreate(&cudnn->handle);
  if (result != 0) cudnn->handle = NULL;
  if (result == 0) result = api->cudnnSetStream(cudnn->handle, stream->handle);
  if (result == 0) result = api->cudnnCreateTensorDescriptor(&cudnn->source);
  if (result == 0) result = api->cudnnCreateTensorDescriptor(&cudnn->result);
  if (result == 0) result = api->cudnnCreateConvolutionDescriptor(&cudnn->convolution);
  if (result == 0) result = api->cudnnCreateTensorDescriptor(&cudnn->channels);
  if (result == 0) result = api->cudnnCreateFilterDescriptor(&cudnn->filter);
  if (result == 0) result = api->cudnnCreatePoolingDescriptor(&cudnn->pool);
  return CheckCudnn(api, result, "start", status);
}

void WhetCloseCudnn(struct WhetCudnn* cudnn) {
  const struct WhetCudnnApi* api = &cudnn->api;
  void* const tensors[] = {cudnn->source, cudnn->result, cudnn->channels};
  for (size_t i = 0; i < sizeof tensors / sizeof *tensors; ++i) {
    if (tensors[i]) api->cudnnDestroyTensorDescriptor(tensors[i]);
  }
  if (cudnn->filter) api->cudnnDestroyFilterDescriptor(cudnn->filter);
  if (cudnn->convolution) api->cudnnDestroyConvolutionDescriptor(cudnn->convolution);
  if (cudnn->pool) api->cudnnDestroyPoolingDescriptor(cudnn->pool);
  if (cudnn->handle) api->cudnnDestroy(cudnn->handle);
}

static int64_t CudnnElements(const struct CudnnImage* image) {
  int64_t count = image->channels;
  for (int d = 0; d < image->rank; ++d) count *= image->sizes[d];
  return count;
}

// `count` images that follow each other.
static int DescribeCudnnTensor(const struct WhetCudnn* cudnn, void* tensor, int64_t count,
                               const struct CudnnImage* image) {
  int sizes[kCudnnMostRank] = {(int)count, (int)image->channels};
  int strides[kCudnnMostRank] = {(int)CudnnElements(image)};
  int stride = image->channels_last ? sizes[1] : 1;
  for (int d = image->rank - 1; d >= 0; --d) {
    sizes[2 + d] = (int)image->sizes[d];
    strides[2 + d] = stride;
    stride *= sizes[2 + d];
  }
  strides[1] = image->channels_last ? 1 : stride;
  return cudnn->api.cudnnSetTensorNdDescriptor(tensor, kCudnnF32, 2 + image->rank, sizes, strides);
}

static int DescribeCudnnOperands(const struct CudnnCall* call, int64_t count) {
  const struct WhetCudnn* cudnn = call->cudnn;
  const int result = DescribeCudnnTensor(cudnn, cudnn->source, count, &call->source);
  return result != 0 ? result : DescribeCudnnTensor(cudnn, cudnn->result, count, &call->result);
}

static struct CudnnWindows CudnnWindowsOf(const struct WhetOperation* operation) {
  struct CudnnWindows windows = {{0}};
  for (int d = 0; d < operation->rank; ++d) {
    const struct WhetWindow* window = &operation->windows[kWhetImageRank - operation->rank + d];
    windows.taps[d] = (int)window->taps;
    windows.padding[d] = (int)window->before;
    windows.strides[d] = (int)window->stride;
    windows.dilations[d] = (int)window->dilation;
  }
  return windows;
}

static int DescribeCudnnConvolution(const struct CudnnCall* call) {
  void* convolution = call->cudnn->convolution;
  const struct WhetCudnnApi* api = &call->cudnn->api;
  const struct WhetOperation* operation = &call->operation;
  const struct CudnnWindows windows = CudnnWindowsOf(operation);
  const int rank = (int)operation->rank;
  int sizes[kCudnnMostRank] = {(int)operation->columns,
                               (int)(operation->terms / operation->groups)};
  for (int d = 0; d < rank; ++d) sizes[2 + d] = windows.taps[d];
  // The weights are in the images' order. With one channel in a group, both orders are the same.
  const int format = call->source.channels_last ? kCudnnChannelsLast : kCudnnChannelsFirst;
  int result =
      api->cudnnSetFilterNdDescriptor(call->cudnn->filter, kCudnnF32, format, 2 + rank, sizes);
  if (result != 0) return result;
  result =
      api->cudnnSetConvolutionNdDescriptor(convolution, rank, windows.padding, windows.strides,
                                           windows.dilations, kCudnnCrossCorrelation, kCudnnF32);
  if (result == 0) result = api->cudnnSetConvolutionGroupCount(convolution, (int)operation->groups);
  // The default would allow TF32.
  return result != 0 ? result : api->cudnnSetConvolutionMathType(convolution, kCudnnFmaMath);
}

// Returns cuDNN's status, or -1 with the call's own status filled.
static int ConvolveByAlgorithm(const struct CudnnCall* call, const struct WhetItems* items,
                               int algorithm) {
  const struct WhetCudnn* cudnn = call->cudnn;
  char* const* operands = items->operands;
  size_t bytes = 0;
  const int result = cudnn->api.cudnnGetConvolutionForwardWorkspaceSize(
      cudnn->handle, cudnn->source, cudnn->filter, cudnn->convolution, cudnn->result, algorithm,
      &bytes);
  if (result != 0) return result;
  if (bytes > kCudnnMostWorkspace && algorithm != kCudnnImplicitGemm) return kCudnnNotSupported;
  if (!WhetReserveWorkspace(cudnn->stream, bytes, call->status)) return -1;
  return cudnn->api.cudnnConvolutionForward(
      cudnn->handle, &kCudnnOne, cudnn->source, operands[kWhetSource], cudnn->filter,
      operands[kWhetWeights], cudnn->convolution, algorithm, cudnn->stream->workspace, bytes,
      &kCudnnZero, cudnn->result, operands[kWhetResult]);
}

// All three algorithms add up each output's own products. Those that work by Winograd's method or
// a Fourier transform would let a huge value or a NaN reach outputs that do not read it. One that
// cannot take a shape gives way to the next, and the last takes every shape.
static bool IssueCudnnConvolution(void* state, const struct WhetItems* items) {
  static const int kByChoice[] = {kCudnnPrecomputedGemm, kCudnnImplicitGemm, kCudnnGemm};
  const struct CudnnCall* call = state;
  const struct WhetCudnnApi* api = &call->cudnn->api;
  const int algorithms[] = {kByChoice[call->launch->algorithm % 3], kCudnnPrecomputedGemm,
                            kCudnnImplicitGemm};
  int result = DescribeCudnnOperands(call, items->count);
  if (result == 0) result = DescribeCudnnConvolution(call);
  bool tries = result == 0;
  for (size_t i = 0; tries && i < sizeof algorithms / sizeof *algorithms; ++i) {
    result = ConvolveByAlgorithm(call, items, algorithms[i]);
    tries = result >= kCudnnBadParameter && result < kCudnnInternalError;  // The refusals.
  }
  return result >= 0 && CheckCudnn(api, result, "compute a convolution", call->status);
}

static bool IssueCudnnPool(void* state, const struct WhetItems* items) {
  const struct CudnnCall* call = state;
  const struct WhetCudnn* cudnn = call->cudnn;
  const struct WhetOperation* operation = &call->operation;
  const struct CudnnWindows windows = CudnnWindowsOf(operation);
  const bool highest = operation->kind == kWhetMaxPool;
  int result = DescribeCudnnOperands(call, items->count);
  if (result == 0) {
    result = cudnn->api.cudnnSetPoolingNdDescriptor(
        cudnn->pool, highest ? kCudnnMaxPool : kCudnnMeanPool, kCudnnPropagateNan,
        (int)operation->rank, windows.taps, windows.padding, windows.strides);
  }
  if (result == 0) {
    result = cudnn->api.cudnnPoolingForward(cudnn->handle, cudnn->pool, &kCudnnOne, cudnn->source,
                                            items->operands[kWhetSource], &kCudnnZero,
                                            cudnn->result, items->operands[kWhetResult]);
  }
  return CheckCudnn(&cudnn->api, result, "compute a pool", call->status);
}

static bool IssueCudnnSoftmax(void* state, const struct WhetItems* items) {
  const struct CudnnCall* call = state;
  const struct WhetCudnn* cudnn = call->cudnn;
  int result = DescribeCudnnOperands(call, items->count);
  if (result == 0) {
    result = cudnn->api.cudnnSoftmaxForward(
        cudnn->handle, kCudnnAccurateSoftmax, kCudnnAlongChannels, &kCudnnOne, cudnn->source,
        items->operands[kWhetSource], &kCudnnZero, cudnn->result, items->operands[kWhetResult]);
  }
  return CheckCudnn(&cudnn->api, result, "compute a softmax", call->status);
}

// The rows are the channels of one image, which batch normalisation in training treats one by one.
static bool IssueCudnnNormalization(void* state, const struct WhetItems* items) {
  const struct CudnnCall* call = state;
  const struct WhetCudnn* cudnn = call->cudnn;
  struct WhetStream* stream = cudnn->stream;
  const struct CudnnImage rows = {items->count, false, 2, {call->operation.columns, 1}};
  const struct CudnnImage channels = {items->count, false, 2, {1, 1}};
  const size_t bytes = WhetWholeLines(items->count * sizeof(float));
  if (!WhetReserveWorkspace(stream, 2 * bytes, call->status) ||
      !WhetFillOnGpu(stream, stream->workspace, 1, items->count, call->status) ||
      !WhetFillOnGpu(stream, stream->workspace + bytes, 0, items->count, call->status)) {
    return false;
  }
  int result = DescribeCudnnTensor(cudnn, cudnn->source, 1, &rows);
  if (result == 0) result = DescribeCudnnTensor(cudnn, cudnn->channels, 1, &channels);
  if (result == 0) {
    result = cudnn->api.cudnnBatchNormalizationForwardTraining(
        cudnn->handle, kCudnnSpatialNorm, &kCudnnOne, &kCudnnZero, cudnn->source,
        items->operands[kWhetSource], cudnn->source, items->operands[kWhetResult], cudnn->channels,
        stream->workspace, stream->workspace + bytes, 1, NULL, NULL, call->launch->epsilon, NULL,
        NULL);
  }
  return CheckCudnn(&cudnn->api, result, "compute a normalisation", call->status);
}

// Every window holds only padding.
static bool IssueCudnnZeros(void* state, const struct WhetItems* items) {
  const struct CudnnCall* call = state;
  if (call->operation.kind == kWhetMaxPool) {
    return WhetBackendFail(call->status, "cuDNN cannot take an empty image");
  }
  return WhetFillOnGpu(call->cudnn->stream, items->operands[kWhetResult], 0,
                       items->count * CudnnElements(&call->result), call->status);
}

static void SetCudnnImages(struct CudnnCall* call, int64_t source_channels, int64_t result_channels,
                           bool channels_last) {
  const struct WhetOperation* operation = &call->operation;
  const int rank = (int)operation->rank;
  call->source = (struct CudnnImage){source_channels, channels_last, rank};
  call->result = (struct CudnnImage){result_channels, channels_last, rank};
  for (int d = 0; d < rank; ++d) {
    const struct WhetWindow* window = &operation->windows[kWhetImageRank - rank + d];
    call->source.sizes[d] = window->input;
    call->result.sizes[d] = window->output;
  }
}

// For the kinds that have no batch of their own.
static void SetCudnnItems(struct CudnnCall* call, int64_t count) {
  call->operation.batch[0] = count;
  call->operation.views[kWhetSource].batch_strides[0] = CudnnElements(&call->source);
  call->operation.views[kWhetResult].batch_strides[0] = CudnnElements(&call->result);
}

static void ShapeCudnnCall(struct CudnnCall* call) {
  const struct WhetOperation* operation = &call->operation;
  const struct WhetView* views = operation->views;
  const int64_t block = views[kWhetSource].block;
  if (operation->kind == kWhetConvolution) {
    const bool channels_last = block > 1 || views[kWhetResult].block > 1;
    SetCudnnImages(call, operation->terms, operation->columns, channels_last);
  } else if (operation->rank > 0) {
    SetCudnnImages(call, block, block, block > 1);
    SetCudnnItems(call, block > 0 ? operation->columns / block : 0);
  } else {
    const int64_t inner = operation->kind == kWhetSoftmax ? views[kWhetSource].column_stride : 1;
    call->source = call->result = (struct CudnnImage){operation->columns, false, 2, {inner, 1}};
    SetCudnnItems(call, operation->rows);
  }
}

// Whether the items follow each other, and share their weights.
static bool AreCudnnItemsDense(const struct CudnnCall* call) {
  for (int role = 0; role < kWhetRoleCount; ++role) {
    const struct WhetView* view = &call->operation.views[role];
    const int64_t stride = role == kWhetWeights
                               ? 0
                               : CudnnElements(role == kWhetSource ? &call->source : &call->result);
    if (view->argument && view->batch_strides[0] != stride) return false;
  }
  return call->operation.batch[1] * call->operation.batch[2] == 1;
}

bool WhetIssueCudnn(const struct WhetCudnn* cudnn, const struct WhetLaunch* launch,
                    const struct WhetOperation* operation, char* const* arguments,
                    whet_status* status) {
  static bool (*const kByKind[])(void*, const struct WhetItems*) = {
      [kWhetConvolution] = IssueCudnnConvolution,
      [kWhetMaxPool] = IssueCudnnPool,
      [kWhetSumPool] = IssueCudnnPool,
      [kWhetSoftmax] = IssueCudnnSoftmax,
      [kWhetNormalize] = IssueCudnnNormalization};
  struct CudnnCall call = {cudnn, launch, *operation, .status = status};
  ShapeCudnnCall(&call);
  const int64_t read = CudnnElements(&call.source);
  const int64_t written = CudnnElements(&call.result);
  if (written == 0) return true;
  // The library counts a tensor's elements in an int.
  int64_t most = INT_MAX / (read > written ? read : written);
  if (most == 0) return WhetBackendFail(status, "cuDNN cannot take an image of over 2^31 elements");
  if (most > kWhetMostItems) most = kWhetMostItems;
  return WhetForEachRun(&call.operation, arguments, AreCudnnItemsDense(&call) ? most : 1,
                        read > 0 ? kByKind[operation->kind] : IssueCudnnZeros, &call);
}
