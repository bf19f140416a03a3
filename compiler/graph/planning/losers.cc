#include "compiler/graph/planning/losers.h"

#include <algorithm>

#include "proto/status.h"

namespace whet {

std::vector<Loser> LosersTo(const Alternatives& alternatives, std::span<const double> options_us,
                            const Cover& cover, int chosen) {
  const CoverProblem& problem = alternatives.problem;
  const auto rivals = [&](int option) {
    const CoverProblem::Option& wiring = problem.options[option];
    return !problem.Converts(wiring) && problem.forms[wiring.output].tensor ==
                                            problem.forms[problem.options[chosen].output].tensor;
  };
  std::vector<Loser> losers;
  if (!rivals(chosen)) return losers;
  // The rest of the plan stays as it is, unless the change forces it to follow.
  std::vector<double> biased_us(options_us.begin(), options_us.end());
  for (int i = 0; i < biased_us.size(); ++i) {
    const bool barred = rivals(i) || alternatives.options[i].last_resort;
    biased_us[i] = barred ? kUnavailable : 2 * biased_us[i] + 1e-3;
  }
  for (const int option : cover) {
    if (option != chosen) biased_us[option] = options_us[option];
  }
  for (int i = 0; i < biased_us.size(); ++i) {
    if (i == chosen || !rivals(i) || alternatives.options[i].last_resort) continue;
    if (options_us[i] == kUnavailable) continue;
    biased_us[i] = 0;
    const std::optional<Cover> other = CheapestCover(problem, biased_us);
    biased_us[i] = kUnavailable;
    if (!other || std::ranges::count(*other, i) == 0) {
      losers.push_back({i, options_us[i], kUnavailable});
    } else {
      losers.push_back({i, options_us[i], CostOf(*other, options_us) - CostOf(cover, options_us)});
    }
  }
  std::erase_if(losers, [](const Loser& loser) {
    return loser.own_us == 0 && loser.extra_us == kUnavailable;
  });
  std::ranges::stable_sort(losers, {},
                           [](const Loser& l) { return std::pair(l.extra_us, l.own_us); });
  return losers;
}

std::string DescribeOption(const Alternatives& alternatives, int option) {
  const Option& described = alternatives.options[option];
  const Workload* workload = alternatives.WorkloadOf(option);
  std::string text = workload == nullptr ? "no copy" : workload->backend;
  if (const std::string layout = LayoutText(described); !layout.empty()) {
    text += Cat(", layout ", layout);
  }
  if (described.kind == Option::Kind::kPart) text += ", split up";
  if (described.kind == Option::Kind::kGathering) text += ", with its concatenation fused in";
  return text;
}

}  // namespace whet
