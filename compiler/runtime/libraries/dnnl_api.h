// The part of oneDNN's C interface that is called, for versions 2 and 3, so that building needs
// none of its headers. Handles are untyped, and a status of 0 is success.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <stddef.h>   // NOLINT(modernize-deprecated-headers)
#include <stdint.h>   // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/libraries/backend.h"

// Equal in both versions.
enum {
  kDnnlCpu = 1,
  kDnnlInOrder = 1,
  kDnnlSequential = 1,
  kDnnlOpenMp = 2,
  kDnnlMostDimensions = 12,
  kDnnlF32 = 3,
  kDnnlI32 = 4,
  kDnnlI8 = 5,
  kDnnlU8 = 6,
  kDnnlAnyLayout = 1,
  kDnnlInference = 96,
  kDnnlDirect = 1,
  kDnnlMaxPool = 0x1ff,
  kDnnlAveragePool = 0x2ff,  // Counts the padding.
  kDnnlAccurateSoftmax = 0x30000,
  kDnnlAdd = 0x1fff0,
  kDnnlUserScratchpad = 1,
  kDnnlStrictMath = 0,
  kDnnlQueryName = 8,
  kDnnlQuerySource = 129,
  kDnnlQueryWeights = 131,
  kDnnlQueryResult = 133,
  kDnnlQueryScratchpad = 136,
  kDnnlQueryArgument = 255,
  kDnnlSource = 1,
  kDnnlSecondSource = 2,
  kDnnlResult = 17,
  kDnnlWeights = 33,
  kDnnlBias = 41,
  kDnnlScratchpad = 80,
};

// Element-wise functions were renumbered.
enum { kDnnl2Tanh = 0x2f, kDnnl2Linear = 0x7f };
enum { kDnnl2Logistic = 0xaf, kDnnl2Gelu = 0x30 };
enum { kDnnl3Tanh = 0x21, kDnnl3Linear = 0x26 };
enum { kDnnl3Logistic = 0x29, kDnnl3Gelu = 0x31 };

// Added to the role of an operand of the first post-op. It moved in the course of version 3.
enum { kDnnlEarlierPostOp = 1 << 14, kDnnlLaterPostOp = 1 << 15 };

// Version 2 describes tensors and operations in the caller's memory. These are ample.
enum { kDnnl2TensorBytes = 1024, kDnnl2OperationBytes = 8192 };

struct WhetDnnlVersion {
  int major;
  int minor;
  int patch;
  const char* hash;
  unsigned cpu_runtime;
  unsigned gpu_runtime;
};

struct WhetDnnlArgument {
  int role;
  void* memory;
};

// Each is named as the library's function, without "dnnl_".
struct WhetDnnlApi {
  const struct WhetDnnlVersion* (*version)(void);
  const char* (*fmt_tag2str)(int tag);
  int (*engine_create)(void** engine, int kind, size_t index);
  int (*engine_destroy)(void* engine);
  int (*stream_create)(void** stream, void* engine, unsigned flags);
  int (*stream_destroy)(void* stream);
  int (*memory_desc_equal)(const void* a, const void* b);
  size_t (*memory_desc_get_size)(const void* tensor);
  int (*memory_create)(void** memory, const void* tensor, void* engine, void* data);
  int (*memory_get_memory_desc)(const void* memory, const void** tensor);
  int (*memory_set_data_handle)(void* memory, void* data);
  int (*memory_destroy)(void* memory);
  int (*primitive_attr_create)(void** attributes);
  int (*primitive_attr_set_scratchpad_mode)(void* attributes, int mode);
  int (*primitive_attr_set_fpmath_mode)(void* attributes, int mode);  // Null before 2.4.
  int (*primitive_attr_set_post_ops)(void* attributes, const void* post_ops);
  int (*primitive_attr_destroy)(void* attributes);
  int (*post_ops_create)(void** post_ops);
  int (*post_ops_append_binary)(void* post_ops, int function, const void* tensor);
  int (*post_ops_destroy)(void* post_ops);
  int (*reorder_primitive_desc_create)(void** choice, const void* from, void* from_engine,
                                       const void* to, void* to_engine, const void* attributes);
  int (*primitive_desc_query)(const void* choice, int what, int index, void* result);
  const void* (*primitive_desc_query_md)(const void* choice, int what, int index);
  int (*primitive_desc_destroy)(void* choice);
  int (*primitive_create)(void** primitive, const void* choice);
  int (*primitive_execute)(const void* primitive, void* stream, int count,
                           const struct WhetDnnlArgument* arguments);
  int (*primitive_destroy)(void* primitive);
  int (*sgemm)(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha,
               const float* a, int64_t lda, const float* b, int64_t ldb, float beta, float* c,
               int64_t ldc);

  struct {
    int (*memory_desc_init_by_tag)(void* tensor, int rank, const int64_t* dimensions, int type,
                                   int tag);
    int (*memory_desc_init_by_strides)(void* tensor, int rank, const int64_t* dimensions, int type,
                                       const int64_t* strides);
    int (*post_ops_append_sum)(void* post_ops, float scale);
    int (*post_ops_append_eltwise)(void* post_ops, float scale, int function, float alpha,
                                   float beta);
    int (*dilated_convolution_forward_desc_init)(void* operation, int mode, int algorithm,
                                                 const void* source, const void* weights,
                                                 const void* bias, const void* result,
                                                 const int64_t* strides, const int64_t* gaps,
                                                 const int64_t* before, const int64_t* after);
    int (*matmul_desc_init)(void* operation, const void* source, const void* weights,
                            const void* bias, const void* result);
    int (*pooling_forward_desc_init)(void* operation, int mode, int algorithm, const void* source,
                                     const void* result, const int64_t* strides,
                                     const int64_t* taps, const int64_t* before,
                                     const int64_t* after);
    int (*softmax_forward_desc_init)(void* operation, int mode, const void* tensor, int axis);
    int (*eltwise_forward_desc_init)(void* operation, int mode, int function, const void* tensor,
                                     float alpha, float beta);
    int (*primitive_desc_create)(void** choice, const void* operation, const void* attributes,
                                 void* engine, const void* hint);
  } v2;

  struct {
    int (*memory_desc_create_with_tag)(void** tensor, int rank, const int64_t* dimensions, int type,
                                       int tag);
    int (*memory_desc_create_with_strides)(void** tensor, int rank, const int64_t* dimensions,
                                           int type, const int64_t* strides);
    int (*memory_desc_destroy)(void* tensor);
    int (*post_ops_append_sum)(void* post_ops, float scale, int32_t zero_point, int type);
    int (*post_ops_append_eltwise)(void* post_ops, int function, float alpha, float beta);
    int (*convolution_forward_primitive_desc_create)(void** choice, void* engine, int mode,
                                                     int algorithm, const void* source,
                                                     const void* weights, const void* bias,
                                                     const void* result, const int64_t* strides,
                                                     const int64_t* gaps, const int64_t* before,
                                                     const int64_t* after, const void* attributes);
    int (*matmul_primitive_desc_create)(void** choice, void* engine, const void* source,
                                        const void* weights, const void* bias, const void* result,
                                        const void* attributes);
    int (*pooling_forward_primitive_desc_create)(void** choice, void* engine, int mode,
                                                 int algorithm, const void* source,
                                                 const void* result, const int64_t* strides,
                                                 const int64_t* taps, const int64_t* gaps,
                                                 const int64_t* before, const int64_t* after,
                                                 const void* attributes);
    int (*softmax_forward_primitive_desc_create)(void** choice, void* engine, int mode,
                                                 int algorithm, const void* source,
                                                 const void* result, int axis,
                                                 const void* attributes);
    int (*eltwise_forward_primitive_desc_create)(void** choice, void* engine, int mode,
                                                 int function, const void* source,
                                                 const void* result, float alpha, float beta,
                                                 const void* attributes);
  } v3;
};

struct WhetDnnl {
  struct WhetBackend backend;
  void* library;
  struct WhetDnnlApi api;
  bool is_v2;
  struct WhetOpenMp openmp;
  void* engine;
};

// What follows hides the differences between the versions. Null stands for failure.

// Fills all of `dnnl` but its backend's functions. Close it even if this fails.
bool WhetDnnlLoad(struct WhetDnnl* dnnl, whet_status* status);
void WhetDnnlClose(struct WhetDnnl* dnnl);

// Describes a tensor by its strides if there are some, and else by the name of a layout, such as
// "acdb" or "any".
void* WhetDnnlTensor(const struct WhetDnnl* dnnl, int type, int rank, const int64_t* dimensions,
                     const int64_t* strides, const char* layout);
// Accepts null.
void WhetDnnlFreeTensor(const struct WhetDnnl* dnnl, void* tensor);

struct WhetDnnlTensors {
  const void* source;
  const void* weights;
  const void* bias;
  const void* result;
  const void* addend;  // Without it, the operation adds to what WhetPrefill leaves.
};

// The library's choice of code for the operation on these tensors, which it calls a primitive
// descriptor. With a null operation, for copying the source into the result's layout.
void* WhetDnnlChoose(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                     const struct WhetDnnlTensors* tensors);
// Accepts null.
void WhetDnnlFreeChoice(const struct WhetDnnl* dnnl, void* choice);

// The role of the addend, which `choice` must have been made with.
int WhetDnnlAddendRole(const struct WhetDnnl* dnnl, const void* choice);
