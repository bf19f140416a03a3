// The part of cuBLASLt that Whet uses, declared as in driver_api.h. Versions 12 and 13 agree on it.
#pragma once

#include "compiler/runtime/cuda/driver_api.h"

#define WHET_CUBLAS_CONSTANTS(X)                                        \
  X(kCublasAllocFailed, CUBLAS_STATUS_ALLOC_FAILED, 3)                  \
  X(kCublasNotSupported, CUBLAS_STATUS_NOT_SUPPORTED, 15)               \
  X(kCublasF32, CUDA_R_32F, 0)                                          \
  X(kCublasUsualF32, CUBLAS_COMPUTE_32F, 68)                            \
  X(kCublasPedanticF32, CUBLAS_COMPUTE_32F_PEDANTIC, 69)                \
  X(kCublasTransposeA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                  \
  X(kCublasTransposeB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                  \
  X(kCublasTransposed, CUBLAS_OP_T, 1)                                  \
  X(kCublasEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                  \
  X(kCublasAddBias, CUBLASLT_EPILOGUE_BIAS, 4)                          \
  X(kCublasBias, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                  \
  X(kCublasBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)           \
  X(kCublasBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(kCublasWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  X(kCublasAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)   \
  X(kCublasAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)   \
  X(kCublasAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)   \
  X(kCublasAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)   \
  X(kCublasAllowedArithmetic, CUBLASLT_MATMUL_PREF_IMPL_MASK, 12)       \
  X(kCublasTensorCores, CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK, 0xfe)

// cublasLtMatmulHeuristicResult_t
struct WhetCublasSuggestion {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int state;
  float waves;
  int reserved[4];
};

#define WHET_CUBLAS_FUNCTIONS(X)                                                                   \
  X(size_t, cublasLtGetVersion, (void))                                                            \
  X(const char*, cublasLtGetStatusString, (int status))                                            \
  X(int, cublasLtCreate, (void** handle))                                                          \
  X(int, cublasLtDestroy, (void* handle))                                                          \
  X(int, cublasLtMatmulDescCreate, (void** product, int compute_type, int scale_type))             \
  X(int, cublasLtMatmulDescDestroy, (void* product))                                               \
  X(int, cublasLtMatmulDescSetAttribute,                                                           \
    (void* product, int attribute, const void* value, size_t bytes))                               \
  X(int, cublasLtMatrixLayoutCreate,                                                               \
    (void** layout, int type, uint64_t rows, uint64_t columns, int64_t leading))                   \
  X(int, cublasLtMatrixLayoutDestroy, (void* layout))                                              \
  X(int, cublasLtMatrixLayoutSetAttribute,                                                         \
    (void* layout, int attribute, const void* value, size_t bytes))                                \
  X(int, cublasLtMatmulPreferenceCreate, (void** preference))                                      \
  X(int, cublasLtMatmulPreferenceDestroy, (void* preference))                                      \
  X(int, cublasLtMatmulPreferenceSetAttribute,                                                     \
    (void* preference, int attribute, const void* value, size_t bytes))                            \
  X(int, cublasLtMatmulAlgoGetHeuristic,                                                           \
    (void* handle, void* product, void* a, void* b, void* c, void* d, void* preference, int most,  \
     struct WhetCublasSuggestion* suggestions, int* count))                                        \
  X(int, cublasLtMatmul,                                                                           \
    (void* handle, void* product, const void* alpha, const void* a, void* a_layout, const void* b, \
     void* b_layout, const void* beta, const void* c, void* c_layout, void* d, void* d_layout,     \
     const void* algorithm, void* workspace, size_t workspace_bytes, void* stream))

enum { WHET_CUBLAS_CONSTANTS(WHET_AS_ENUMERATOR) };

struct WhetCublasApi {
  WHET_CUBLAS_FUNCTIONS(WHET_AS_FIELD)
};
