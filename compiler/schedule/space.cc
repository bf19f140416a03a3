#include "compiler/schedule/space.h"

#include <algorithm>
#include <deque>

#include "compiler/schedule/features.h"
#include "compiler/schedule/subspace.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr double kNominalCyclesPerSecond = 3e9;
constexpr size_t kAllAlternatives = 64;

// The same on every standard library, which std::uniform_int_distribution is not.
size_t Below(size_t count, Random& random) { return random() % count; }

// 0 half of the time, 1 a quarter of the time, and so on; but now and then anything below `count`.
size_t MostlySmall(size_t count, Random& random) {
  if (Below(4, random) == 0) return Below(count, random);
  size_t value = 0;
  while (value + 1 < count && Below(2, random) == 0) ++value;
  return value;
}

// Choices of costly stages are the likelier.
Subspace::Choice PickChoice(const std::vector<Subspace::Choice>& choices,
                            const std::vector<StageCost>& costs, Random& random) {
  const Subspace::Choice a = choices[Below(choices.size(), random)];
  const Subspace::Choice b = choices[Below(choices.size(), random)];
  return costs[a.stage].cycles >= costs[b.stage].cycles ? a : b;
}

}  // namespace

class Space::Impl {
 public:
  Impl(const Program& workload, const Sizes& sizes, const Target& target) {
    for (const Implementation& implementation : Implementations()) {
      if (std::optional<Rewritten> rewritten = implementation.rewrite(workload)) {
        subspaces.emplace_back(implementation, *std::move(rewritten), sizes, target);
      }
    }
  }

  // Null if there is none for the schedule.
  const Subspace* Find(const Schedule& schedule) const {
    const auto found = std::ranges::find_if(subspaces, [&](const Subspace& subspace) {
      return schedule.backend == "llvm" &&
             schedule.implementation == subspace.implementation().name;
    });
    return found == subspaces.end() ? nullptr : &*found;
  }

  std::deque<Subspace> subspaces;
};

Space::Space(const Program& workload, const Sizes& sizes, const Target& target)
    : impl_(std::make_shared<const Impl>(workload, sizes, target)) {}

Schedule Space::Default() const {
  const auto cycles = [](const Subspace& subspace) { return subspace.Cycles(subspace.Default()); };
  return std::ranges::min_element(impl_->subspaces, {}, cycles)->Default();
}

Schedule Space::Sample(Random& random) const {
  const Subspace& subspace = impl_->subspaces[Below(impl_->subspaces.size(), random)];
  Schedule schedule = subspace.Default();
  for (const Subspace::Choice choice : subspace.Choices(schedule)) {
    std::vector<Schedule> others = subspace.Alternatives(schedule, choice, kAllAlternatives);
    const size_t pick = Below(others.size() + 1, random);
    if (pick < others.size()) schedule = std::move(others[pick]);
  }
  return schedule;
}

Schedule Space::Mutate(const Schedule& schedule, Random& random) const {
  constexpr int kAttempts = 32;
  const Subspace& subspace = *impl_->Find(schedule);
  if (const Subspace& other = impl_->subspaces[Below(impl_->subspaces.size(), random)];
      &other != &subspace && Below(16, random) == 0) {
    return other.Default();
  }
  const std::vector<Subspace::Choice> choices = subspace.Choices(schedule);
  const std::vector<StageCost> costs = subspace.Costs(schedule);
  for (int attempt = 0; attempt < kAttempts && !choices.empty(); ++attempt) {
    // The register tile matters most, and has the most values.
    Subspace::Choice choice = PickChoice(choices, costs, random);
    if (Below(8, random) == 0) choice.number = 0;
    const size_t rank = choice.number == 0 ? Below(24, random) : MostlySmall(12, random);
    std::vector<Schedule> others = subspace.Alternatives(schedule, choice, rank + 1);
    if (!others.empty()) return std::move(others[rank % others.size()]);
  }
  return schedule;
}

std::vector<Schedule> Space::Neighbours(const Schedule& schedule) const {
  const Subspace& subspace = *impl_->Find(schedule);
  std::vector<Schedule> neighbours;
  for (const Subspace& other : impl_->subspaces) {
    if (&other != &subspace) neighbours.push_back(other.Default());
  }
  for (const Subspace::Choice choice : subspace.Choices(schedule)) {
    for (Schedule& other : subspace.Alternatives(schedule, choice, choice.number == 0 ? 8 : 3)) {
      if (std::ranges::count(neighbours, other) == 0) neighbours.push_back(std::move(other));
    }
  }
  return neighbours;
}

std::optional<Schedule> Space::Adapt(const Schedule& foreign) const {
  const Subspace* subspace = impl_->Find(foreign);
  return subspace == nullptr ? std::nullopt : subspace->Adapt(foreign);
}

Schedule Space::Refit(const Schedule& schedule) const {
  constexpr double kWorthwhile = 0.97;
  const Subspace& subspace = *impl_->Find(schedule);
  const Schedule refitted = subspace.Descend(schedule, Subspace::Layout::kKept);
  return subspace.Cycles(refitted) < kWorthwhile * subspace.Cycles(schedule) ? refitted : schedule;
}

absl::Status Space::Check(const Schedule& schedule) const {
  const Subspace* subspace = impl_->Find(schedule);
  if (subspace != nullptr) return subspace->Check(schedule);
  return BadInput("'", schedule.backend, " ", schedule.implementation,
                  "' does not apply to this workload");
}

double Space::Estimate(const Schedule& schedule) const {
  return impl_->Find(schedule)->Cycles(schedule) / kNominalCyclesPerSecond;
}

std::vector<double> Space::StageShares(const Schedule& schedule) const {
  std::vector<double> shares;
  double total = 1;
  for (const StageCost& cost : impl_->Find(schedule)->Costs(schedule)) {
    total += shares.emplace_back(cost.cycles);
  }
  for (double& share : shares) share /= total;
  return shares;
}

std::vector<float> Space::Features(const Schedule& schedule) const {
  return ScheduleFeatures(*impl_->Find(schedule), schedule);
}

std::string Space::WeightLayout(const Schedule& schedule) const {
  return impl_->Find(schedule)->WeightLayout(schedule);
}

double Space::ErrorGrowth(const Schedule& schedule) const {
  return impl_->Find(schedule)->implementation().error_growth;
}

}  // namespace whet
