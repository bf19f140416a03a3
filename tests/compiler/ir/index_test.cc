#include "compiler/ir/index.h"

#include <gtest/gtest.h>

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/prover.h"
#include "tests/compiler/ir/random_programs.h"

namespace whet {
namespace {

// Three variables and two symbols, few enough to try every value.
class SmallWorld {
 public:
  explicit SmallWorld(int seed) : random_(seed) {
    const Index n = Index::Symbol("N");
    const Index m = Index::Symbol("M");
    for (const char* name : {"i", "j", "k"}) {
      vars_.emplace_back(name, random_.OneOf<Extent>({1, 2, 3, 4, 8, n, m, n * m, n + 1, n - 1}));
    }
  }

  static SymbolRanges Ranges() { return {{"N", {1, 3}}, {"M", {1, 2}}}; }
  const std::vector<Var>& vars() const { return vars_; }
  Formula Make(int depth) { return random_.MakeFormula(vars_, {"N", "M"}, depth); }

  std::vector<Point> Points() const {
    std::vector<Point> points;
    for (const int n : {1, 2, 3}) {
      for (const int m : {1, 2}) {
        ForEachPoint(vars_, {.sizes = {{"N", n}, {"M", m}}},
                     [&](const Point& point) { points.push_back(point); });
      }
    }
    return points;
  }

 private:
  RandomSource random_;
  std::vector<Var> vars_;
};

TEST(IndexTest, SimplifyingKeepsTheValue) {
  for (int seed = 0; seed < 300; ++seed) {
    SmallWorld world(seed);
    const std::vector<Point> points = world.Points();
    for (int depth = 2; depth <= 6; ++depth) {
      const Formula formula = world.Make(depth);
      for (const Point& point : points) {
        ASSERT_EQ(ValueAt(formula.index, point), formula.value(point))
            << "seed " << seed << ": " << formula.text << " became " << formula.index.ToString();
      }
    }
  }
}

TEST(IndexTest, BoundsEncloseEveryValue) {
  for (int seed = 0; seed < 600; ++seed) {
    SmallWorld world(seed);
    const Index index = world.Make(2 + seed % 4).index;
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << index.ToString());
    const Range numeric = NumericBounds(index, SmallWorld::Ranges());
    const Interval symbolic = Bounds(index).value_or(Interval{index, index});
    for (const Point& point : world.Points()) {
      const int64_t value = ValueAt(index, point);
      ASSERT_LE(std::max(numeric.lowest, ValueAt(symbolic.lowest, point)), value);
      ASSERT_GE(std::min(numeric.highest, ValueAt(symbolic.highest, point)), value);
    }
  }
}

TEST(IndexTest, FlattenUndoesUnflatten) {
  for (int seed = 0; seed < 100; ++seed) {
    const SmallWorld world(seed);
    Shape shape;
    for (const Var& var : world.vars()) shape.push_back(var.extent());
    const Var offset("offset", ElementCount(shape));
    const Index again = Flatten(Unflatten(offset, shape), shape);
    ForEachPoint({&offset, 1}, {.sizes = {{"N", 3}, {"M", 2}}}, [&](const Point& point) {
      EXPECT_EQ(ValueAt(again, point), ValueAt(offset, point)) << again.ToString();
    });
  }
}

TEST(IndexTest, LaneDropsOutOfTheTileNumber) {
  const Var tile("tile", 10);
  const Var lane("lane", 64);
  EXPECT_EQ(FloorDiv(Index(tile) * 64 + lane, 64), tile);
  EXPECT_EQ(FloorMod(Index(tile) * 64 + lane, 64), lane);
}

TEST(IndexTest, OverflowSaturates) {
  const Index huge = Index::Symbol("N") * (int64_t{1} << 40) * (int64_t{1} << 40);
  EXPECT_TRUE((huge - huge).overflowed());
  EXPECT_FALSE(ProveNonNegative(huge));
}

TEST(IndexTest, SimplifyingStopsShortOfOverflow) {
  const Var i("i", 7000);
  Index index = i;
  int64_t value = 6543;
  for (int shuffles = 0; shuffles < 8; ++shuffles) {
    const std::vector<Index> digits = Unflatten(index, {1000, 7});
    index = Flatten(std::vector{digits[1], digits[0]}, {7, 1000});
    value = value % 7 * 1000 + value / 7;
    ASSERT_FALSE(index.overflowed()) << shuffles;
    EXPECT_EQ(Substitute(index, {.vars = {{i, 6543}}}), value);
  }
}

// Each goal misses by exactly one, where an unsound proof is likeliest.
TEST(ProverTest, NeverProvesWhatIsFalseAndUsuallyWhatIsTrue) {
  int tight = 0;
  int proved = 0;
  for (int seed = 0; seed < 400; ++seed) {
    SmallWorld world(seed);
    const Index index = world.Make(1 + seed % 3).index;
    std::vector<Index> facts(seed % 4);
    for (Index& fact : facts) fact = world.Make(2).index;
    int64_t lowest = INT64_MAX;
    for (const Point& point : world.Points()) {
      const auto holds = [&](const Index& fact) { return ValueAt(fact, point) >= 0; };
      if (std::ranges::all_of(facts, holds)) lowest = std::min(lowest, ValueAt(index, point));
    }
    if (lowest == INT64_MAX) continue;
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << index.ToString());
    EXPECT_FALSE(ProveNonNegative(index - lowest - 1, SmallWorld::Ranges()));
    EXPECT_FALSE(InequalityProver(SmallWorld::Ranges()).Prove(index - lowest - 1, facts));
    ++tight;
    proved += InequalityProver(SmallWorld::Ranges()).Prove(index - lowest, facts) ? 1 : 0;
  }
  EXPECT_GT(proved, tight * 9 / 10);
}

}  // namespace
}  // namespace whet
