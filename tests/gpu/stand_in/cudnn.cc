#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <optional>

#include "compiler/runtime/cuda/cudnn_api.h"
#include "tests/gpu/stand_in/device.h"

WHET_CUDNN_FUNCTIONS(STAND_IN_DECLARE)

namespace stand_in {
namespace {

constexpr int kCudnnNotInitialized = 1001;
constexpr int kCudnnUnsupportedShape = 3002;
constexpr int kCudnnExecutionFailed = 5000;

// An image of two dimensions has a third, of size 1, at the end.
using Position = std::array<int64_t, 3>;

Position PositionOf(const int* values, int count, int64_t otherwise) {
  Position position = {otherwise, otherwise, otherwise};
  std::copy_n(values, count, position.begin());
  return position;
}

int64_t CountOf(const Position& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

Position Unravel(int64_t index, const Position& sizes) {
  return {index / sizes[2] / sizes[1], index / sizes[2] % sizes[1], index % sizes[2]};
}

// Also a filter, whose items are the output channels.
struct Tensor {
  int64_t Offset(int64_t item, int64_t channel, const Position& at) const {
    return item * item_stride + channel * channel_stride + at[0] * strides[0] + at[1] * strides[1] +
           at[2] * strides[2];
  }
  float* Data(const void* address) const {
    return Floats(address,
                  1 + Offset(items - 1, channels - 1, {sizes[0] - 1, sizes[1] - 1, sizes[2] - 1}));
  }
  // Calls `each(item, channel, position)`.
  template <typename Each>
  void ForEach(Each each) const {
    for (int64_t plane = 0; plane < items * channels; ++plane) {
      for (int64_t i = 0; i < CountOf(sizes); ++i)
        each(plane / channels, plane % channels, Unravel(i, sizes));
    }
  }
  bool HasShapeOf(const Tensor& other) const {
    return rank > 0 && items == other.items && channels == other.channels && sizes == other.sizes;
  }

  int rank = 0;  // 0 until it is set.
  int64_t items;
  int64_t channels;
  Position sizes;
  int64_t item_stride;
  int64_t channel_stride;
  Position strides;
};

// A convolution or a pool.
struct Window {
  bool Fits(const Tensor& source, const Position& taps, const Tensor& result) const {
    for (int d = 0; d < 3; ++d) {
      const int64_t slack = source.sizes[d] + 2 * padding[d] - (taps[d] - 1) * dilations[d] - 1;
      if (slack < 0 || result.sizes[d] != slack / strides[d] + 1) return false;
    }
    return source.rank == rank + 2 && result.rank == rank + 2 && source.items == result.items;
  }
  std::optional<Position> Read(const Tensor& source, const Position& at,
                               const Position& tap) const {
    Position read;
    for (int d = 0; d < 3; ++d) {
      read[d] = at[d] * strides[d] + tap[d] * dilations[d] - padding[d];
      if (read[d] < 0 || read[d] >= source.sizes[d]) return std::nullopt;
    }
    return read;
  }

  int rank = 0;
  Position padding;
  Position strides;
  Position dilations = {1, 1, 1};
  Position pool_taps;
  int groups = 1;
  int math = 0;
  int mode = 0;
  int nan = 0;
};

struct Convolution {
  // The workspace that it needs, or a status below 0.
  int64_t WorkspaceBytes(int algorithm) const {
    if (!window.Fits(source, filter.sizes, result) || filter.rank != source.rank ||
        filter.items != result.channels || filter.channels * window.groups != source.channels ||
        result.channels % window.groups != 0) {
      return -kCudnnBadParameter;
    }
    if (algorithm == kCudnnImplicitGemm) return 0;
    const bool dilated = window.dilations != Position{1, 1, 1};
    if (algorithm == kCudnnPrecomputedGemm && !dilated) return 8 * CountOf(result.sizes);
    if (algorithm != kCudnnGemm || dilated || window.groups > 1) return -kCudnnUnsupportedShape;
    return 4 * CountOf(result.sizes) * CountOf(filter.sizes) * source.channels;
  }

  float Sum(const float* x, const float* w, int64_t item, int64_t channel,
            const Position& at) const {
    const int64_t first = channel / (result.channels / window.groups) * filter.channels;
    float sum = 0;
    for (int64_t t = 0; t < CountOf(filter.sizes); ++t) {
      const Position tap = Unravel(t, filter.sizes);
      const std::optional<Position> read = window.Read(source, at, tap);
      for (int64_t c = 0; read && c < filter.channels; ++c) {
        const float value = x[source.Offset(item, first + c, *read)];
        sum += (window.math == kCudnnFmaMath ? value : RoundToTf32(value)) *
               w[filter.Offset(channel, c, tap)];
      }
    }
    return sum;
  }

  Tensor source;
  Tensor filter;
  Window window;
  Tensor result;
};

struct CudnnHandle {
  void* stream = nullptr;
};

template <typename T>
T& As(void* object) {
  return *static_cast<T*>(object);
}

template <typename T>
int MakeCudnnObject(void** made) {
  const std::lock_guard lock(DeviceMutex());
  *made = new T();
  ++Counter("handles");
  return 0;
}

template <typename T>
int FreeCudnnObject(void* object) {
  const std::lock_guard lock(DeviceMutex());
  delete static_cast<T*>(object);
  --Counter("handles");
  return 0;
}

bool IsFactor(const void* factor, float value) {
  return *static_cast<const float*>(factor) == value;
}

int SubmitToCudnn(void* handle, std::function<void()> work) {
  const std::lock_guard lock(DeviceMutex());
  return Submit(As<CudnnHandle>(handle).stream, std::move(work)) == 0 ? 0 : kCudnnExecutionFailed;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;  // NOLINT(google-build-using-namespace)

size_t cudnnGetVersion() { return 91900; }
const char* cudnnGetErrorString(int /*status*/) { return "the stand-in refuses it"; }
void cudnnGetLastErrorString(char* message, size_t /*bytes*/) { *message = '\0'; }

int cudnnCreate(void** handle) {
  if (const std::lock_guard lock(DeviceMutex()); CheckContext() != 0) return kCudnnNotInitialized;
  return MakeCudnnObject<CudnnHandle>(handle);
}
int cudnnDestroy(void* handle) { return FreeCudnnObject<CudnnHandle>(handle); }
int cudnnCreateTensorDescriptor(void** tensor) { return MakeCudnnObject<Tensor>(tensor); }
int cudnnDestroyTensorDescriptor(void* tensor) { return FreeCudnnObject<Tensor>(tensor); }
int cudnnCreateFilterDescriptor(void** filter) { return MakeCudnnObject<Tensor>(filter); }
int cudnnDestroyFilterDescriptor(void* filter) { return FreeCudnnObject<Tensor>(filter); }
int cudnnCreateConvolutionDescriptor(void** convolution) {
  return MakeCudnnObject<Window>(convolution);
}
int cudnnDestroyConvolutionDescriptor(void* convolution) {
  return FreeCudnnObject<Window>(convolution);
}
int cudnnCreatePoolingDescriptor(void** pool) { return MakeCudnnObject<Window>(pool); }
int cudnnDestroyPoolingDescriptor(void* pool) { return FreeCudnnObject<Window>(pool); }

int cudnnSetStream(void* handle, void* stream) {
  As<CudnnHandle>(handle).stream = stream;
  return 0;
}

int cudnnSetTensorNdDescriptor(void* tensor, int type, int rank, const int* sizes,
                               const int* strides) {
  if (type != kCudnnF32 || rank < 4 || rank > 5 || *std::min_element(sizes, sizes + rank) < 1 ||
      *std::min_element(strides, strides + rank) < 1) {
    return kCudnnBadParameter;
  }
  As<Tensor>(tensor) = {rank,
                        sizes[0],
                        sizes[1],
                        PositionOf(sizes + 2, rank - 2, 1),
                        strides[0],
                        strides[1],
                        PositionOf(strides + 2, rank - 2, 0)};
  return 0;
}

int cudnnSetFilterNdDescriptor(void* filter, int type, int format, int rank, const int* sizes) {
  std::vector<int> strides(rank);
  int stride = format == kCudnnChannelsLast ? sizes[1] : 1;
  for (int d = rank - 1; d >= 2; stride *= sizes[d--]) strides[d] = stride;
  strides[1] = format == kCudnnChannelsLast ? 1 : stride;
  strides[0] = format == kCudnnChannelsLast ? stride : stride * sizes[1];
  return cudnnSetTensorNdDescriptor(filter, type, rank, sizes, strides.data());
}

int cudnnSetConvolutionNdDescriptor(void* convolution, int rank, const int* padding,
                                    const int* strides, const int* dilations, int mode,
                                    int compute_type) {
  if (mode != kCudnnCrossCorrelation || compute_type != kCudnnF32 ||
      *std::min_element(padding, padding + rank) < 0) {
    return kCudnnBadParameter;
  }
  As<Window>(convolution) = {rank, PositionOf(padding, rank, 0), PositionOf(strides, rank, 1),
                             PositionOf(dilations, rank, 1)};
  return 0;
}

int cudnnSetConvolutionGroupCount(void* convolution, int groups) {
  As<Window>(convolution).groups = groups;
  return 0;
}

int cudnnSetConvolutionMathType(void* convolution, int math) {
  As<Window>(convolution).math = math;
  return 0;
}

int cudnnSetPoolingNdDescriptor(void* pool, int mode, int nan, int rank, const int* taps,
                                const int* padding, const int* strides) {
  As<Window>(pool) = {.rank = rank,
                      .padding = PositionOf(padding, rank, 0),
                      .strides = PositionOf(strides, rank, 1),
                      .pool_taps = PositionOf(taps, rank, 1),
                      .mode = mode,
                      .nan = nan};
  return *std::min_element(padding, padding + rank) < 0 ? kCudnnBadParameter : 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(void* /*handle*/, void* source, void* filter,
                                            void* convolution, void* result, int algorithm,
                                            size_t* bytes) {
  const Convolution whole = {As<Tensor>(source), As<Tensor>(filter), As<Window>(convolution),
                             As<Tensor>(result)};
  const int64_t needed = whole.WorkspaceBytes(algorithm);
  *bytes = std::max<int64_t>(needed, 0);
  return needed < 0 ? static_cast<int>(-needed) : 0;
}

int cudnnConvolutionForward(void* handle, const void* alpha, void* source, const void* x,
                            void* filter, const void* w, void* convolution, int algorithm,
                            void* workspace, size_t workspace_bytes, const void* beta, void* result,
                            void* y) {
  if (!IsFactor(alpha, 1) || !IsFactor(beta, 0)) return kCudnnBadParameter;
  const Convolution whole = {As<Tensor>(source), As<Tensor>(filter), As<Window>(convolution),
                             As<Tensor>(result)};
  const int64_t needed = whole.WorkspaceBytes(algorithm);
  if (needed < 0) return static_cast<int>(-needed);
  if (static_cast<int64_t>(workspace_bytes) < needed) return kCudnnBadParameter;
  return SubmitToCudnn(handle, [=] {
    if (needed > 0) std::fill_n(Floats(workspace, needed / 4), needed / 4, NAN);
    const float* values = whole.source.Data(x);
    const float* weights = whole.filter.Data(w);
    float* sums = whole.result.Data(y);
    whole.result.ForEach([&](int64_t item, int64_t channel, const Position& at) {
      sums[whole.result.Offset(item, channel, at)] = whole.Sum(values, weights, item, channel, at);
    });
  });
}

int cudnnPoolingForward(void* handle, void* pool, const void* alpha, void* source, const void* x,
                        const void* beta, void* result, void* y) {
  const Window window = As<Window>(pool);
  const Tensor from = As<Tensor>(source);
  const Tensor to = As<Tensor>(result);
  if (!IsFactor(alpha, 1) || !IsFactor(beta, 0) || !window.Fits(from, window.pool_taps, to) ||
      from.channels != to.channels) {
    return kCudnnBadParameter;
  }
  return SubmitToCudnn(handle, [=] {
    const float* values = from.Data(x);
    float* pooled = to.Data(y);
    const int64_t taps = CountOf(window.pool_taps);
    to.ForEach([&](int64_t item, int64_t channel, const Position& at) {
      float sum = 0;
      float highest = -FLT_MAX;  // As cuDNN's does, it starts from a finite number.
      for (int64_t t = 0; t < taps; ++t) {
        const std::optional<Position> read = window.Read(from, at, Unravel(t, window.pool_taps));
        if (!read) continue;
        const float value = values[from.Offset(item, channel, *read)];
        sum += value;
        if (value > highest || (window.nan == kCudnnPropagateNan && std::isnan(value)))
          highest = value;
      }
      pooled[to.Offset(item, channel, at)] =
          window.mode == kCudnnMaxPool ? highest : sum / static_cast<float>(taps);
    });
  });
}

int cudnnSoftmaxForward(void* handle, int algorithm, int mode, const void* alpha, void* source,
                        const void* x, const void* beta, void* result, void* y) {
  const Tensor from = As<Tensor>(source);
  const Tensor to = As<Tensor>(result);
  if (algorithm != kCudnnAccurateSoftmax || mode != kCudnnAlongChannels || !IsFactor(alpha, 1) ||
      !IsFactor(beta, 0) || !from.HasShapeOf(to)) {
    return kCudnnBadParameter;
  }
  return SubmitToCudnn(handle, [=] {
    const float* values = from.Data(x);
    float* shares = to.Data(y);
    to.ForEach([&](int64_t item, int64_t channel, const Position& at) {
      if (channel > 0) return;
      const auto value = [&](int64_t c) { return values[from.Offset(item, c, at)]; };
      float highest = -FLT_MAX;
      float total = 0;
      for (int64_t c = 0; c < to.channels; ++c) highest = std::fmax(highest, value(c));
      for (int64_t c = 0; c < to.channels; ++c) total += std::exp(value(c) - highest);
      for (int64_t c = 0; c < to.channels; ++c)
        shares[to.Offset(item, c, at)] = std::exp(value(c) - highest) / total;
    });
  });
}

int cudnnBatchNormalizationForwardTraining(void* handle, int mode, const void* alpha,
                                           const void* beta, void* source, const void* x,
                                           void* result, void* y, void* channels, const void* gains,
                                           const void* biases, double /*factor*/,
                                           void* running_means, void* running_variances,
                                           double epsilon, void* means, void* deviations) {
  const Tensor from = As<Tensor>(source);
  const Tensor to = As<Tensor>(result);
  const Tensor each = As<Tensor>(channels);
  if (mode != kCudnnSpatialNorm || !IsFactor(alpha, 1) || !IsFactor(beta, 0) || epsilon < 0 ||
      !from.HasShapeOf(to) || from.items != 1 || each.channels != from.channels ||
      each.items * CountOf(each.sizes) != 1 || running_means != nullptr ||
      running_variances != nullptr || means != nullptr || deviations != nullptr) {
    return kCudnnBadParameter;
  }
  return SubmitToCudnn(handle, [=] {
    const float* values = from.Data(x);
    float* normalized = to.Data(y);
    const int64_t count = CountOf(from.sizes);
    for (int64_t c = 0; c < from.channels; ++c) {
      const auto value = [&](int64_t i) {
        return values[from.Offset(0, c, Unravel(i, from.sizes))];
      };
      double mean = 0;
      double squares = 0;
      for (int64_t i = 0; i < count; ++i) mean += value(i) / static_cast<double>(count);
      for (int64_t i = 0; i < count; ++i) squares += (value(i) - mean) * (value(i) - mean);
      const double gain =
          each.Data(gains)[c] / std::sqrt(squares / static_cast<double>(count) + epsilon);
      for (int64_t i = 0; i < count; ++i) {
        normalized[to.Offset(0, c, Unravel(i, to.sizes))] =
            static_cast<float>((value(i) - mean) * gain + each.Data(biases)[c]);
      }
    }
  });
}
