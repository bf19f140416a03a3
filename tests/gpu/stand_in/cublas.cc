#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "compiler/runtime/cuda/cublas_api.h"
#include "tests/gpu/stand_in/device.h"

WHET_CUBLAS_FUNCTIONS(STAND_IN_DECLARE)

namespace stand_in {
namespace {

constexpr int kCublasNotInitialized = 1;
constexpr int kCublasInvalidValue = 7;
constexpr int kCublasExecutionFailed = 13;
// There are so many algorithms, and all but the first need this workspace.
constexpr int kCublasAlgorithms = 3;
constexpr size_t kCublasWorkspace = 4096;

struct Product {
  int compute_type;
  int32_t transpose_a = 0;
  int32_t transpose_b = 0;
  uint32_t epilogue = 1;
  const void* bias = nullptr;
};

struct Layout {
  int64_t Span() const { return (count - 1) * stride + (columns - 1) * leading + rows; }

  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t count = 1;
  int64_t stride = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
  uint64_t arithmetic = ~uint64_t{0};
};

// What a suggestion's `algorithm` holds.
struct Algorithm {
  size_t workspace_bytes;
  std::array<uint32_t, 4> alignments;
  bool tf32;
};

template <typename T>
int SetField(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof field) return kCublasInvalidValue;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return 0;
}

template <typename T>
int MakeCublasObject(void** made, T value) {
  const std::lock_guard lock(DeviceMutex());
  *made = new T(value);
  ++Counter("handles");
  return 0;
}

template <typename T>
int FreeCublasObject(void* object) {
  const std::lock_guard lock(DeviceMutex());
  delete static_cast<T*>(object);
  --Counter("handles");
  return 0;
}

std::array<Layout, 4> LayoutsOf(void* a, void* b, void* c, void* d) {
  return {*static_cast<Layout*>(a), *static_cast<Layout*>(b), *static_cast<Layout*>(c),
          *static_cast<Layout*>(d)};
}

bool IsValidProduct(const Product& product, const std::array<Layout, 4>& layouts) {
  const auto& [a, b, c, d] = layouts;
  const auto sound = [&d = d](const Layout& m) {
    return m.rows > 0 && m.columns > 0 && m.leading >= m.rows && m.count == d.count;
  };
  return std::ranges::all_of(layouts, sound) && d.count <= 65535 &&
         (product.transpose_a ? a.columns : a.rows) == d.rows &&
         (product.transpose_b ? b.rows : b.columns) == d.columns &&
         (product.transpose_a ? a.rows : a.columns) == (product.transpose_b ? b.columns : b.rows) &&
         c.rows == d.rows && c.columns == d.columns &&
         product.epilogue == (product.bias != nullptr ? kCublasAddBias : 1);
}

void Multiply(const Product& product, const std::array<Layout, 4>& layouts,
              const std::array<const void*, 4>& addresses, float alpha, float beta, bool tf32) {
  std::array<float*, 4> data;
  for (int m = 0; m < 4; ++m) data[m] = Floats(addresses[m], layouts[m].Span());
  const Layout& d = layouts[3];
  const float* bias = product.bias != nullptr ? Floats(product.bias, d.rows) : nullptr;
  const int64_t terms = product.transpose_a ? layouts[0].rows : layouts[0].columns;
  for (int64_t item = 0; item < d.count; ++item) {
    const auto at = [&](int m, int64_t row, int64_t column, int32_t transposed = 0) -> float& {
      if (transposed) std::swap(row, column);
      return data[m][item * layouts[m].stride + column * layouts[m].leading + row];
    };
    for (int64_t i = 0; i < d.rows * d.columns; ++i) {
      const int64_t row = i % d.rows;
      const int64_t column = i / d.rows;
      float sum = 0;
      for (int64_t k = 0; k < terms; ++k) {
        const float a = at(0, row, k, product.transpose_a);
        sum += (tf32 ? RoundToTf32(a) : a) * at(1, k, column, product.transpose_b);
      }
      sum *= alpha;
      if (beta != 0) sum += beta * at(2, row, column);
      if (bias != nullptr) sum += bias[row];
      at(3, row, column) = sum;
    }
  }
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;  // NOLINT(google-build-using-namespace)

size_t cublasLtGetVersion() { return 130100; }
const char* cublasLtGetStatusString(int /*status*/) { return "the stand-in refuses it"; }

int cublasLtCreate(void** handle) {
  if (const std::lock_guard lock(DeviceMutex()); CheckContext() != 0) return kCublasNotInitialized;
  return MakeCublasObject(handle, 0);
}
int cublasLtDestroy(void* handle) { return FreeCublasObject<int>(handle); }

int cublasLtMatmulDescCreate(void** product, int compute_type, int scale_type) {
  if (scale_type != kCublasF32) return kCublasInvalidValue;
  return MakeCublasObject(product, Product{compute_type});
}
int cublasLtMatmulDescDestroy(void* product) { return FreeCublasObject<Product>(product); }

int cublasLtMatmulDescSetAttribute(void* product, int attribute, const void* value, size_t bytes) {
  Product& own = *static_cast<Product*>(product);
  if (attribute == kCublasTransposeA) return SetField(own.transpose_a, value, bytes);
  if (attribute == kCublasTransposeB) return SetField(own.transpose_b, value, bytes);
  if (attribute == kCublasEpilogue) return SetField(own.epilogue, value, bytes);
  return attribute == kCublasBias ? SetField(own.bias, value, bytes) : kCublasInvalidValue;
}

int cublasLtMatrixLayoutCreate(void** layout, int type, uint64_t rows, uint64_t columns,
                               int64_t leading) {
  if (type != kCublasF32) return kCublasInvalidValue;
  return MakeCublasObject(
      layout, Layout{static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}
int cublasLtMatrixLayoutDestroy(void* layout) { return FreeCublasObject<Layout>(layout); }

int cublasLtMatrixLayoutSetAttribute(void* layout, int attribute, const void* value, size_t bytes) {
  Layout& own = *static_cast<Layout*>(layout);
  if (attribute == kCublasBatchCount) return SetField(own.count, value, bytes);
  return attribute == kCublasBatchStride ? SetField(own.stride, value, bytes) : kCublasInvalidValue;
}

int cublasLtMatmulPreferenceCreate(void** preference) {
  return MakeCublasObject(preference, Preference{});
}
int cublasLtMatmulPreferenceDestroy(void* preference) {
  return FreeCublasObject<Preference>(preference);
}

int cublasLtMatmulPreferenceSetAttribute(void* preference, int attribute, const void* value,
                                         size_t bytes) {
  Preference& own = *static_cast<Preference*>(preference);
  if (attribute == kCublasWorkspaceBytes) return SetField(own.workspace_bytes, value, bytes);
  if (attribute == kCublasAllowedArithmetic) return SetField(own.arithmetic, value, bytes);
  if (attribute < kCublasAlignmentA || attribute > kCublasAlignmentD) return kCublasInvalidValue;
  return SetField(own.alignments[attribute - kCublasAlignmentA], value, bytes);
}

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* product, void* a, void* b, void* c,
                                   void* d, void* preference, int most,
                                   WhetCublasSuggestion* suggestions, int* count) {
  const Product& own = *static_cast<Product*>(product);
  const Preference& wanted = *static_cast<Preference*>(preference);
  if (!IsValidProduct(own, LayoutsOf(a, b, c, d))) return kCublasInvalidValue;
  const bool tf32 =
      own.compute_type != kCublasPedanticF32 &&
      (own.compute_type != kCublasUsualF32 || std::getenv("NVIDIA_TF32_OVERRIDE") != nullptr);
  *count = std::min(most, wanted.workspace_bytes >= kCublasWorkspace ? kCublasAlgorithms : 1);
  for (int i = 0; i < *count; ++i) {
    const Algorithm algorithm = {i * kCublasWorkspace, wanted.alignments, tf32};
    suggestions[i] = {.workspace_bytes = algorithm.workspace_bytes};
    std::memcpy(suggestions[i].algorithm, &algorithm, sizeof algorithm);
  }
  return 0;
}

int cublasLtMatmul(void* /*handle*/, void* product, const void* alpha, const void* a,
                   void* a_layout, const void* b, void* b_layout, const void* beta, const void* c,
                   void* c_layout, void* d, void* d_layout, const void* algorithm, void* workspace,
                   size_t workspace_bytes, void* stream) {
  const std::lock_guard lock(DeviceMutex());
  const Product own = *static_cast<Product*>(product);
  const std::array layouts = LayoutsOf(a_layout, b_layout, c_layout, d_layout);
  const std::array<const void*, 4> addresses = {a, b, c, d};
  Algorithm chosen;
  std::memcpy(&chosen, algorithm, sizeof chosen);
  if (!IsValidProduct(own, layouts) || workspace_bytes < chosen.workspace_bytes ||
      reinterpret_cast<uint64_t>(workspace) % 256 != 0) {
    return kCublasInvalidValue;
  }
  for (int m = 0; m < 4; ++m) {
    const uint64_t bits =
        reinterpret_cast<uint64_t>(addresses[m]) | layouts[m].stride * sizeof(float);
    if (bits % chosen.alignments[m] != 0) return kCublasNotSupported;
  }
  const std::array factors = {*static_cast<const float*>(alpha), *static_cast<const float*>(beta)};
  const int error = Submit(stream, [=] {
    const int64_t spoiled = static_cast<int64_t>(chosen.workspace_bytes / sizeof(float));
    if (spoiled > 0) std::fill_n(Floats(workspace, spoiled), spoiled, NAN);
    Multiply(own, layouts, addresses, factors[0], factors[1], chosen.tf32);
  });
  return error == 0 ? 0 : kCublasExecutionFailed;
}
