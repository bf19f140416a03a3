#include "compiler/schedule/lowering/streaming.h"

#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

// It has 512 KiB of L2.
Target SmallCacheTarget(int threads = 1) { return ValueOf(ParseTarget("x86-64-v3", threads)); }

// The default for so many rows, of which any number may come.
Pass DefaultProduct(int rows, int terms, int columns, const Target& target) {
  const Program product = ValueOf(ParseProgram(Cat(
      "input X: f32[M, ", terms, "] const W: f32[", columns, ", ", terms,
      "] output Y[m, n]: ", "f32[M, ", columns, "] = sum(k < ", terms, ", X[m, k] * W[n, k])")));
  const Schedule schedule = Space(product, {{"M", rows}}, target).Default();
  return ValueOf(Lower(product, schedule, target)).passes.at(0);
}

// The terms that the first steps of the sum take.
std::vector<int64_t> FirstTerms(const Pass& pass) {
  const Nest& nest = pass.nests.back();
  const Index term = Reads(*nest.reduction).at(0)->indices.back();
  std::vector<int64_t> terms;
  for (const int step : {0, 1, 2, 3}) {
    terms.push_back(Substitute(term, {{{nest.steps.back().var, step}}}).constant_term());
  }
  return terms;
}

TEST(Streaming, ReadsWeightsThatAreUsedOnceInTwoStreams) {
  const Target target = SmallCacheTarget();
  EXPECT_THAT(FirstTerms(DefaultProduct(1, 256, 1024, target)),
              testing::ElementsAre(0, 128, 1, 129));
  EXPECT_THAT(FirstTerms(DefaultProduct(64, 256, 1024, target)), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(FirstTerms(DefaultProduct(1, 255, 1024, target)), testing::ElementsAre(0, 1, 2, 3));
}

TEST(Streaming, AlternatesOnlyWherePartOfTheWeightsCanStayInL2) {
  const auto alternates = [](int rows, int columns, int threads) {
    const Target target = SmallCacheTarget(threads);
    return AlternatesPanels(DefaultProduct(rows, 256, columns, target), target);
  };
  EXPECT_TRUE(alternates(1, 1024, 1));
  EXPECT_TRUE(alternates(1, 1024, 2));
  EXPECT_FALSE(alternates(1, 1024, 4));
  EXPECT_FALSE(alternates(1, 256, 1));
  EXPECT_FALSE(alternates(1, 16384, 1));
  EXPECT_FALSE(alternates(64, 1024, 1));
}

}  // namespace
}  // namespace whet
