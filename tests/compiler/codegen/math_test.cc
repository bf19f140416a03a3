#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/codegen/jit.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/compiler/ir/random_programs.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();

// Floats of every sign and size, and the special ones.
Array SomeFloats() {
  std::vector<float> values = {0,      -0.0F,  1,    -1,    kInf, -kInf, std::nanf(""),
                               88.72F, 88.73F, 2.5F, 255.5F};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 40'009) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  const Array array(Type::kF32, {std::ssize(values)});
  std::ranges::copy(values, array.elements<float>().begin());
  return array;
}

Program Elementwise(const Array& x, const std::string& type, const std::string& body) {
  return ValueOf(ParseProgram(
      Cat("input X: f32[", x.size(), "] output Y[i]: ", type, "[", x.size(), "] = ", body)));
}

Arrays Compiled(const Program& program, const Array& x) {
  return ValueOf(
      RunKernel(program, ValueOf(CompileOneOff(program, HostTarget(), "kernel")), {{"X", x}}));
}

TEST(VectorMath, IsWithinOnePartInAMillion) {
  const Array x = SomeFloats();
  const std::map<std::string, double (*)(double)> functions = {
      {"exp", std::exp},     {"log", std::log},     {"tanh", std::tanh}, {"erf", std::erf},
      {"expm1", std::expm1}, {"log1p", std::log1p}, {"erfc", std::erfc}, {"sin", std::sin},
      {"cos", std::cos},     {"sqrt", std::sqrt},   {"tan", std::tan},   {"atan", std::atan}};
  for (const auto& [name, exact] : functions) {
    const Array y = Compiled(Elementwise(x, "f32", name + "(X[i])"), x).at("Y");
    for (int64_t i = 0; i < x.size(); ++i) {
      const double right = static_cast<float>(exact(x.GetReal(i)));
      const double got = y.GetReal(i);
      const bool close =
          std::isfinite(right) && std::abs(got - right) <= 1e-6 * std::abs(right) + 1.7e-38;
      ASSERT_TRUE(close || got == right || (std::isnan(got) && std::isnan(right)))
          << name << "(" << x.GetReal(i) << ") is " << got << ", not " << right;
    }
  }
}

TEST(VectorMath, HasASigmoidWithOneDivision) {
  const Array x = SomeFloats();
  for (const char* body : {"1 / (1 + exp(-X[i]))", "1 / (exp(X[i] * -1) + 1)"}) {
    const Program program = Elementwise(x, "f32", body);
    const Array y = Compiled(program, x).at("Y");
    EXPECT_EQ(y.GetReal(0), 0.5);
    for (int64_t i = 0; i < x.size(); ++i) {
      const double right = 1 / (1 + std::exp(-x.GetReal(i)));
      const double got = y.GetReal(i);
      const bool close = got <= 1 && std::abs(got - right) <= 6e-7 * right + 1.2e-38;
      ASSERT_TRUE(std::isnan(right) ? std::isnan(got) : close)
          << body << " of " << x.GetReal(i) << " is " << got << ", not " << right;
    }
  }
}

TEST(VectorMath, KeepsSinesAccurateBesideTheirZerosAndWithinOne) {
  std::vector<float> angles = {0, -0.0F};
  for (int quarter = 1; quarter < 700'000; ++quarter) {
    angles.push_back(static_cast<float>(quarter * std::numbers::pi / 2));
  }
  const Array x(Type::kF32, {std::ssize(angles)});
  std::ranges::copy(angles, x.elements<float>().begin());
  const Array sines = Compiled(Elementwise(x, "f32", "sin(X[i])"), x).at("Y");
  const Array cosines = Compiled(Elementwise(x, "f32", "cos(X[i])"), x).at("Y");
  EXPECT_TRUE(!std::signbit(sines.GetReal(0)) && std::signbit(sines.GetReal(1)));
  EXPECT_EQ(cosines.GetReal(0), 1);
  for (int64_t i = 0; i < x.size(); ++i) {
    for (const auto& [got, right] : {std::pair(sines.GetReal(i), std::sin(x.GetReal(i))),
                                     std::pair(cosines.GetReal(i), std::cos(x.GetReal(i)))}) {
      ASSERT_TRUE(std::abs(got) <= 1 && std::abs(got - right) <= 5e-7 * std::abs(right))
          << got << " is not " << right << ", at " << x.GetReal(i);
    }
  }
}

TEST(Extremes, KeepOrPassOverNanAtEveryPlaceInARow) {
  constexpr int kLength = 37;  // Row i has NaN in column i, and the last row has none.
  Array x(Type::kF32, {int64_t{kLength + 1} * kLength});
  for (int i = 0; i < x.size(); ++i) {
    x.SetReal(i, i / kLength == i % kLength ? std::nan("") : std::sin(i));
  }
  for (const std::string name : {"maximum", "minimum", "max", "min"}) {
    for (const char* type : {"f32", "f64"}) {
      const Program program = ValueOf(ParseProgram(
          Cat("input X: f32[", x.size(), "] output Y[i]: ", type, "[", kLength + 1, "] = ", name,
              "(k < ", kLength, ", ", type, "(X[", kLength, " * i + k]))")));
      const Arrays y = Compiled(program, x);
      EXPECT_TRUE(SameArrays(y, ValueOf(Evaluate(program, {{"X", x}})))) << ToString(program);
      const Target arm = ValueOf(ParseTarget("aarch64"));
      EXPECT_TRUE(SameArrays(
          ValueOf(RunAnywhere(program, Space(program, {}, arm).Default(), arm, {{"X", x}})), y));
      for (int i = 0; i <= kLength; ++i) {
        EXPECT_EQ(std::isnan(y.at("Y").GetReal(i)), name.ends_with("mum") && i < kLength) << name;
      }
    }
  }
}

TEST(Extremes, OfAPairKeepNanFromEitherSide) {
  const Array x = SomeFloats();
  for (const char* body :
       {"maximum(X[i], 1)", "maximum(1, X[i])", "minimum(X[i], 1)", "minimum(1, X[i])"}) {
    const Program program = Elementwise(x, "f32", body);
    const Arrays y = Compiled(program, x);
    EXPECT_TRUE(SameArrays(y, ValueOf(Evaluate(program, {{"X", x}})))) << body;
    for (int64_t i = 0; i < x.size(); ++i) {
      ASSERT_EQ(std::isnan(y.at("Y").GetReal(i)), std::isnan(x.GetReal(i))) << body;
    }
  }
}

TEST(Casts, AgreeWithTheReferenceOnEveryKindOfFloat) {
  const Array x = SomeFloats();
  for (const char* type :
       {"bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f64"}) {
    for (const char* value : {"X[i]", "f64(X[i]) * 1.000000001"}) {
      const Program program = Elementwise(x, type, Cat(type, "(", value, ")"));
      EXPECT_TRUE(SameArrays(Compiled(program, x), ValueOf(Evaluate(program, {{"X", x}}))))
          << ToString(program);
    }
  }
}

}  // namespace
}  // namespace whet
