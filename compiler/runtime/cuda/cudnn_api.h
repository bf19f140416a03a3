// The part of cuDNN 9 that Whet uses, declared as in driver_api.h.
//
// These are the fixed-function calls, which cuDNN deprecates in favour of its graphs. Their
// algorithms have names that mean the same in every version, and they compile nothing at run time.
#pragma once

#include "compiler/runtime/cuda/driver_api.h"

#define WHET_CUDNN_CONSTANTS(X)                                                    \
  X(kCudnnBadParameter, CUDNN_STATUS_BAD_PARAM, 2000)                              \
  X(kCudnnNotSupported, CUDNN_STATUS_NOT_SUPPORTED, 3000)                          \
  X(kCudnnInternalError, CUDNN_STATUS_INTERNAL_ERROR, 4000)                        \
  X(kCudnnAllocFailed, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, 4004) \
  X(kCudnnF32, CUDNN_DATA_FLOAT, 0)                                                \
  X(kCudnnChannelsFirst, CUDNN_TENSOR_NCHW, 0)                                     \
  X(kCudnnChannelsLast, CUDNN_TENSOR_NHWC, 1)                                      \
  X(kCudnnCrossCorrelation, CUDNN_CROSS_CORRELATION, 1)                            \
  X(kCudnnFmaMath, CUDNN_FMA_MATH, 3)                                              \
  X(kCudnnImplicitGemm, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, 0)               \
  X(kCudnnPrecomputedGemm, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1)    \
  X(kCudnnGemm, CUDNN_CONVOLUTION_FWD_ALGO_GEMM, 2)                                \
  X(kCudnnMaxPool, CUDNN_POOLING_MAX, 0)                                           \
  X(kCudnnMeanPool, CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING, 1)                \
  X(kCudnnPropagateNan, CUDNN_PROPAGATE_NAN, 1)                                    \
  X(kCudnnAccurateSoftmax, CUDNN_SOFTMAX_ACCURATE, 1)                              \
  X(kCudnnAlongChannels, CUDNN_SOFTMAX_MODE_CHANNEL, 1)                            \
  X(kCudnnSpatialNorm, CUDNN_BATCHNORM_SPATIAL, 1)

#define WHET_CUDNN_FUNCTIONS(X)                                                                   \
  X(size_t, cudnnGetVersion, (void))                                                              \
  X(const char*, cudnnGetErrorString, (int status))                                               \
  X(void, cudnnGetLastErrorString, (char* message, size_t bytes))                                 \
  X(int, cudnnCreate, (void** handle))                                                            \
  X(int, cudnnDestroy, (void* handle))                                                            \
  X(int, cudnnSetStream, (void* handle, void* stream))                                            \
  X(int, cudnnCreateTensorDescriptor, (void** tensor))                                            \
  X(int, cudnnDestroyTensorDescriptor, (void* tensor))                                            \
  X(int, cudnnSetTensorNdDescriptor,                                                              \
    (void* tensor, int type, int rank, const int* sizes, const int* strides))                     \
  X(int, cudnnCreateFilterDescriptor, (void** filter))                                            \
  X(int, cudnnDestroyFilterDescriptor, (void* filter))                                            \
  X(int, cudnnSetFilterNdDescriptor,                                                              \
    (void* filter, int type, int format, int rank, const int* sizes))                             \
  X(int, cudnnCreateConvolutionDescriptor, (void** convolution))                                  \
  X(int, cudnnDestroyConvolutionDescriptor, (void* convolution))                                  \
  X(int, cudnnSetConvolutionNdDescriptor,                                                         \
    (void* convolution, int rank, const int* padding, const int* strides, const int* dilations,   \
     int mode, int compute_type))                                                                 \
  X(int, cudnnSetConvolutionGroupCount, (void* convolution, int groups))                          \
  X(int, cudnnSetConvolutionMathType, (void* convolution, int math))                              \
  X(int, cudnnGetConvolutionForwardWorkspaceSize,                                                 \
    (void* handle, void* source, void* filter, void* convolution, void* result, int algorithm,    \
     size_t* bytes))                                                                              \
  X(int, cudnnConvolutionForward,                                                                 \
    (void* handle, const void* alpha, void* source, const void* x, void* filter, const void* w,   \
     void* convolution, int algorithm, void* workspace, size_t workspace_bytes, const void* beta, \
     void* result, void* y))                                                                      \
  X(int, cudnnCreatePoolingDescriptor, (void** pool))                                             \
  X(int, cudnnDestroyPoolingDescriptor, (void* pool))                                             \
  X(int, cudnnSetPoolingNdDescriptor,                                                             \
    (void* pool, int mode, int nan, int rank, const int* taps, const int* padding,                \
     const int* strides))                                                                         \
  X(int, cudnnPoolingForward,                                                                     \
    (void* handle, void* pool, const void* alpha, void* source, const void* x, const void* beta,  \
     void* result, void* y))                                                                      \
  X(int, cudnnSoftmaxForward,                                                                     \
    (void* handle, int algorithm, int mode, const void* alpha, void* source, const void* x,       \
     const void* beta, void* result, void* y))                                                    \
  X(int, cudnnBatchNormalizationForwardTraining,                                                  \
    (void* handle, int mode, const void* alpha, const void* beta, void* source, const void* x,    \
     void* result, void* y, void* channels, const void* gains, const void* biases, double factor, \
     void* running_means, void* running_variances, double epsilon, void* means, void* deviations))

enum { WHET_CUDNN_CONSTANTS(WHET_AS_ENUMERATOR) };

struct WhetCudnnApi {
  WHET_CUDNN_FUNCTIONS(WHET_AS_FIELD)
};
