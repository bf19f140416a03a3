// Compares our declarations with NVIDIA's own headers, where those are installed.
#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <type_traits>

#include "compiler/runtime/cuda/cublas_api.h"
#include "compiler/runtime/cuda/cudnn_api.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#include <cuda.h>
#define WHET_HAS_CUDA
#if __has_include(<cudnn.h>)
#include <cudnn.h>
#define WHET_HAS_CUDNN
#endif
#endif

namespace whet {
namespace {

// How a value is passed: "f4" for a float, and "i8" for an integer or a pointer of eight bytes.
template <typename T>
std::string Passing() {
  if constexpr (std::is_void_v<T>) {
    return "void";
  } else {
    return (std::is_floating_point_v<T> ? "f" : "i") +
           std::to_string(sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }
}

template <typename Ours, typename Theirs>
void ExpectAlike(const std::string& name) {
  EXPECT_EQ(Passing<Ours>(), Passing<Theirs>()) << name;
  // Our char* may be a device address, which they declare as an integer.
  if constexpr (!std::is_same_v<Ours, char*>) {
    EXPECT_EQ(std::is_pointer_v<Ours>, std::is_pointer_v<Theirs>) << name;
  }
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Pointee = std::remove_pointer_t<Ours>;
    if constexpr (!std::is_void_v<Pointee>) {
      EXPECT_EQ(Passing<Pointee>(), Passing<std::remove_pointer_t<Theirs>>()) << name;
    }
  }
}

template <typename OurResult, typename... Ours, typename TheirResult, typename... Theirs>
void ExpectSameFunction(const std::string& name, OurResult (* /*ours*/)(Ours...),
                        TheirResult (* /*theirs*/)(Theirs...)) {
  ExpectAlike<OurResult, TheirResult>(name);
  (ExpectAlike<Ours, Theirs>(name), ...);
}

#define WHET_QUOTE(name) #name
// A name that their headers map to another is an old version of the function.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WHET_EXPECT_FUNCTION(result, symbol, parameters) \
  EXPECT_STREQ(#symbol, WHET_QUOTE(symbol));             \
  ExpectSameFunction(#symbol, static_cast<result(*) parameters>(nullptr), decltype(&symbol){});
// NOLINTEND(bugprone-macro-parentheses)
#define WHET_EXPECT_CONSTANT(ours, theirs, value) \
  EXPECT_EQ(static_cast<int64_t>(ours), static_cast<int64_t>(theirs)) << #theirs;

TEST(DeclarationsTest, MatchTheDriversHeader) {
#ifdef WHET_HAS_CUDA
  WHET_CUDA_FUNCTIONS(WHET_EXPECT_FUNCTION)
  WHET_CUDA_CONSTANTS(WHET_EXPECT_CONSTANT)
#else
  GTEST_SKIP() << "the CUDA toolkit's headers are not installed";
#endif
}

TEST(DeclarationsTest, MatchTheHeaderOfCublas) {
#ifdef WHET_HAS_CUDA
  WHET_CUBLAS_FUNCTIONS(WHET_EXPECT_FUNCTION)
  WHET_CUBLAS_CONSTANTS(WHET_EXPECT_CONSTANT)
  using Theirs = cublasLtMatmulHeuristicResult_t;
  EXPECT_EQ(offsetof(WhetCublasSuggestion, algorithm), offsetof(Theirs, algo));
  EXPECT_EQ(offsetof(WhetCublasSuggestion, workspace_bytes), offsetof(Theirs, workspaceSize));
  EXPECT_EQ(offsetof(WhetCublasSuggestion, state), offsetof(Theirs, state));
#else
  GTEST_SKIP() << "the CUDA toolkit's headers are not installed";
#endif
}

TEST(DeclarationsTest, MatchTheHeadersOfCudnn) {
#ifdef WHET_HAS_CUDNN
  WHET_CUDNN_FUNCTIONS(WHET_EXPECT_FUNCTION)
  WHET_CUDNN_CONSTANTS(WHET_EXPECT_CONSTANT)
#else
  GTEST_SKIP() << "the headers of cuDNN are not installed";
#endif
}

}  // namespace
}  // namespace whet
