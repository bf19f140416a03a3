#include "compiler/graph/planning/cover.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace whet {
namespace {

constexpr uint8_t kStrided = 1;
constexpr uint8_t kDense = 2;
constexpr uint8_t kConverted = 4;
constexpr uint8_t kConvertedFrom = 8;

// The forms that are needed, rising, each with its marks.
using Needs = std::vector<std::pair<int, uint8_t>>;

// Adds the form if it is new. False if the marks contradict each other.
bool MarkNeed(Needs& needs, int form, uint8_t marks) {
  auto entry = std::ranges::lower_bound(needs, form, {}, &Needs::value_type::first);
  if (entry == needs.end() || entry->first != form) entry = needs.emplace(entry, form, 0);
  entry->second |= marks;
  const auto has_both = [&](uint8_t pair) { return (entry->second & pair) == pair; };
  return !has_both(kStrided | kDense) && !has_both(kConverted | kConvertedFrom);
}

std::optional<uint8_t> MarksOf(const Needs& needs, int form) {
  const auto entry = std::ranges::lower_bound(needs, form, {}, &Needs::value_type::first);
  if (entry == needs.end() || entry->first != form) return std::nullopt;
  return entry->second;
}

class CoverSearch {
 public:
  CoverSearch(const CoverProblem& problem, std::span<const double> costs)
      : problem_(problem),
        costs_(costs),
        conversions_(problem.forms.size()),
        producers_(problem.forms.size()),
        least_(problem.forms.size(), kUnavailable) {
    for (int form = 0; form < problem.forms.size(); ++form) {
      tensors_[problem.forms[form].tensor].push_back(form);
      if (problem.forms[form].given) least_[form] = 0;
    }
    for (int i = 0; i < problem.options.size(); ++i) {
      const CoverProblem::Option& option = problem.options[i];
      if (costs[i] == kUnavailable || problem.forms[option.output].given) continue;
      (problem.Converts(option) ? conversions_ : producers_)[option.output].push_back(i);
    }
    for (const auto& [tensor, forms] : tensors_) {
      for (const int form : forms) DropDeadEnds(form, producers_[form]);
      for (const int form : forms) DropDeadEnds(form, conversions_[form]);
    }
  }

  std::optional<Cover> Run() {
    const std::set<int> wanted(problem_.wanted.begin(), problem_.wanted.end());
    states_ = {State{}};
    for (const auto& [tensor, forms] : std::views::reverse(tensors_)) {
      for (const int form : forms) {
        if (!wanted.contains(form)) continue;
        for (State& state : states_) MarkNeed(state.needs, form, 0);
      }
      for (const int form : forms) DecideConversion(form);
      for (const int form : forms) DecideProducer(form);
    }
    if (states_.empty()) return std::nullopt;
    Cover cover;
    for (int link = states_[0].latest; link >= 0; link = links_[link].before) {
      cover.push_back(links_[link].option);
    }
    return cover;
  }

 private:
  struct State {
    Needs needs;
    double cost = 0;
    int latest = -1;  // In `links_`.
    int option = -1;  // Chosen in this step, and not linked yet.
  };
  struct Link {
    int option;
    int before;
  };

  void DropDeadEnds(int form, std::vector<int>& options) {
    std::erase_if(options, [&](int option) {
      return std::ranges::any_of(problem_.options[option].inputs,
                                 [&](int input) { return least_[input] == kUnavailable; });
    });
    for (const int option : options) least_[form] = std::min(least_[form], costs_[option]);
  }

  std::optional<State> With(const State& state, int position, uint8_t input_marks) const {
    const CoverProblem::Option& option = problem_.options[position];
    State next{state.needs, state.cost + costs_[position], state.latest, position};
    bool fits = true;
    for (const int form : option.inputs) fits &= MarkNeed(next.needs, form, input_marks);
    for (const int form : option.strided) fits &= MarkNeed(next.needs, form, kStrided);
    for (const int form : option.dense) fits &= MarkNeed(next.needs, form, kDense);
    return fits ? std::optional(std::move(next)) : std::nullopt;
  }

  void DecideConversion(int form) {
    if (conversions_[form].empty()) return;
    for (State& state : std::exchange(states_, {})) {
      if (MarksOf(state.needs, form)) {
        for (const int option : conversions_[form]) {
          std::optional<State> next = With(state, option, kConvertedFrom);
          if (next && MarkNeed(next->needs, form, kConverted)) Offer(*std::move(next));
        }
      }
      Offer(std::move(state));
    }
    EndStep();
  }

  void DecideProducer(int form) {
    const auto settle = [&](State state) {
      std::erase_if(state.needs, [&](const auto& need) { return need.first == form; });
      Offer(std::move(state));
    };
    for (State& state : std::exchange(states_, {})) {
      const std::optional<uint8_t> marks = MarksOf(state.needs, form);
      if (!marks || (*marks & kConverted) != 0 || problem_.forms[form].given) {
        settle(std::move(state));
        continue;
      }
      for (const int option : producers_[form]) {
        if (std::optional<State> next = With(state, option, 0)) settle(*std::move(next));
      }
    }
    EndStep();
  }

  void Offer(State state) {
    const auto [entry, is_new] = positions_.try_emplace(state.needs, states_.size());
    if (is_new) {
      states_.push_back(std::move(state));
    } else if (state.cost < states_[entry->second].cost) {
      states_[entry->second] = std::move(state);
    }
  }

  void EndStep() {
    positions_.clear();
    if (states_.size() > kMostCoverStates) KeepMostPromising();
    for (State& state : states_) {
      if (state.option < 0) continue;
      links_.push_back({std::exchange(state.option, -1), state.latest});
      state.latest = static_cast<int>(links_.size()) - 1;
    }
  }

  void KeepMostPromising() {
    std::vector<std::pair<double, size_t>> ranking;
    for (const State& state : states_) {
      double bound = state.cost;
      for (const auto& [form, marks] : state.needs) {
        if ((marks & kConverted) == 0) bound += least_[form];
      }
      ranking.emplace_back(bound, ranking.size());
    }
    std::ranges::sort(ranking);
    ranking.resize(kMostCoverStates);
    std::vector<State> kept;
    kept.reserve(ranking.size());
    for (const auto& [bound, position] : ranking) kept.push_back(std::move(states_[position]));
    states_ = std::move(kept);
  }

  const CoverProblem& problem_;
  std::span<const double> costs_;
  std::map<int, std::vector<int>> tensors_;  // The forms of each.
  // By form: the options that can make it, and the cost of the cheapest.
  std::vector<std::vector<int>> conversions_;
  std::vector<std::vector<int>> producers_;
  std::vector<double> least_;

  std::vector<State> states_;
  absl::flat_hash_map<Needs, size_t> positions_;  // In `states_`, during a step.
  std::vector<Link> links_;
};

}  // namespace

std::optional<Cover> CheapestCover(const CoverProblem& problem, std::span<const double> costs) {
  if (std::optional<Cover> cover = CoverSearch(problem, costs).Run()) return cover;
  // Only strided forms lead to dead ends, and all the states that were kept may have had them.
  std::vector<double> unstrided(costs.begin(), costs.end());
  for (size_t i = 0; i < unstrided.size(); ++i) {
    if (!problem.options[i].strided.empty()) unstrided[i] = kUnavailable;
  }
  return CoverSearch(problem, unstrided).Run();
}

bool IsCover(const CoverProblem& problem, const Cover& cover) {
  std::vector<bool> made;
  for (const CoverProblem::Form& form : problem.forms) made.push_back(form.given);
  std::vector<uint8_t> marks(problem.forms.size());
  const auto is_made = [&](int form) { return static_cast<bool>(made[form]); };
  for (const int position : cover) {
    if (position < 0 || position >= problem.options.size()) return false;
    const CoverProblem::Option& option = problem.options[position];
    if (made[option.output] || !std::ranges::all_of(option.inputs, is_made)) return false;
    made[option.output] = true;
    for (const int form : option.strided) marks[form] |= kStrided;
    for (const int form : option.dense) marks[form] |= kDense;
    if (!problem.Converts(option)) continue;
    if ((marks[option.inputs[0]] & kConverted) != 0) return false;
    marks[option.output] |= kConverted;
  }
  const auto conflicts = [](uint8_t mark) {
    return (mark & kStrided) != 0 && (mark & kDense) != 0;
  };
  return std::ranges::all_of(problem.wanted, is_made) && std::ranges::none_of(marks, conflicts);
}

double CostOf(const Cover& cover, std::span<const double> costs) {
  double sum = 0;
  for (const int option : cover) sum += costs[option];
  return sum;
}

}  // namespace whet
