#include "compiler/graph/planning/earlier_plan.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>

namespace whet {
namespace {

enum class Likeness : uint8_t { kSameHash, kSamePositions, kSameWorkloads };

std::string_view HashOf(std::string_view plan_key) {
  return plan_key.substr(plan_key.find(':') + 1);
}

class PlanMatcher {
 public:
  PlanMatcher(const Alternatives& alternatives, const StoredPlan& plan)
      : alternatives_(alternatives), plan_(plan) {
    for (const Record& record : plan.records) {
      trials_[{record.key, record.schedule.backend}].insert(record.trial);
    }
  }

  std::optional<std::pair<Likeness, Cover>> Match(bool same_hash) const {
    if (IsCover(alternatives_.problem, plan_.cover)) {
      if (same_hash) return std::pair(Likeness::kSameHash, plan_.cover);
      if (Fits(plan_.cover)) return std::pair(Likeness::kSamePositions, plan_.cover);
    }
    std::vector<double> costs;
    for (int option = 0; option < std::ssize(alternatives_.options); ++option) {
      const double steps = alternatives_.options[option].step ? 1 : 0;
      costs.push_back(MayUse(option) ? steps : kUnavailable);
    }
    const std::optional<Cover> cover = CheapestCover(alternatives_.problem, costs);
    if (!cover || !Fits(*cover)) return std::nullopt;
    return std::pair(Likeness::kSameWorkloads, *cover);
  }

 private:
  bool MayUse(int option) const {
    const Workload* workload = alternatives_.WorkloadOf(option);
    return !alternatives_.options[option].last_resort &&
           (workload == nullptr || trials_.contains({workload->key, workload->backend}));
  }

  // Records count by their trials, since one may be listed under several keys.
  bool Fits(const Cover& cover) const {
    if (cover.size() != plan_.cover.size()) return false;
    std::set<int64_t> used;
    for (const int option : cover) {
      if (!MayUse(option)) return false;
      if (const Workload* workload = alternatives_.WorkloadOf(option)) {
        const std::set<int64_t>& trials = trials_.at({workload->key, workload->backend});
        used.insert(trials.begin(), trials.end());
      }
    }
    return std::ranges::all_of(plan_.records,
                               [&](const Record& record) { return used.contains(record.trial); });
  }

  const Alternatives& alternatives_;
  const StoredPlan& plan_;
  // By key and backend.
  std::map<std::pair<std::string_view, std::string_view>, std::set<int64_t>> trials_;
};

}  // namespace

std::optional<std::pair<int, Cover>> RecognizePlan(const Alternatives& alternatives,
                                                   const Target& target,
                                                   std::span<const EarlierPlan> plans) {
  const std::string key = PlanKey(alternatives);
  std::optional<Likeness> closest;
  std::optional<std::pair<int, Cover>> found;
  for (int i = 0; i < std::ssize(plans); ++i) {
    const StoredPlan& plan = plans[i].plan;
    const auto match = PlanMatcher(alternatives, plan).Match(HashOf(plans[i].key) == HashOf(key));
    if (!match || (closest && *closest <= match->first)) continue;
    const Plan planned =
        PlanCover(alternatives, match->second, target, plan.records, FastAt::kTuningPoints).plan;
    const auto is_exact = [](const WorkloadPlan& w) { return w.match == Match::kExact; };
    if (!std::ranges::all_of(planned.workloads, is_exact)) continue;
    closest = match->first;
    found = {i, match->second};
  }
  return found;
}

}  // namespace whet
