#include "compiler/schedule/space/space.h"

#include <algorithm>
#include <limits>
#include <mutex>

#include "compiler/schedule/space/features.h"
#include "compiler/schedule/space/subspace.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr double kNominalCyclesPerSecond = 3e9;
constexpr size_t kAllAlternatives = 64;
// The model is seldom so wrong about two implementations of one workload.
constexpr double kHopelessFactor = 2;
// A block that fails its guard is computed twice, and on sparse data most do. A default takes that
// risk only to divide the arithmetic by this much.
constexpr double kLeastGuardedSaving = 1.4;
// What a default must save in each run to make the library larger: 20 us for a megabyte.
constexpr double kCyclesForAddedByte = 0.06;
// And to take larger blocks than those of winograd4, whose error grows by this much.
constexpr double kUsualGrowth = 64;
constexpr double kMarginForLargeBlocks = 1.04;

// The same on every standard library, which std::uniform_int_distribution is not.
size_t Below(size_t count, Random& random) { return random() % count; }

// 0 half of the time, 1 a quarter of the time, and so on; but now and then anything below `count`.
size_t MostlySmall(size_t count, Random& random) {
  if (Below(4, random) == 0) return Below(count, random);
  size_t value = 0;
  while (value + 1 < count && Below(2, random) == 0) ++value;
  return value;
}

// Subspace::LeastCycles counts every term as a multiplication.
double FewestCycles(const Subspace* subspace) {
  const bool pairs = subspace->implementation().unpaired != nullptr;
  return subspace->LeastCycles() * (pairs ? (kPairedGroup - 1.0) / kPairedGroup : 1);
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
  Impl(Program workload, Sizes sizes, Target target, Without without)
      : workload_(std::move(workload)),
        sizes_(std::move(sizes)),
        target_(std::move(target)),
        without_(std::move(without)),
        slots_(Implementations().size()) {}

  // Null if there is none for the schedule.
  const Subspace* Find(const Schedule& schedule) const {
    const Implementation* implementation = FindImplementation(schedule.implementation);
    return schedule.IsGenerated() && implementation != nullptr ? Of(*implementation) : nullptr;
  }

  const Target& target() const { return target_; }

  // The subspaces whose defaults take at most `factor` times the cycles of the best, the best
  // first. No default is looked for where the arithmetic alone takes longer than that.
  std::vector<const Subspace*> Within(double factor) const {
    std::vector<const Subspace*> candidates;
    for (const Implementation& implementation : Implementations()) {
      if (!implementation.Suits(target_)) continue;
      if (const Subspace* subspace = Of(implementation)) candidates.push_back(subspace);
    }
    if (candidates.size() == 1) return candidates;
    std::ranges::stable_sort(candidates, {}, FewestCycles);
    std::vector<const Subspace*> within;
    double most = std::numeric_limits<double>::infinity();
    for (const Subspace* subspace : candidates) {
      if (FewestCycles(subspace) > most) break;
      within.push_back(subspace);
      most = std::min(most, factor * subspace->DefaultCycles());
    }
    std::erase_if(within, [&](const Subspace* each) { return each->DefaultCycles() > most; });
    std::ranges::stable_sort(within, {}, &Subspace::DefaultCycles);
    return within;
  }

  const Subspace& PickPromising(Random& random) const {
    const std::vector<const Subspace*> promising = Within(kHopelessFactor);
    return *promising[Below(promising.size(), random)];
  }

 private:
  struct Slot {
    std::once_flag made;
    std::optional<Subspace> subspace;
  };

  // Null if it does not apply.
  const Subspace* Of(const Implementation& implementation) const {
    if (without_.contains(implementation.name)) return nullptr;
    Slot& slot = slots_[&implementation - Implementations().data()];
    std::call_once(slot.made, [&] {
      if (std::optional<Rewritten> rewritten = implementation.rewrite(workload_)) {
        slot.subspace.emplace(implementation, *std::move(rewritten), sizes_, target_);
      }
    });
    return slot.subspace ? &*slot.subspace : nullptr;
  }

  const Program workload_;
  const Sizes sizes_;
  const Target target_;
  const Without without_;
  mutable std::vector<Slot> slots_;
};

Space::Space(const Program& workload, const Sizes& sizes, const Target& target,
             const Without& without)
    : impl_(std::make_shared<const Impl>(workload, sizes, target, without)) {}

Schedule Space::Default() const {
  // A tile that may not take pairs is computed only once, so pairs are no such risk.
  const auto growth = [](const Subspace& each) {
    const char* unpaired = each.implementation().unpaired;
    return (unpaired ? *FindImplementation(unpaired) : each.implementation()).error_growth;
  };
  const auto is_guarded = [&](const Subspace& each) { return growth(each) > 1; };
  const Subspace& fastest = *impl_->Within(1).front();
  if (!is_guarded(fastest)) return fastest.Default();
  const std::vector<const Subspace*> near = impl_->Within(kLeastGuardedSaving);
  for (const Subspace* other : near) {
    if (!is_guarded(*other) && other->LeastCycles() < kLeastGuardedSaving * fastest.LeastCycles()) {
      return other->Default();
    }
  }
  // Winograd's weights, with their plain copy, are up to ten times the model's own.
  const auto price = [&](const Subspace* each) {
    const auto bytes = static_cast<double>(is_guarded(*each) ? each->DerivedBytes() : 0);
    const double margin = growth(*each) > kUsualGrowth ? kMarginForLargeBlocks : 1;
    return margin * each->DefaultCycles() * impl_->target().threads + kCyclesForAddedByte * bytes;
  };
  return std::ranges::min(near, {}, price)->Default();
}

std::vector<Schedule> Space::Defaults() const {
  std::vector<Schedule> defaults = {Default()};
  for (const Subspace* subspace : impl_->Within(std::numeric_limits<double>::infinity())) {
    if (subspace->Default() != defaults[0]) defaults.push_back(subspace->Default());
  }
  return defaults;
}

Schedule Space::Sample(Random& random) const {
  return Resample(impl_->PickPromising(random).Default(), random);
}

Schedule Space::Resample(const Schedule& schedule, Random& random) const {
  const Subspace& subspace = *impl_->Find(schedule);
  Schedule sample = subspace.Default();
  for (const Subspace::Choice choice : subspace.Choices(sample)) {
    std::vector<Schedule> others = subspace.Alternatives(sample, choice, kAllAlternatives);
    const size_t pick = Below(others.size() + 1, random);
    if (pick < others.size()) sample = std::move(others[pick]);
  }
  return sample;
}

Schedule Space::Mutate(const Schedule& schedule, Random& random) const {
  constexpr int kAttempts = 32;
  const Subspace& subspace = *impl_->Find(schedule);
  if (Below(16, random) == 0) {
    const Subspace& other = impl_->PickPromising(random);
    if (&other != &subspace) return other.Default();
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
  for (Schedule& other : Defaults()) {
    if (other.implementation != schedule.implementation) neighbours.push_back(std::move(other));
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
  const bool suits = subspace != nullptr && subspace->implementation().Suits(impl_->target());
  return suits ? subspace->Adapt(foreign) : std::nullopt;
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

double Space::LeastEstimate(const Schedule& schedule) const {
  return FewestCycles(impl_->Find(schedule)) / kNominalCyclesPerSecond;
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
