// Products of matrices by MKL, which packs constant weights once, or by OpenBLAS, which cannot.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/libraries/backend.h"
#include "compiler/runtime/libraries/blas_api.h"

struct Blas {
  struct WhetBackend backend;
  void* library;
  struct WhetBlasApi api;
  bool is_mkl;
  int parallel;  // Of OpenBLAS.
  struct WhetOpenMp openmp;
};

struct BlasProduct {
  const struct WhetBlasApi* api;
  const struct WhetOperation* operation;
  struct WhetLines a;
  struct WhetLines b;
  struct WhetLines c;
  const float* packed;
};

// OpenBLAS with threads of its own has one count for the whole process. It is 1 while any of our
// calls is in progress, and what it was at all other times. OpenBLAS without threads may have been
// built without locks too, so there our calls take turns.
static pthread_mutex_t openblas_mutex = PTHREAD_MUTEX_INITIALIZER;
static int openblas_callers = 0;
static int openblas_threads = 1;

static void ConfineBlas(const struct WhetBackend* backend, struct WhetThreadCounts* before) {
  const struct Blas* blas = (const struct Blas*)backend;
  if (blas->is_mkl) {
    before->mkl = blas->api.set_num_threads_local(1);
  } else if (blas->parallel == kOpenBlasOpenMp) {
    WhetConfineOpenMp(&blas->openmp, before);
  } else {
    pthread_mutex_lock(&openblas_mutex);
    if (blas->parallel == kOpenBlasSerial) return;
    ++openblas_callers;
    const int threads = blas->api.get_num_threads();
    if (threads > 1) {
      openblas_threads = threads;
      blas->api.set_num_threads(1);
    }
    pthread_mutex_unlock(&openblas_mutex);
  }
}

static void UnconfineBlas(const struct WhetBackend* backend,
                          const struct WhetThreadCounts* before) {
  const struct Blas* blas = (const struct Blas*)backend;
  if (blas->is_mkl) {
    blas->api.set_num_threads_local(before->mkl);
  } else if (blas->parallel == kOpenBlasOpenMp) {
    WhetUnconfineOpenMp(&blas->openmp, before);
  } else {
    if (blas->parallel != kOpenBlasSerial) {
      pthread_mutex_lock(&openblas_mutex);
      if (--openblas_callers == 0 && openblas_threads > 1) {
        blas->api.set_num_threads(openblas_threads);
        openblas_threads = 1;
      }
    }
    pthread_mutex_unlock(&openblas_mutex);
  }
}

static int OrderOf(struct WhetLines lines) {
  return lines.are_columns ? kCblasColumnMajor : kCblasRowMajor;
}

static int TransposeOf(struct WhetLines lines, struct WhetLines result) {
  return lines.are_columns == result.are_columns ? kCblasPlain : kCblasTransposed;
}

// What MKL packs for one number of rows serves any other.
static const float* PackedByMkl(const struct BlasProduct* product, const struct WhetPiece* piece,
                                struct WhetWeights* weights) {
  const struct WhetOperation* operation = &piece->operation;
  for (const struct WhetLaidOut* it = weights->laid_out; it; it = it->next) {
    if (it->first_column == piece->first_column && it->columns == operation->columns &&
        it->transposed == product->c.are_columns) {
      return (const float*)it->data;
    }
  }
  const size_t bytes = product->api->pack_get_size(kCblasMatrixB, operation->rows,
                                                   operation->columns, operation->terms);
  struct WhetLaidOut* made = calloc(1, sizeof *made);
  char* data = made ? WhetAllocateLines(bytes) : NULL;
  if (!data) {
    free(made);
    return NULL;
  }
  product->api->pack(OrderOf(product->c), kCblasMatrixB, TransposeOf(product->b, product->c),
                     operation->rows, operation->columns, operation->terms, (float)operation->scale,
                     (const float*)weights->plain + operation->views[kWhetWeights].offset,
                     product->b.stride, (float*)data);
  *made = (struct WhetLaidOut){weights->laid_out,
                               piece->first_column,
                               operation->columns,
                               data,
                               bytes,
                               .transposed = product->c.are_columns};
  weights->laid_out = made;
  return (const float*)data;
}

static bool FitsBlas(struct WhetLines lines) {
  return lines.count <= INT32_MAX && lines.stride <= INT32_MAX;
}

// NOLINTNEXTLINE(readability-non-const-parameter): a WhetBackend's `prepare`.
static void* PrepareBlas(const struct WhetBackend* backend, const struct WhetPiece* piece,
                         struct WhetWeights* weights, size_t* scratch_bytes, whet_status* status) {
  const struct Blas* blas = (const struct Blas*)backend;
  const struct WhetOperation* operation = &piece->operation;
  const struct WhetView* views = operation->views;
  struct BlasProduct product = {
      .api = &blas->api,
      .operation = operation,
      .a = WhetMatrixLines(&views[kWhetSource], operation->rows, operation->terms),
      .b = WhetMatrixLines(&views[kWhetWeights], operation->terms, operation->columns),
      .c = WhetResultLines(operation)};
  *scratch_bytes = 0;
  if (!FitsBlas(product.a) || !FitsBlas(product.b) || !FitsBlas(product.c)) {
    WhetBackendFail(status, "a matrix is too large for %s", backend->version);
    return NULL;
  }
  const bool packs = blas->is_mkl && weights->plain;
  if (packs) product.packed = PackedByMkl(&product, piece, weights);
  struct BlasProduct* made = packs && !product.packed ? NULL : malloc(sizeof *made);
  if (made) {
    *made = product;
  } else {
    WhetOutOfMemory(status);
  }
  return made;
}

// NOLINTNEXTLINE(readability-non-const-parameter): a WhetBackend's `run`.
static bool RunBlas(void* prepared, char* const* operands, char* scratch) {
  (void)scratch;
  const struct BlasProduct* product = prepared;
  const struct WhetOperation* operation = product->operation;
  const float* a = (const float*)operands[kWhetSource];
  const float* b = (const float*)operands[kWhetWeights];
  float* c = (float*)operands[kWhetResult];
  const float alpha = (float)operation->scale;
  const float beta = WhetIsPrefilled(operation) ? 1 : 0;
  WhetPrefill(operation, operands);
  if (product->packed) {
    product->api->compute(OrderOf(product->c), TransposeOf(product->a, product->c), kCblasPacked,
                          operation->rows, operation->columns, operation->terms, a,
                          product->a.stride, product->packed, product->b.stride, beta, c,
                          product->c.stride);
  } else if (operation->rows == 1 && beta == 1) {
    // Spares copying the weights. With a beta of 0, some versions keep a NaN that is in `c`.
    product->api->sgemv(OrderOf(product->b), kCblasTransposed, operation->terms, operation->columns,
                        alpha, b, product->b.stride, a, operation->views[kWhetSource].column_stride,
                        beta, c, operation->views[kWhetResult].column_stride);
  } else {
    product->api->sgemm(OrderOf(product->c), TransposeOf(product->a, product->c),
                        TransposeOf(product->b, product->c), operation->rows, operation->columns,
                        operation->terms, alpha, a, product->a.stride, b, product->b.stride, beta,
                        c, product->c.stride);
  }
  return true;
}

static void CloseBlas(struct WhetBackend* backend) {
  struct Blas* blas = (struct Blas*)backend;
  dlclose(blas->library);
  free(blas);
}

#define WHET_FIND_BLAS(name, field) WhetFindFunction(blas->library, name, (void*)&blas->api.field)

static bool FindMkl(struct Blas* blas) {
  if (!WHET_FIND_BLAS("MKL_Get_Version_String", get_version_string) ||
      !WHET_FIND_BLAS("MKL_Set_Num_Threads_Local", set_num_threads_local) ||
      !WHET_FIND_BLAS("cblas_sgemm_pack_get_size", pack_get_size) ||
      !WHET_FIND_BLAS("cblas_sgemm_pack", pack) ||
      !WHET_FIND_BLAS("cblas_sgemm_compute", compute)) {
    return false;
  }
  // "Intel(R) oneAPI Math Kernel Library Version 2024.2-Product Build ..."
  char text[256] = {0};
  blas->api.get_version_string(text, sizeof text - 1);
  const char* number = text + strcspn(text, "0123456789");
  snprintf(blas->backend.version, sizeof blas->backend.version, "MKL %.*s",
           (int)strspn(number, "0123456789."), number);
  blas->is_mkl = true;
  return true;
}

static bool FindOpenBlas(struct Blas* blas) {
  if (!WHET_FIND_BLAS("openblas_get_config", get_config) ||
      !WHET_FIND_BLAS("openblas_get_parallel", get_parallel) ||
      !WHET_FIND_BLAS("openblas_get_num_threads", get_num_threads) ||
      !WHET_FIND_BLAS("openblas_set_num_threads", set_num_threads)) {
    return false;
  }
  // "OpenBLAS 0.3.21 NO_LAPACKE DYNAMIC_ARCH ..."
  const char* text = blas->api.get_config();
  const char* number = text + strcspn(text, "0123456789");
  snprintf(blas->backend.version, sizeof blas->backend.version, "OpenBLAS %.*s",
           (int)strspn(number, "0123456789."), number);
  blas->parallel = blas->api.get_parallel();
  return blas->parallel != kOpenBlasOpenMp || WhetFindOpenMp(blas->library, &blas->openmp);
}

struct WhetBackend* WhetOpenBlas(whet_status* status) {
  static const char* const kFiles[] = {"libmkl_rt.so.3", "libmkl_rt.so.2",   "libmkl_rt.so.1",
                                       "libmkl_rt.so",   "libopenblas.so.0", NULL};
  static const struct WhetSearch kSearch = {
      "WHET_BLAS_LIBRARY", kFiles,
      "the blas backend needs OpenBLAS or MKL: install one, as with `apt install libopenblas-dev`"};
  void* library = WhetLoadLibrary(&kSearch, status);
  if (!library) return NULL;
  struct Blas* blas = calloc(1, sizeof *blas);
  if (!blas) {
    dlclose(library);
    WhetOutOfMemory(status);
    return NULL;
  }
  blas->library = library;
  blas->backend = (struct WhetBackend){.confine = ConfineBlas,
                                       .unconfine = UnconfineBlas,
                                       .prepare = PrepareBlas,
                                       .run = RunBlas,
                                       .discard = free,
                                       .close = CloseBlas};
  if (WHET_FIND_BLAS("cblas_sgemm", sgemm) && WHET_FIND_BLAS("cblas_sgemv", sgemv) &&
      (FindMkl(blas) || FindOpenBlas(blas))) {
    return &blas->backend;
  }
  CloseBlas(&blas->backend);
  WhetBackendFail(status, "%s. The file that was found is neither; see %s", kSearch.advice,
                  kSearch.variable);
  return NULL;
}
