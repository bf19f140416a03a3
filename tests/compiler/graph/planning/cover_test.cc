#include "compiler/graph/planning/cover.h"

#include <algorithm>
#include <random>
#include <set>

#include "compiler/graph/planning/alternatives.h"
#include "compiler/ir/text/text.h"
#include "tests/compiler/graph/random_network.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

// Tries every way to make each form that is still needed, and lets IsCover judge the result.
class ExhaustiveSearch {
 public:
  ExhaustiveSearch(const CoverProblem& problem, const std::vector<double>& costs)
      : problem_(problem), costs_(costs) {
    Extend({problem.wanted.begin(), problem.wanted.end()}, {}, 0);
  }
  double least() const { return least_; }

 private:
  void Extend(std::set<int> needed, Cover cover, double cost) {
    if (cost >= least_) return;
    std::erase_if(needed, [&](int form) { return problem_.forms[form].given; });
    for (const int option : cover) needed.erase(problem_.options[option].output);
    if (needed.empty()) {
      std::ranges::sort(cover, {}, [&](int i) {
        const CoverProblem::Option& option = problem_.options[i];
        return std::pair(problem_.forms[option.output].tensor, problem_.Converts(option));
      });
      if (IsCover(problem_, cover)) least_ = cost;
      return;
    }
    cover.emplace_back();
    for (int i = 0; i < problem_.options.size(); ++i) {
      const CoverProblem::Option& option = problem_.options[i];
      if (option.output != *needed.rbegin()) continue;
      std::set<int> more = needed;
      more.insert(option.inputs.begin(), option.inputs.end());
      cover.back() = i;
      Extend(std::move(more), cover, cost + costs_[i]);
    }
  }

  const CoverProblem& problem_;
  const std::vector<double>& costs_;
  double least_ = kUnavailable;
};

std::vector<double> MadeUpCosts(size_t count, std::mt19937& random) {
  std::vector<double> costs(count);
  for (double& cost : costs) cost = random() % 8 == 0 ? kUnavailable : 1.0 * (random() % 100);
  return costs;
}

// Whether there was a cover.
bool ExpectAsExhaustive(const CoverProblem& problem, const std::vector<double>& costs) {
  const std::optional<Cover> cover = CheapestCover(problem, costs);
  EXPECT_EQ(cover ? CostOf(*cover, costs) : kUnavailable, ExhaustiveSearch(problem, costs).least());
  EXPECT_TRUE(!cover || IsCover(problem, *cover));
  return cover.has_value();
}

CoverProblem RandomProblem(std::mt19937& random) {
  CoverProblem problem;
  const auto below = [&](size_t count) { return static_cast<int>(random() % count); };
  for (int tensor = 0; tensor < 6; ++tensor) {
    const int first = static_cast<int>(problem.forms.size());
    const int count = 1 + below(3);
    for (int i = 0; i < count; ++i) problem.forms.push_back({tensor, tensor == 0 && i == 0});
    for (int form = first; form < first + count; ++form) {
      for (int other = first; other < first + count; ++other) {
        if (other != form) problem.options.push_back({form, {other}});
      }
      for (int left = tensor == 0 ? 0 : 1 + below(3); left > 0; --left) {
        CoverProblem::Option option{form, {first - 1 - below(std::min(first, 3))}};
        if (below(2) == 0) option.inputs.push_back(below(first));
        if (below(4) == 0) option.strided = option.inputs;
        if (below(4) == 0) option.dense = {below(2) == 0 ? form : option.inputs[0]};
        problem.options.push_back(std::move(option));
      }
    }
    if (tensor == 5 || below(6) == 0) problem.wanted.push_back(first);
  }
  return problem;
}

TEST(CheapestCover, EqualsExhaustiveSearchOnRandomProblems) {
  int solved = 0;
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(VariedSeed(seed));
    const CoverProblem problem = RandomProblem(random);
    solved += ExpectAsExhaustive(problem, MadeUpCosts(problem.options.size(), random)) ? 1 : 0;
  }
  EXPECT_GT(solved, 200);
  EXPECT_LT(solved, 300);
}

TEST(CheapestCover, EqualsExhaustiveSearchOnSmallNetworks) {
  int solved = 0;
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(VariedSeed(seed));
    const Alternatives alternatives =
        ValueOf(FindAlternatives(ValueOf(ParseProgram(RandomNetwork(VariedSeed(seed), 3, 8))),
                                 {{"B", {{1, 3}}}}, {.backends = {"dnnl", "llvm"}, .block = 8}));
    const CoverProblem& problem = alternatives.problem;
    solved += ExpectAsExhaustive(problem, MadeUpCosts(problem.options.size(), random)) ? 1 : 0;
  }
  EXPECT_GT(solved, 30);
}

TEST(CheapestCover, StillFindsOneWhenTooManyBranchesAreOpen) {
  // Forty tensors in two forms each, all of which two readers need.
  CoverProblem problem;
  std::vector<double> costs;
  for (int tensor = 0; tensor < 40; ++tensor) {
    for (int form = 0; form < 2; ++form) {
      problem.options.push_back({static_cast<int>(problem.forms.size())});
      problem.forms.push_back({tensor});
      costs.push_back(1 + form);
    }
  }
  for (int tensor = 40; tensor < 80; ++tensor) {
    problem.wanted.push_back(static_cast<int>(problem.forms.size()));
    problem.forms.push_back({tensor});
    for (int form = 0; form < 2; ++form) {
      problem.options.push_back({problem.wanted.back(), {2 * (tensor - 40) + form}});
      costs.push_back(1.5 - 0.5 * form);
    }
  }
  const Cover cover = CheapestCover(problem, costs).value_or(Cover());
  EXPECT_TRUE(IsCover(problem, cover));
  EXPECT_EQ(CostOf(cover, costs), 40 * 2.5);
}

TEST(IsCover, RefusesWhatCouldNotRun) {
  const CoverProblem problem{{{0, true}, {1}, {2}}, {{1, {0}}, {2, {1}}}, {2}};
  EXPECT_TRUE(IsCover(problem, {0, 1}));
  for (const Cover& wrong : {Cover{1, 0}, {0}, {0, 0, 1}, {0, 1, 2}, {-1}}) {
    EXPECT_FALSE(IsCover(problem, wrong));
  }
}

}  // namespace
}  // namespace whet
