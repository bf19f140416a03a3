// What each pattern matches, and that the installed libraries then compute the same as the
// reference, between guard pages. WHET_DNNL_LIBRARY and WHET_BLAS_LIBRARY choose others.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "absl/strings/str_replace.h"
#include "measure/harness/harness.h"
#include "tests/compiler/backends/layers.h"
#include "tests/seeds.h"

namespace whet {
namespace {

using ::testing::HasSubstr;

Callable Load(const Program& workload, const Sizes& sizes, const Schedule& schedule) {
  const Space space(workload, sizes, HostTarget());
  return ValueOf(Callable::Load(
      ValueOf(BuildSchedule(workload, space, HostTarget(), schedule.ToString(), {}))));
}

class Patterns : public testing::Test {
 protected:
  void SetUp() override {
    for (const std::string_view backend : LibraryBackends()) {
      const absl::Status status = InstalledLibrary(backend).status();
      if (!status.ok()) GTEST_SKIP() << status;
    }
  }

  absl::Status RunAndCheck(Harness& harness, const Runnable& runnable) {
    for (const auto& [name, output] : runnable.outputs) output.Fill(GuardedBuffer::kPoison);
    WHET_RETURN_IF_ERROR(runnable.Run(pool_.get(), workspace_));
    return harness.Check(runnable, 1);
  }

  // Every pattern that matches, whole and cut into three pieces.
  void ExpectRight(const std::string& text, const Sizes& sizes = {}) {
    const std::unique_ptr<Harness> harness = ValueOf(Harness::Make(text, sizes));
    for (const Schedule& schedule : AllSchedules(harness->workload())) {
      const Callable code = Load(harness->workload(), sizes, schedule);
      for (const int pieces : {1, 3}) {
        SCOPED_TRACE(Cat(schedule.ToString(), " in ", pieces, "\n", text));
        const auto edge = pieces == 1 ? Harness::Edge::kStart : Harness::Edge::kEnd;
        const absl::StatusOr<Runnable> runnable = harness->Bind(code, edge, pieces);
        ASSERT_OK(runnable);
        EXPECT_OK(RunAndCheck(*harness, *runnable));
        for (HardCase& each : harness->HardCases()) {
          EXPECT_OK(RunAndCheck(*harness, ValueOf(harness->Rebind(code, *runnable, edge, &each))));
        }
      }
    }
  }

  void Expect(const std::string& matches, const std::string& text, const Sizes& sizes = {}) {
    EXPECT_EQ(Matches(text), matches) << text;
    ExpectRight(text, sizes);
  }

  int Draw(int lowest, int highest) {
    return lowest + static_cast<int>(random_() % (highest - lowest + 1));
  }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  // Random windows, as text. Padding and unread positions may be of any width at either end.
  struct Windows {
    std::string inputs, outputs, positions, taps, tap_names, tap_loops, reads;
    int64_t terms = 1;
    bool miss_input = false;  // Some output reads only padding.
  };
  Windows RandomWindows(bool dilated) {
    Windows all;
    const int rank = Draw(1, 3);
    for (int d = 0; d < rank; ++d) {
      const int output = Draw(2, rank == 1 ? 60 : 26 / rank);
      const int taps = Draw(2, rank == 3 ? 3 : 5);
      const int stride = OneOf({1, 1, 2, 3});
      const int dilation = dilated ? OneOf({1, 1, 2}) : 1;
      const int reach = (output - 1) * stride + (taps - 1) * dilation + 1;
      // Some output must read the input, or no read of it would be left in the program.
      const int before = std::min(OneOf({0, 1, 1, taps / 2, -1, taps * dilation}), reach - 1);
      const int after = OneOf({0, 0, 1, taps / 2, -1, -3, taps * dilation});
      const int input = std::max(reach - before - after, 2);
      all.miss_input |= before > (taps - 1) * dilation || (output - 1) * stride - before >= input;
      all.terms *= taps;
      const char* comma = d > 0 ? ", " : "";
      all.inputs += Cat(comma, input);
      all.outputs += Cat(comma, output);
      all.positions += Cat(comma, "p", d);
      all.taps += Cat(comma, taps);
      all.tap_names += Cat(comma, "t", d);
      all.tap_loops += Cat(comma, "t", d, " < ", taps);
      all.reads += Cat(comma, stride, " * p", d, " + ", dilation, " * t", d, " - (", before, ")");
    }
    return all;
  }

  // Puts the channel dimensions `outer` and `inner` around `middle`, for a block of 1 (first), 0
  // (last) or more.
  static std::string Laid(int block, const std::string& outer, const std::string& middle,
                          const std::string& inner) {
    if (block == 0) return Cat(middle, ", ", outer, ", ", inner);
    return block == 1 ? Cat(outer, ", ", inner, ", ", middle)
                      : Cat(outer, ", ", middle, ", ", inner);
  }

  std::string RandomConvolution(bool integers) {
    const Windows w = RandomWindows(/*dilated=*/true);
    const int from = OneOf({0, 0, 1, 8, 16});
    const int to = OneOf({from, from, 0, 1, 8, 16});
    const bool depthwise = Draw(0, 3) == 0 && (from < 8 || to < 8 || from == to);
    const bool grouped = !depthwise && Draw(0, 2) == 0;
    const int inner_in = from >= 8 ? from : depthwise && to >= 8 ? to : Draw(2, 7);
    const int inner_out = depthwise ? inner_in : to >= 8 ? to : Draw(2, 19);
    const int outer_out = Draw(2, 4);
    const int outer_in = depthwise || grouped ? outer_out : Draw(2, 3);
    const std::string summed = depthwise ? "" : grouped ? ", ri" : ", ro, ri";
    const std::string loops = Cat(depthwise || grouped ? "" : Cat(", ro < ", outer_in),
                                  depthwise ? "" : Cat(", ri < ", inner_in));
    const std::string filter =
        Cat(depthwise || grouped ? "" : Cat(", ", outer_in), depthwise ? "" : Cat(", ", inner_in));
    const bool batched = Draw(0, 2) == 0;
    const std::string batch = batched ? "2, " : "";
    const std::string n = batched ? "n, " : "";
    const std::string shape = batch + Laid(to, Cat(outer_out), w.outputs, Cat(inner_out));
    const std::string at = n + Laid(to, "co", w.positions, "ci");
    const std::string x =
        Cat("pad(x[", n,
            Laid(from, depthwise || grouped ? "co" : "ro", w.reads, depthwise ? "ci" : "ri"), "], ",
            integers ? OneOf<const char*>({"u8(0)", "z[]"}) : "0", ")");
    const std::string weight = Cat("w[", w.tap_names, ", co, ci", summed, "]");
    const std::string sum =
        Cat("sum(", w.tap_loops, loops, ", ",
            integers ? Cat("i32(", x, ") * i32(", weight, ")") : Cat(x, " * ", weight), ")");
    const char* epilogue =
        integers ? "$"
                 : OneOf<const char*>({"$", "$ + b[co, ci]", "max($ + b[co, ci] + a[@], 0)",
                                       "min(max(a[@] + $, -0.5), 1)"});
    return Cat("input x: ", integers ? "u8[" : "f32[", batch,
               Laid(from, Cat(outer_in), w.inputs, Cat(inner_in)), "]\n", "input a: f32[", shape,
               "]\nconst z: u8[]\n", "const w: ", integers ? "i8[" : "f32[", w.taps, ", ",
               outer_out, ", ", inner_out, filter, "]\n", "const b: f32[", outer_out, ", ",
               inner_out, "]\n", "output y[", at, "]: ", integers ? "i32[" : "f32[", shape,
               "] = ", absl::StrReplaceAll(epilogue, {{"$", sum}, {"@", at}}));
  }

  std::shared_ptr<WhetPool> pool_{WhetPoolCreate(2), WhetPoolDestroy};
  Workspace workspace_ = ValueOf(Workspace::Make(0, 0, 2));
  std::mt19937_64 random_{VariedSeed(1)};
};

TEST_F(Patterns, ConvolutionsOfAnyLayoutGroupingAndPadding) {
  Expect("dnnl conv", kConvolutionLayer);
  for (int i = 0; i < 40; ++i) {
    const std::string text = RandomConvolution(/*integers=*/false);
    EXPECT_THAT(Matches(text), HasSubstr("dnnl conv")) << text;
    ExpectRight(text);
  }
}

// Left to choose, oneDNN may take its own Winograd for such a layer, and that has no guard.
TEST_F(Patterns, AWideThreeByThreeConvolutionDoesNotLeak) {
  Expect("dnnl conv", R"(
    input x: f32[4, 4, 28, 28, 16]
    const w: f32[64, 64, 3, 3]
    output y[n, co, i, j, ci]: f32[4, 4, 28, 28, 16] = sum(ko < 4, r < 3, s < 3, ki < 16,
        pad(x[n, ko, i + r - 1, j + s - 1, ki], 0) * w[16 * co + ci, 16 * ko + ki, r, s])
  )");
}

TEST_F(Patterns, IntegerConvolutionsLikewise) {
  for (int i = 0; i < 20; ++i) {
    const std::string text = RandomConvolution(/*integers=*/true);
    EXPECT_THAT(Matches(text), HasSubstr("dnnl conv_int8")) << text;
    ExpectRight(text);
  }
}

TEST_F(Patterns, ConvolutionWithSymbolicBatchAndSize) {
  const std::string text = R"(
    input x: f32[B, 5, H, 17]
    const w: f32[20, 5, 3, 3]
    output y[n, c, i, j]: f32[B, 20, (H + 1) / 2, 17] =
        sum(k < 5, r < 3, s < 3, pad(x[n, k, 2 * i + r - 1, j + s - 1], 0) * w[c, k, r, s])
  )";
  Expect("dnnl conv", text, {{"B", 5}, {"H", 12}});
  Expect("dnnl conv", text, {{"B", 1}, {"H", 1}});
}

TEST_F(Patterns, ConvolutionWhoseWindowCoversADimension) {
  Expect("dnnl conv", R"(
    input x: f32[3, 41, 7]
    const w: f32[3, 5, 7, 18]
    output y[j, c]: f32[41, 18] = sum(r < 3, s < 5, k < 7, pad(x[r, j + s - 2, k], 0) * w[r, s, k, c])
  )");
  // Channels that are not read whole make a third window, on an image of one channel.
  Expect("dnnl conv", With(kConvolutionLayer, "- 1, k]", "- 1, k - 1]"));
  Expect("dnnl conv", With(kConvolutionLayer, "k < 19", "k < 18"));
}

TEST_F(Patterns, DenseLayersOfAnyNumberOfRows) {
  for (const int rows : {0, 1, 2, 37, 150}) {
    Expect("dnnl dense, dnnl conv, blas dense", kDenseLayer, {{"M", rows}});
    Expect("dnnl dense_int8, dnnl conv_int8", kIntegerLayer, {{"M", rows}});
  }
}

TEST_F(Patterns, DenseLayersInOtherLayouts) {
  Expect("dnnl conv, dnnl matmul, blas dense", R"(
    input x: f32[23, 101]
    const w: f32[50, 23]
    const b: f32[50]
    output y[n, m]: f32[50, 101] = b[n] + sum(k < 23, w[n, k] * x[k, m])
  )");
  Expect("dnnl conv", R"(
    input x: f32[3, 49, 8]
    const w: f32[40, 24]
    output y[co, m, ci]: f32[5, 49, 8] = sum(ko < 3, ki < 8, x[ko, m, ki] * w[8 * co + ci, 8 * ko + ki])
  )");
  Expect("dnnl conv, blas dense", R"(
    input x: f32[13, 15, 33]
    const w: f16[33, 21]
    output y[i, j, n]: f32[7, 8, 21] = sum(k < 33, x[2 * i, 2 * j, k] * f32(w[k, n]))
  )");
  Expect("dnnl dense, blas dense", R"(
    input x: f32[7, 9, 5]
    const w: f32[301, 5, 7, 9]
    const b: f32[301]
    output y[n]: f32[301] = sum(c < 5, i < 7, j < 9, x[i, j, c] * w[n, c, i, j]) + b[n]
  )");
}

TEST_F(Patterns, BatchedProductsOfAttention) {
  const std::string scores = R"(
    input q: f32[B, S, 60]
    input k: f32[B, T, 60]
    input mask: f32[B, T]
    output y[b, h, i, j]: f32[B, 3, S, T] =
        sum(d < 20, q[b, i, 20 * h + d] * k[b, j, 20 * h + d]) * 0.25 + mask[b, j]
  )";
  const std::string mixed = R"(
    input p: f32[B, 3, S, T]
    input v: f32[B, T, 60]
    output y[b, i, h, d]: f32[B, S, 3, 20] = sum(j < T, p[b, h, i, j] * v[b, j, 20 * h + d])
  )";
  for (const auto& [b, s, t] :
       {std::array{1, 1, 1}, {2, 1, 9}, {3, 7, 1}, {2, 45, 33}, {1, 4, 0}}) {
    Expect("dnnl matmul, blas matmul", scores, {{"B", b}, {"S", s}, {"T", t}});
    Expect("dnnl matmul, blas matmul", mixed, {{"B", b}, {"S", s}, {"T", t}});
  }
}

TEST_F(Patterns, ProductsWithEveryMatrixTransposedOrNot) {
  for (int i = 0; i < 48; ++i) {
    const auto pair = [&](int bit, const std::string& a, const std::string& b) {
      return (i >> bit & 1) != 0 ? Cat(b, ", ", a) : Cat(a, ", ", b);
    };
    const bool constant = (i & 8) != 0;
    const std::string terms = Cat(Draw(2, 70));
    const std::string columns = Cat(Draw(2, 90));
    const std::string text =
        Cat("input x: f32[", pair(0, "M", terms), "]\n", constant ? "const" : "input", " w: f32[",
            pair(1, terms, columns), "]\ninput a: f32[M]\noutput y[", pair(2, "m", "n"), "]: f32[",
            pair(2, "M", columns), "] = sum(k < ", terms, ", x[", pair(0, "m", "k"), "] * w[",
            pair(1, "k", "n"), "])", OneOf<const char*>({"", " * -2", " + a[m]", " / 4 + 1"}));
    EXPECT_THAT(Matches(text), HasSubstr(constant ? "blas dense" : "dnnl matmul, blas matmul"));
    ExpectRight(text, {{"M", i < 16 ? 1 : Draw(2, 140)}});
  }
}

TEST_F(Patterns, Pools) {
  Expect("dnnl max_pool", kMaxPoolLayer);
  Expect("dnnl average_pool",
         "input x: f32[169, 333]\noutput y[c]: f32[333] = sum(r < 169, x[r, c]) / 169");
  Expect("dnnl average_pool",
         "input x: f32[C, 49]\noutput y[c]: f32[C] = sum(r < 49, x[c, r]) / 49", {{"C", 777}});
  for (int i = 0; i < 50; ++i) {
    const Windows w = RandomWindows(/*dilated=*/false);
    const int block = OneOf({0, 1, 8});
    const std::string inner = Cat(Draw(2, 19));
    const std::string x = Cat("x[", Laid(block, "co", w.reads, "ci"), "]");
    const char* max_pool = w.miss_input ? "" : "dnnl max_pool";
    Expect(i % 2 == 0 ? max_pool : "dnnl average_pool",
           Cat("input x: f32[", Laid(block, "5", w.inputs, inner), "]\noutput y[",
               Laid(block, "co", w.positions, "ci"), "]: f32[", Laid(block, "5", w.outputs, inner),
               "] = ",
               i % 2 == 0 ? Cat("max(", w.tap_loops, ", pad(", x, ", -inf))")
                          : Cat("sum(", w.tap_loops, ", pad(", x, ", 0)) / ", w.terms)));
  }
}

TEST_F(Patterns, Softmax) {
  for (const auto& [rows, columns] : {std::pair{1, 1}, {5, 3}, {1, 1000}, {301, 131}}) {
    Expect("dnnl softmax", kSoftmaxRows, {{"M", rows}, {"N", columns}});
  }
}

TEST_F(Patterns, SoftmaxAlongAnInnerDimension) {
  const std::string text = R"(
    input x: f32[M, 21, N]
    let top[m, n]: f32[M, N] = max(c < 21, x[m, c, n])
    let power[m, c, n]: f32[M, 21, N] = exp(x[m, c, n] - top[m, n])
    let total[m, n]: f32[M, N] = sum(c < 21, power[m, c, n])
    output y[m, c, n]: f32[M, 21, N] = power[m, c, n] / total[m, n]
  )";
  for (const auto& [outer, inner] : {std::pair{1, 35}, {5, 1}, {2, 0}, {1700, 3}}) {
    Expect("dnnl softmax", text, {{"M", outer}, {"N", inner}});
  }
}

TEST_F(Patterns, ActivationsAloneAndAfterADenseLayer) {
  for (const std::string activation :
       {"max(t, 0)", "min(max(t, 0), 0.5)", "min(t, 0.25)", "tanh(t)", "1 / (exp(-t) + 1)",
        "t * (erf(t * 0.70710677) + 1) * 0.5"}) {
    const std::string map =
        Cat("input x: f32[N] in -9..9\noutput y[i]: f32[N] = ", activation, " where t = x[i]");
    for (const int count : {1, 40001}) Expect("dnnl activation", map, {{"N", count}});
    Expect("dnnl dense, dnnl conv",
           With(kDenseLayer, "= sum", Cat("= ", activation, " where t = sum")), {{"M", 9}});
  }
}

// Pairs of these products saturate 16 bits, and their sum is odd and far above 2^24.
TEST_F(Patterns, IntegerSumsAreExactAtTheirLimits) {
  const Program workload = ValueOf(ParseProgram(kIntegerLayer));
  const Sizes sizes = {{"M", 2}};
  for (const Schedule& schedule : AllSchedules(workload)) {
    for (const int weight : {127, -127, -128}) {
      std::vector<Array> arrays;
      std::vector<void*> arguments;
      const Callable code = Load(workload, sizes, schedule);
      for (const KernelArgument& argument : code.kernel().arguments) {
        const Array& array =
            arrays.emplace_back(argument.tensor.type, Evaluate(argument.tensor.shape, sizes));
        std::memset(array.data(), argument.prepack ? weight : 255, array.byte_size());
        arguments.push_back(array.data());
      }
      WhetTeam team = {pool_.get(), nullptr, 0};
      ASSERT_OK(ValueOf(code.Bind(arguments, sizes, 1)).Run(&team, nullptr));
      const auto result = std::ranges::find(arrays, Type::kI32, &Array::type);
      for (const int32_t sum : result->elements<int32_t>()) ASSERT_EQ(sum, 1301 * 255 * weight);
    }
  }
}

}  // namespace
}  // namespace whet
