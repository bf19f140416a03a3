#include "tuner/search/kinds.h"

#include <set>

#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"
#include "tests/tuner/fake_worker.h"

namespace whet {
namespace {

constexpr char kDepthwiseThenDense[] = R"(
  input X: f32[24, 40, 128]
  const D: f32[128, 3, 3]
  const W: f32[256, 128]
  let S[y, x, c]: f32[24, 40, 128] = sum(r < 3, s < 3, pad(X[y + r - 1, x + s - 1, c], 0) * D[c, r, s])
  output Y[y, x, c]: f32[24, 40, 256] = sum(k < 128, S[y, x, k] * W[c, k]))";

Space GenericSpaceOf(const char* text) {
  return {ValueOf(ParseProgram(text)), {}, ValueOf(ParseTarget("x86-64-v3"))};
}

TEST(OtherFusions, FuseWhatIsApartAndPartWhatIsFused) {
  const Space space = GenericSpaceOf(kDepthwiseThenDense);
  const std::vector<Schedule> fusions = OtherFusions(space, space.Default());
  ASSERT_EQ(fusions.size(), 1);
  EXPECT_OK(space.Check(fusions[0]));
  EXPECT_EQ((std::set{space.Default().stages[0].placement, fusions[0].stages[0].placement}),
            (std::set{Placement::kOwn, Placement::kInside}));
}

TEST(OtherFusions, AreNoneForOneStage) {
  const Space space = GenericSpaceOf(kDense);
  EXPECT_THAT(OtherFusions(space, space.Default()), testing::IsEmpty());
}

TEST(SlackShares, FavourTheStageThatIsFarFromThePeak) {
  const Space space = GenericSpaceOf(kDepthwiseThenDense);
  const std::vector<double> slack = SlackShares(space, space.Default());
  EXPECT_GT(slack[0], 2 * space.StageShares(space.Default())[0]);
  EXPECT_NEAR(slack[0] + slack[1], 1, 1e-6);
}

}  // namespace
}  // namespace whet
