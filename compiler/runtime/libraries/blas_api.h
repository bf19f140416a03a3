// The little of CBLAS, OpenBLAS and MKL that is called, so that building needs none of their
// headers.
//
// Sizes are declared as 64 bits. On both of our architectures such an argument also serves where
// the library takes 32, as MKL may do either way depending on the program around us.
#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

enum {
  kCblasRowMajor = 101,
  kCblasColumnMajor = 102,
  kCblasPlain = 111,
  kCblasTransposed = 112,
  kCblasPacked = 151,
  kCblasMatrixB = 162,
};

// What openblas_get_parallel returns.
enum { kOpenBlasSerial = 0, kOpenBlasPthreads = 1, kOpenBlasOpenMp = 2 };

struct WhetBlasApi {
  void (*sgemm)(int order, int transpose_a, int transpose_b, int64_t m, int64_t n, int64_t k,
                float alpha, const float* a, int64_t lda, const float* b, int64_t ldb, float beta,
                float* c, int64_t ldc);
  void (*sgemv)(int order, int transpose, int64_t m, int64_t n, float alpha, const float* a,
                int64_t lda, const float* x, int64_t x_stride, float beta, float* y,
                int64_t y_stride);
  // OpenBLAS only.
  const char* (*get_config)(void);
  int (*get_parallel)(void);
  int (*get_num_threads)(void);
  void (*set_num_threads)(int count);
  // MKL only.
  void (*get_version_string)(char* text, int room);
  int (*set_num_threads_local)(int count);
  size_t (*pack_get_size)(int matrix, int64_t m, int64_t n, int64_t k);
  void (*pack)(int order, int matrix, int transpose, int64_t m, int64_t n, int64_t k, float alpha,
               const float* source, int64_t ld, float* packed);
  void (*compute)(int order, int64_t transpose_a, int64_t transpose_b, int64_t m, int64_t n,
                  int64_t k, const float* a, int64_t lda, const float* b, int64_t ldb, float beta,
                  float* c, int64_t ldc);
};
