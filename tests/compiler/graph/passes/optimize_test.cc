#include "compiler/graph/passes/optimize.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(OptimizeGraph, TellsAnObserverTheGraphAfterEachPass) {
  const Program graph = ValueOf(ParseProgram(R"(
    input X: f32[3, 5]
    let Dead[i]: f32[3] = X[i, 0]
    let S[i]: f32[3] = sum(k < 5, X[i, k])
    output Y[i]: f32[3] = tanh(S[i]))"));
  std::map<std::string, size_t> stages;
  std::string last;
  const Program optimized =
      OptimizeGraph(graph, {}, [&](std::string_view pass, const Program& after) {
        stages[std::string(pass)] = after.stages.size();
        last = ToString(after);
      });
  EXPECT_EQ(stages["simplify"], 2);
  EXPECT_EQ(stages["absorb_views"], 2);
  EXPECT_EQ(stages["fuse"], 1);
  EXPECT_EQ(last, ToString(optimized));
  EXPECT_EQ(last, ToString(OptimizeGraph(graph, {})));
}

}  // namespace
}  // namespace whet
