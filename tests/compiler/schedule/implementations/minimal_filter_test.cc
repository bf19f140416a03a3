#include "compiler/schedule/implementations/minimal_filter.h"

#include <cmath>

#include "compiler/ir/reference/evaluate.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using Line = MinimalFilter::Line;

double Pixel(int position) { return std::sin(3 * position + 1); }
double Tap(int position) { return std::cos(5 * position); }

Line Literals(double (*value)(int), int count) {
  Line line;
  for (int i = 0; i < count; ++i) line.push_back(Literal(Type::kF32, value(i)));
  return line;
}

double Number(const Expr& expr) {
  const Program program{.stages = {{{"y", Type::kF32, {}}, {}, expr}}, .outputs = {"y"}};
  return ValueOf(Evaluate(program, {}, {})).at("y").GetReal(0);
}

void ExpectTheDirectResult(const MinimalFilter& filter) {
  Line products = filter.Input(Literals(Pixel, filter.window()));
  const Line weights = filter.Weights(Literals(Tap, filter.taps()));
  ASSERT_EQ(products.size(), filter.points());
  ASSERT_EQ(weights.size(), filter.points());
  for (int i = 0; i < filter.points(); ++i) products[i] = products[i] * weights[i];
  const Line outputs = filter.Output(products);
  ASSERT_EQ(outputs.size(), filter.outputs());
  for (int i = 0; i < filter.outputs(); ++i) {
    double direct = 0;
    for (int tap = 0; tap < filter.taps(); ++tap) {
      direct += Pixel(i * filter.stride() + tap) * Tap(tap);
    }
    EXPECT_NEAR(Number(outputs[i]), direct, 4e-5);
  }
}

TEST(MinimalFilter, GivesTheDirectResultAtEverySize) {
  for (int outputs = 2; outputs <= 8; ++outputs) {
    for (int points = outputs + 1; points <= MinimalFilter::kMostPointsInPiece; ++points) {
      for (int taps = 1; taps <= 11; ++taps) {
        for (int stride = 1; stride <= (outputs <= 4 ? 4 : 2); ++stride) {
          SCOPED_TRACE(testing::PrintToString(std::tuple(outputs, taps, stride, points)));
          ExpectTheDirectResult(MinimalFilter(outputs, taps, stride, points));
        }
      }
    }
  }
}

TEST(MinimalFilter, CutsAFilterThatIsLongOrStrided) {
  EXPECT_EQ(MinimalFilter(4, 3, 1, 6).points(), 6);
  EXPECT_EQ(MinimalFilter(4, 7, 1, 8).points(), 7 + 6);
  EXPECT_EQ(MinimalFilter(2, 3, 2, 4).points(), 3 + 2);
  EXPECT_EQ(MinimalFilter(2, 2, 2, 4).saving(), 1);
}

}  // namespace
}  // namespace whet
