// cuBLASLt computes D = alpha * A * B + beta * C on matrices that are stored by columns. A result
// that is stored by rows is the transposed product, with the factors swapped.
//
// Nothing is kept between calls. The library caches its own suggestions, and a run that repeats is
// replayed as a graph without coming here.
#include "compiler/runtime/cuda/cublas.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/runtime/cuda/batch.h"
#include "compiler/runtime/libraries/support.h"

enum { kCublasMostWorkspace = 32 << 20, kCublasMostSuggestions = 8, kCublasFullAlignment = 256 };
enum { kMatrixA, kMatrixB, kMatrixC, kMatrixD, kMatrixCount };

struct CublasMatrix {
  char* data;
  bool transposed;
  int64_t rows;  // These two are as it is stored.
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
};

struct CublasCall {
  const struct WhetCublas* cublas;
  struct WhetStream* stream;
  const struct WhetOperation* operation;
  int64_t algorithm;
  whet_status* status;
};

struct CublasDescriptors {
  void* product;
  void* layouts[kMatrixCount];
  void* preference;
};

bool WhetLoadCublas(struct WhetCublasApi* api, whet_status* status) {
  static const char* const kFiles[] = {"libcublasLt.so.13", "libcublasLt.so.12", NULL};
  static const char* const kPipFiles[] = {"cu13/lib/libcublasLt.so.13",
                                          "cublas/lib/libcublasLt.so.12", NULL};
  static const char* const kSymbols[] = {WHET_CUBLAS_FUNCTIONS(WHET_AS_NAME) NULL};
  static const struct WhetNvidiaSearch kSearch = {
      "WHET_CUBLAS_LIBRARY", kFiles, kPipFiles,
      "the backend cublas needs cuBLASLt 12 or 13: install it (pip install nvidia-cublas)",
      kSymbols};
  return WhetLoadNvidiaLibrary(&kSearch, api, status);
}

static bool CheckCublas(const struct WhetCublasApi* api, int result, const char* doing,
                        whet_status* status) {
  if (result == 0) return true;
  WhetBackendFail(status, "cuBLASLt cannot %s: %s (status %d)", doing,
                  api->cublasLtGetStatusString(result), result);
  if (result == kCublasAllocFailed) status->code = WHET_OUT_OF_RESOURCES;
  return false;
}

// The usual type is full f32 unless the environment says otherwise. The pedantic one is so always,
// but NVIDIA means it for debugging, and it goes without some of the library's optimisations.
static int CublasComputeType(void) {
  static const char* const kVariables[] = {"NVIDIA_TF32_OVERRIDE",
                                           "CUBLAS_EMULATE_SINGLE_PRECISION"};
  for (size_t i = 0; i < sizeof kVariables / sizeof *kVariables; ++i) {
    const char* value = getenv(kVariables[i]);
    if (value && strcmp(value, "0") != 0) return kCublasPedanticF32;
  }
  return kCublasUsualF32;
}

bool WhetOpenCublas(struct WhetCublas* cublas, whet_status* status) {
  void* handle = NULL;
  if (!WhetLoadCublas(&cublas->api, status) ||
      !CheckCublas(&cublas->api, cublas->api.cublasLtCreate(&handle), "start", status)) {
    return false;
  }
  cublas->compute_type = CublasComputeType();
  cublas->handle = handle;
  return true;
}

void WhetCloseCublas(struct WhetCublas* cublas) {
  if (cublas->handle) cublas->api.cublasLtDestroy(cublas->handle);
}

// An operand of `rows` by `columns`, or with `swap` its transpose. A side of one element may have
// any stride.
static struct CublasMatrix CublasMatrixOf(const struct WhetOperation* operation,
                                          const struct WhetItems* items, int role, int64_t rows,
                                          int64_t columns, bool swap) {
  const struct WhetView* view = &operation->views[role];
  const int64_t sizes[] = {swap ? columns : rows, swap ? rows : columns};
  const int64_t strides[] = {swap ? view->column_stride : view->row_stride,
                             swap ? view->row_stride : view->column_stride};
  const bool transposed =
      (sizes[0] > 1 && strides[0] != 1) || (sizes[1] > 1 && strides[1] < sizes[0]);
  const int64_t length = sizes[transposed];
  const int64_t count = sizes[!transposed];
  return (struct CublasMatrix){
      items->operands[role], transposed, length, count, count > 1 ? strides[!transposed] : length,
      items->strides[role]};
}

// The library sees the leading dimension, but not the address.
static uint32_t CublasAlignment(const struct CublasMatrix* matrix, int64_t count) {
  const uintptr_t step = count > 1 ? matrix->batch_stride * sizeof(float) : 0;
  const uintptr_t bits = (uintptr_t)matrix->data | step | kCublasFullAlignment;
  return (uint32_t)(bits & -bits);
}

static int DescribeCublasProduct(const struct CublasCall* call, const struct CublasMatrix* matrices,
                                 const char* bias, void** product) {
  const struct WhetCublasApi* api = &call->cublas->api;
  int result = api->cublasLtMatmulDescCreate(product, call->cublas->compute_type, kCublasF32);
  const int32_t transposed = kCublasTransposed;
  for (int m = kMatrixA; result == 0 && m <= kMatrixB; ++m) {
    if (!matrices[m].transposed) continue;
    const int attribute = m == kMatrixA ? kCublasTransposeA : kCublasTransposeB;
    result =
        api->cublasLtMatmulDescSetAttribute(*product, attribute, &transposed, sizeof transposed);
  }
  if (result != 0 || !bias) return result;
  const uint32_t epilogue = kCublasAddBias;
  result =
      api->cublasLtMatmulDescSetAttribute(*product, kCublasEpilogue, &epilogue, sizeof epilogue);
  if (result != 0) return result;
  return api->cublasLtMatmulDescSetAttribute(*product, kCublasBias, (const void*)&bias,
                                             sizeof bias);
}

static int DescribeCublasMatrix(const struct WhetCublasApi* api, const struct CublasMatrix* matrix,
                                int32_t count, void** layout) {
  int result = api->cublasLtMatrixLayoutCreate(layout, kCublasF32, matrix->rows, matrix->columns,
                                               matrix->leading);
  if (result != 0 || count == 1) return result;
  result = api->cublasLtMatrixLayoutSetAttribute(*layout, kCublasBatchCount, &count, sizeof count);
  if (result != 0) return result;
  return api->cublasLtMatrixLayoutSetAttribute(*layout, kCublasBatchStride, &matrix->batch_stride,
                                               sizeof matrix->batch_stride);
}

static int DescribeCublasPreference(const struct WhetCublasApi* api,
                                    const struct CublasMatrix* matrices, int64_t count,
                                    uint64_t workspace_bytes, void** preference) {
  static const int kAlignments[] = {kCublasAlignmentA, kCublasAlignmentB, kCublasAlignmentC,
                                    kCublasAlignmentD};
  const uint64_t arithmetic = ~(uint64_t)kCublasTensorCores;
  int result = api->cublasLtMatmulPreferenceCreate(preference);
  if (result != 0) return result;
  result = api->cublasLtMatmulPreferenceSetAttribute(*preference, kCublasWorkspaceBytes,
                                                     &workspace_bytes, sizeof workspace_bytes);
  for (int m = 0; result == 0 && m < kMatrixCount; ++m) {
    const uint32_t bytes = CublasAlignment(&matrices[m], count);
    result = api->cublasLtMatmulPreferenceSetAttribute(*preference, kAlignments[m], &bytes,
                                                       sizeof bytes);
  }
  if (result != 0) return result;
  return api->cublasLtMatmulPreferenceSetAttribute(*preference, kCublasAllowedArithmetic,
                                                   &arithmetic, sizeof arithmetic);
}

static void DiscardCublasDescriptors(const struct WhetCublasApi* api,
                                     const struct CublasDescriptors* made) {
  if (made->product) api->cublasLtMatmulDescDestroy(made->product);
  if (made->preference) api->cublasLtMatmulPreferenceDestroy(made->preference);
  for (int m = 0; m < kMatrixCount; ++m) {
    if (made->layouts[m]) api->cublasLtMatrixLayoutDestroy(made->layouts[m]);
  }
}

// The request is the same whichever is wanted, so that a position always means the same one.
static bool SuggestCublasAlgorithm(const struct CublasCall* call,
                                   const struct CublasDescriptors* made,
                                   struct WhetCublasSuggestion* chosen) {
  const struct WhetCublasApi* api = &call->cublas->api;
  void* const* layouts = made->layouts;
  struct WhetCublasSuggestion suggestions[kCublasMostSuggestions];
  int count = 0;
  int result = api->cublasLtMatmulAlgoGetHeuristic(
      call->cublas->handle, made->product, layouts[kMatrixA], layouts[kMatrixB], layouts[kMatrixC],
      layouts[kMatrixD], made->preference, kCublasMostSuggestions, suggestions, &count);
  int64_t usable = 0;
  for (int i = 0; result == 0 && i < count && usable <= call->algorithm; ++i) {
    if (suggestions[i].state != 0) continue;
    *chosen = suggestions[i];
    ++usable;
  }
  if (result == 0 && usable == 0) result = kCublasNotSupported;
  return CheckCublas(api, result, "find an algorithm for a product in full f32", call->status);
}

static bool MultiplyByCublas(const struct CublasCall* call, const struct CublasMatrix* matrices,
                             const struct WhetItems* items, uint64_t most_workspace_bytes) {
  const struct WhetCublasApi* api = &call->cublas->api;
  struct CublasDescriptors made = {NULL};
  int result = DescribeCublasProduct(call, matrices, items->operands[kWhetBias], &made.product);
  for (int m = 0; result == 0 && m < kMatrixCount; ++m) {
    result = DescribeCublasMatrix(api, &matrices[m], (int32_t)items->count, &made.layouts[m]);
  }
  if (result == 0) {
    result = DescribeCublasPreference(api, matrices, items->count, most_workspace_bytes,
                                      &made.preference);
  }
  struct WhetCublasSuggestion chosen = {{0}};
  bool ok = CheckCublas(api, result, "describe a product", call->status) &&
            SuggestCublasAlgorithm(call, &made, &chosen) &&
            WhetReserveWorkspace(call->stream, chosen.workspace_bytes, call->status);
  if (ok) {
    const float alpha = (float)call->operation->scale;
    const float beta = items->operands[kWhetAddend] ? 1 : 0;  // With 0, C is not read.
    result = api->cublasLtMatmul(
        call->cublas->handle, made.product, &alpha, matrices[kMatrixA].data, made.layouts[kMatrixA],
        matrices[kMatrixB].data, made.layouts[kMatrixB], &beta, matrices[kMatrixC].data,
        made.layouts[kMatrixC], matrices[kMatrixD].data, made.layouts[kMatrixD], chosen.algorithm,
        chosen.workspace_bytes > 0 ? call->stream->workspace : NULL, chosen.workspace_bytes,
        call->stream->handle);
    ok = CheckCublas(api, result, "compute a product", call->status);
  }
  DiscardCublasDescriptors(api, &made);
  return ok;
}

// A sum of no terms is made into a sum of one, whose factors are zeros in the workspace.
static bool AddEpilogueByCublas(const struct CublasCall* call, struct CublasMatrix* matrices,
                                const struct WhetItems* items) {
  const int64_t rows = matrices[kMatrixD].rows;
  const int64_t columns = matrices[kMatrixD].columns;
  const size_t zeros = rows > columns ? rows : columns;
  struct WhetStream* stream = call->stream;
  if (!WhetReserveWorkspace(stream, zeros * sizeof(float), call->status) ||
      !WhetFillOnGpu(stream, stream->workspace, 0, zeros, call->status)) {
    return false;
  }
  matrices[kMatrixA] = (struct CublasMatrix){stream->workspace, false, rows, 1, rows, 0};
  matrices[kMatrixB] = (struct CublasMatrix){stream->workspace, false, 1, columns, 1, 0};
  return MultiplyByCublas(call, matrices, items, 0);
}

static bool IssueCublasRun(void* state, const struct WhetItems* items) {
  const struct CublasCall* call = state;
  const struct WhetOperation* operation = call->operation;
  const int64_t rows = operation->rows;
  const int64_t columns = operation->columns;
  const int64_t terms = operation->terms;
  const int added = items->operands[kWhetAddend] ? kWhetAddend : kWhetResult;
  // C and D cannot be transposed. The library adds a bias along the rows of D, so one needs a swap.
  const bool swap =
      !CublasMatrixOf(operation, items, kWhetResult, rows, columns, true).transposed &&
      !CublasMatrixOf(operation, items, added, rows, columns, true).transposed;
  struct CublasMatrix matrices[kMatrixCount];
  matrices[swap ? kMatrixB : kMatrixA] =
      CublasMatrixOf(operation, items, kWhetSource, rows, terms, swap);
  matrices[swap ? kMatrixA : kMatrixB] =
      CublasMatrixOf(operation, items, kWhetWeights, terms, columns, swap);
  matrices[kMatrixC] = CublasMatrixOf(operation, items, added, rows, columns, swap);
  matrices[kMatrixD] = CublasMatrixOf(operation, items, kWhetResult, rows, columns, swap);
  if (matrices[kMatrixC].transposed || matrices[kMatrixD].transposed ||
      (items->operands[kWhetBias] && !swap)) {
    return WhetBackendFail(call->status, "cuBLASLt cannot add to a product in another order");
  }
  return terms == 0 ? AddEpilogueByCublas(call, matrices, items)
                    : MultiplyByCublas(call, matrices, items, kCublasMostWorkspace);
}

bool WhetIssueCublas(const struct WhetCublas* cublas, struct WhetStream* stream,
                     const struct WhetOperation* operation, char* const* arguments,
                     int64_t algorithm, whet_status* status) {
  if (operation->rows == 0 || operation->columns == 0) return true;
  struct CublasCall call = {cublas, stream, operation, algorithm, status};
  return WhetForEachRun(operation, arguments, kWhetMostItems, IssueCublasRun, &call);
}
