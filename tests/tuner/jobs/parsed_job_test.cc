#include "tuner/jobs/parsed_job.h"

#include <cmath>

#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

// A layer over open rows, and a smaller one that a loop runs 50 times.
v1::JobSpec JobWithALoop() {
  v1::JobSpec spec;
  spec.set_graph(R"(
    input X: f32[T, 8]
    input H: f32[4]
    const W: f32[16, 8]
    const R: f32[4, 4]
    output Y[t, n]: f32[T, 16] = sum(k < 8, X[t, k] * W[n, k])
    output Next[n]: f32[4] = sum(k < 4, H[k] * R[n, k]))");
  spec.set_target("x86-64-v3");
  spec.set_key_version(kKeyVersion);
  spec.set_trial_limit(1);
  v1::Dimension& rows = (*spec.mutable_dimensions())["T"];
  rows.set_highest(Range::kOpen);
  rows.add_typical(50);
  spec.add_turns(1);
  spec.add_turns(50);
  return spec;
}

TEST(ParseJob, TakesAnOpenRangeAndTheTurnsOfALoop) {
  const ParsedJob job = ValueOf(ParseJob(JobWithALoop()));
  ASSERT_EQ(job.alternatives.points.size(), 2);
  EXPECT_EQ(job.alternatives.points[0].sizes, (Sizes{{"N0", 50}}));
  EXPECT_EQ(job.weight_bytes, 4 * (128 + 16));
  EXPECT_THAT(job.turn_weight_bytes, ElementsAre(Pair(HasSubstr("f32[4, 4]"), 4 * 16)));
}

TEST(ParseJob, RefusesTurnsAndSizesThatMakeNoSense) {
  const auto refusal = [](const v1::JobSpec& spec) { return ParseJob(spec).status().ToString(); };
  for (const double turns : {0.0, 1e300, std::nan("")}) {
    v1::JobSpec spec = JobWithALoop();
    spec.set_turns(1, turns);
    EXPECT_THAT(refusal(spec), HasSubstr("turns"));
  }
  v1::JobSpec spec = JobWithALoop();
  spec.add_turns(1);
  EXPECT_THAT(refusal(spec), HasSubstr("for each output"));
  spec = JobWithALoop();
  spec.mutable_dimensions()->at("T").add_typical(Range::kOpen);
  EXPECT_THAT(refusal(spec), HasSubstr("typical sizes"));
}

}  // namespace
}  // namespace whet
