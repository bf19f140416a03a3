#include "tuner/search/search.h"

#include <cmath>

#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"
#include "tests/tuner/fake_worker.h"

namespace whet {
namespace {

Space SpaceOf(const std::string& text) {
  return {ValueOf(ParseProgram(text)), {}, ValueOf(ParseTarget("x86-64-v4"))};
}

Search NewSearch(const Space& space) {
  Search search(space, std::make_shared<CostModel>(), 0);
  search.Observe(space.Default(), SyntheticCostUs(space, space.Default()));
  return search;
}

TEST(CostModelTest, LearnsWhatGroupsHaveInCommonAndIgnoresTheirScales) {
  CostModel model;
  EXPECT_THAT(model.Predict({{0, 0}}), testing::ElementsAre(0));
  for (int i = 0; i < 60; ++i) {
    const int group = i % 3;
    const int slow = i % 2;
    model.Set(group, i,
              {.features = {static_cast<float>(slow), static_cast<float>(group)},
               .cost = std::pow(100, group) * (1 + slow),
               .estimate = 1});
  }
  const std::vector<float> predicted = model.Predict({{0, 7}, {1, 7}, {0, 0}});
  EXPECT_NEAR(predicted[1] - predicted[0], std::log(2), 0.05);
  EXPECT_NEAR(predicted[2], predicted[0], 0.05);
}

TEST(SearchTest, BeatsRandomSamplingOnASyntheticCost) {
  const Space space = SpaceOf(kDense);
  constexpr int kBatches = 8;
  constexpr int kSeeds = 16;
  double log_advantage = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Random random(seed);
    Search search = NewSearch(space);
    double searched = SyntheticCostUs(space, space.Default());
    double sampled = searched;
    for (int batch = 0; batch < kBatches; ++batch) {
      for (const Schedule& schedule :
           search.Propose({.count = 8, .finishing = batch >= kBatches - 2}, random)) {
        search.Observe(schedule, SyntheticCostUs(space, schedule));
        searched = std::min(searched, SyntheticCostUs(space, schedule));
        sampled = std::min(sampled, SyntheticCostUs(space, space.Sample(random)));
      }
    }
    log_advantage += std::log(sampled / searched) / kSeeds;
  }
  EXPECT_GT(log_advantage, 0.03);
}

TEST(SearchTest, ProposesLegalSchedulesOnceEachEvenBeforeTheyAreObserved) {
  const Space space = SpaceOf(kDense);
  Search search = NewSearch(space);
  Random random(1);
  std::set<std::string> seen = {space.Default().ToString()};
  for (int batch = 0; batch < 6; ++batch) {
    for (const Schedule& schedule : search.Propose({.count = 8}, random)) {
      EXPECT_OK(space.Check(schedule));
      EXPECT_TRUE(seen.insert(schedule.ToString()).second);
      if (batch % 2 == 0) search.Observe(schedule, std::nullopt);
    }
  }
  EXPECT_EQ(seen.size(), 49);
}

TEST(SearchTest, KeepsToALayoutWhenAsked) {
  const Space space = SpaceOf(kDense);
  const std::string layout = space.WeightLayout(space.Default());
  Random random(1);
  const std::vector<Schedule> proposals =
      NewSearch(space).Propose({.count = 16, .weight_layout = layout}, random);
  EXPECT_EQ(proposals.size(), 16);
  for (const Schedule& schedule : proposals) EXPECT_EQ(space.WeightLayout(schedule), layout);
}

TEST(SearchTest, TriesASeedFirstAndAgainIfItWasWithdrawn) {
  const Space space = SpaceOf(kDense);
  Search search = NewSearch(space);
  Random random(1);
  const Schedule seed = space.Sample(random);
  search.AddSeed(seed);
  EXPECT_EQ(search.Propose({.count = 4}, random).at(0), seed);
  EXPECT_NE(search.Propose({.count = 4}, random).at(0), seed);
  search.Withdraw(seed);
  EXPECT_EQ(search.Propose({.count = 4}, random).at(0), seed);
}

TEST(SearchTest, FinishesWithTheNeighboursOfTheBest) {
  const Space space = SpaceOf(kDense);
  Random random(1);
  for (const Schedule& schedule :
       NewSearch(space).Propose({.count = 3, .finishing = true}, random)) {
    EXPECT_THAT(space.Neighbours(space.Default()), testing::Contains(schedule));
  }
}

}  // namespace
}  // namespace whet
