#include "tuner/jobs/point.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/backends/backends.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"
#include "tuner/jobs/point_samples.h"

namespace whet {
namespace {

using Measurement = v1::Measurement;

// A smaller gain than this is not worth a second round.
constexpr double kChallengerRatio = 0.985;
// Nor is one that takes this many times as long as the best challenger.
constexpr double kOutclassed = 1.05;
constexpr size_t kMostChallengers = 3;
// Kernels that run for longer are confirmed one at a time.
constexpr double kCostlyRunUs = 8000;
// An implementation that takes up to this many times as long as the record may yet beat it.
constexpr double kContenderRatio = 1.12;
// A new record promises this share of its gain for each of the next trials.
constexpr double kGainPerTrial = 0.08;
constexpr double kLargestGain = 0.25;
constexpr int kLongestChain = 2;
constexpr size_t kRoundsInScale = 9;
constexpr size_t kScreenedKept = 32;
// The point fails after this many rounds in a row that measured nothing.
constexpr int kMostEmptyRounds = 6;

bool Passes(const LayoutFilter& layout, const Point::KnownSchedule& known) {
  return known.schedule.IsGenerated() && (!layout || *layout == known.weight_layout);
}

}  // namespace

Point::Point(PointKey key, Search search, bool restricted, std::shared_ptr<SiblingState> siblings,
             const PointHistory& history)
    : id_(history.id),
      key_(std::move(key)),
      threads_(ParseTarget(key_.target).value_or(Target()).threads),
      search_(std::move(search)),
      restricted_(restricted),
      siblings_(std::move(siblings)) {
  Load(history);
}

void Point::Load(const PointHistory& history) {
  rounds_known_ = siblings_->confirmed_rounds;
  scale_ = history.scale;
  recent_units_us_.clear();
  tried_.clear();
  known_.clear();
  for (const Round& round : history.rounds) ApplyRound(round);
  for (auto& [text, known] : known_) {
    const auto confirmed = history.confirmed_costs.find(text);
    known.confirmed = confirmed != history.confirmed_costs.end();
    if (!known.confirmed) continue;
    known.cost = confirmed->second;
    if (known.schedule.IsGenerated()) search_.Observe(known.schedule, known.cost);
    if (const auto version = history.library_versions.find(text);
        version != history.library_versions.end()) {
      known.library_version = version->second;
    }
  }
  PruneScreened();
  RankConfirmed();
  AddRivals(history.rivals);
}

void Point::AddRivals(const std::vector<std::string>& schedules) {
  for (const std::string& text : schedules) {
    absl::StatusOr<Schedule> rival = ParseSchedule(text);
    if (rival.ok() && IsValid(*rival) && std::ranges::count(rivals_, *rival) == 0) {
      rivals_.push_back(*std::move(rival));
    }
  }
}

// Only the backend of a library call is checked here. The worker checks it against the workload.
bool Point::IsValid(const Schedule& schedule) const {
  if (IsDeviceBackend(schedule.backend)) return true;
  return schedule.IsGenerated() ? search_.space().Check(schedule).ok()
                                : std::ranges::count(LibraryBackends(), schedule.backend) > 0;
}

std::string Point::LayoutOf(const Schedule& schedule) const {
  return schedule.IsGenerated() ? search_.space().WeightLayout(schedule) : kLibraryLayout;
}

void Point::RankConfirmed() {
  confirmed_.clear();
  for (const auto& [text, known] : known_) {
    if (known.confirmed) confirmed_.push_back(&known);
  }
  std::ranges::stable_sort(confirmed_, {}, &KnownSchedule::cost);
}

// Drops the slower screened schedules, so that neither memory nor the time to choose a batch grows
// with the trials. The fastest of each layout stays, in case that layout comes to need a record.
void Point::PruneScreened() {
  std::vector<decltype(known_)::iterator> screened;
  for (auto entry = known_.begin(); entry != known_.end(); ++entry) {
    if (!entry->second.confirmed && entry->second.failures == 0) screened.push_back(entry);
  }
  if (screened.size() <= 2 * kScreenedKept) return;
  std::ranges::stable_sort(screened, {}, [](const auto& entry) { return entry->second.cost; });
  std::set<std::string> layouts;
  for (size_t i = 0; i < screened.size(); ++i) {
    const bool leads_layout = layouts.insert(screened[i]->second.weight_layout).second;
    if (i >= kScreenedKept && !leads_layout) known_.erase(screened[i]);
  }
}

const Point::KnownSchedule* Point::Best(const LayoutFilter& layout) const {
  const auto best = std::ranges::find_if(
      confirmed_, [&](const KnownSchedule* known) { return Passes(layout, *known); });
  return best == confirmed_.end() ? nullptr : *best;
}

// The best in the layout, or if that has no record, the best in any.
const Point::KnownSchedule* Point::Incumbent(const LayoutFilter& layout) const {
  return Best(layout) != nullptr ? Best(layout) : Best();
}

const Point::KnownSchedule* Point::BestCall(const std::string& backend) const {
  const auto best = std::ranges::find_if(
      confirmed_, [&](const KnownSchedule* known) { return known->schedule.backend == backend; });
  return best == confirmed_.end() ? nullptr : *best;
}

bool Point::HasRecordOf(const std::string& implementation) const {
  return std::ranges::any_of(confirmed_, [&](const KnownSchedule* known) {
    return known->schedule.IsGenerated() && known->schedule.implementation == implementation;
  });
}

bool Point::IsRecorded(const Schedule& schedule) const {
  return std::ranges::count(confirmed_, schedule, &KnownSchedule::schedule) > 0;
}

std::vector<Schedule> Point::Contenders(const LayoutFilter& layout) const {
  std::vector<Schedule> contenders;
  const KnownSchedule* best = Incumbent(layout);
  if (best == nullptr) return contenders;
  const Space& space = search_.space();
  std::set<std::string> seen = {best->schedule.implementation};
  for (const KnownSchedule* known : confirmed_) {
    if (known->cost > kContenderRatio * best->cost) break;
    if (Passes(layout, *known) && seen.insert(known->schedule.implementation).second &&
        space.LeastEstimate(known->schedule) < space.LeastEstimate(best->schedule)) {
      contenders.push_back(known->schedule);
    }
  }
  return contenders;
}

void Point::Suggest(const Schedule& foreign, double gain) {
  search_.AddSeed(foreign);
  recent_gain_ = std::max(recent_gain_, kGainPerTrial * std::min(gain, kLargestGain) / 2);
}

std::vector<Record> Point::Records(const std::string& backend) const {
  std::vector<Record> records;
  for (const KnownSchedule* known : confirmed_) {
    if (known->schedule.backend != backend) continue;
    records.push_back({key_.key, key_.family, key_.sizes, key_.target, known->schedule,
                       known->weight_layout, known->cost * scale_.unit_us});
  }
  return records;
}

// A single failure may have been the machine's fault.
bool Point::HasFailedForGood(const Schedule& schedule) const {
  const auto known = known_.find(schedule.ToString());
  return known != known_.end() && (known->second.wrong || known->second.failures >= 2);
}

bool Point::NeedsConfirming(const Schedule& schedule, const std::string& library_version) const {
  const auto known = known_.find(schedule.ToString());
  if (known == known_.end()) return true;
  return !HasFailedForGood(schedule) &&
         (!known->second.confirmed || known->second.library_version != library_version);
}

void Point::SetUnit(double unit_us) {
  scale_.unit_us = unit_us;
  recent_units_us_.assign(kRoundsInScale / 2, unit_us);
}

std::set<std::string> Point::ConfirmedLayouts() const {
  std::set<std::string> layouts;
  for (const KnownSchedule* known : confirmed_) {
    if (known->schedule.IsGenerated()) layouts.insert(known->weight_layout);
  }
  return layouts;
}

double Point::best_us(const LayoutFilter& layout) const {
  const KnownSchedule* best = Incumbent(layout);
  return best != nullptr ? best->cost * scale_.unit_us
                         : 1e6 * search_.space().Estimate(search_.default_schedule());
}

double Point::default_us() const {
  if (restricted_ && search_.has_found_default()) {
    const auto own = known_.find(search_.default_schedule().ToString());
    if (own != known_.end() && own->second.confirmed) return own->second.cost * scale_.unit_us;
  }
  return scale_.default_cost > 0 ? scale_.default_cost * scale_.unit_us : best_us();
}

// The expected gain falls with the number of trials, and rises with recent gains.
double Point::expected_gain() const {
  const auto spent = static_cast<double>(trials() + trials_under_way_);
  return 0.2 / std::pow(8 + spent, 1.25) + 0.25 * recent_gain_;
}

absl::Duration Point::time_per_trial() const {
  return time_per_trial_.value_or(absl::Milliseconds(40) + 3 * absl::Microseconds(best_us()));
}

void Point::ClearFault() {
  fault_.clear();
  empty_rounds_ = 0;
}

std::optional<Schedule> Point::FirstIncumbent(Random& random) {
  if (!HasFailedForGood(search_.default_schedule())) return search_.default_schedule();
  const std::vector<Schedule> others = search_.Propose({.count = 1}, random);
  if (others.empty()) return std::nullopt;
  search_.Withdraw(others[0]);
  return others[0];
}

// If the layout has no record, its fastest schedules are challengers whatever their cost.
std::vector<Schedule> Point::TakeChallengers(const LayoutFilter& layout) {
  const KnownSchedule* record = Best(layout);
  std::vector<KnownSchedule*> ranking;
  for (auto& [text, known] : known_) {
    if (known.confirmed || known.failures > 0 || !Passes(layout, known)) continue;
    if (record == nullptr || (!known.skipped && known.cost < record->cost * kChallengerRatio)) {
      ranking.push_back(&known);
    }
  }
  std::ranges::stable_sort(ranking, {}, &KnownSchedule::cost);
  std::vector<Schedule> challengers;
  for (KnownSchedule* known : ranking) {
    known->skipped =
        challengers.size() == kMostChallengers || known->cost > kOutclassed * ranking[0]->cost;
    if (!known->skipped) challengers.push_back(known->schedule);
  }
  // The others wait, since they are seldom still challengers once the first has the record.
  if (challengers.size() > 1 && best_us() > kCostlyRunUs) challengers.resize(1);
  return challengers;
}

std::optional<Batch> Point::Confirm(const LayoutFilter& layout, std::span<const Schedule> borrowed,
                                    bool may_try_new, Random& random) {
  if (is_confirming() || !fault_.empty()) return std::nullopt;
  Batch batch{.confirm = true};
  const KnownSchedule* record = Incumbent(layout);
  if (record != nullptr) {
    batch.incumbent = record->schedule;
    batch.candidates = TakeChallengers(layout);
  } else if (std::optional<Schedule> first = FirstIncumbent(random)) {
    batch.incumbent = *std::move(first);
    batch.new_trials = tried_.contains(FingerprintOf(batch.incumbent.ToString())) ? 0 : 1;
    if (batch.new_trials > 0 && !may_try_new) return std::nullopt;
  } else {
    fault_ = "every schedule has failed";
    return std::nullopt;
  }
  std::vector<Schedule> extras(borrowed.begin(), borrowed.end());
  for (const Schedule& schedule : borrowed) {
    // The first record in a layout may be the only one, and a schedule from another size may be
    // poor here. So a copy that is refitted to this size is timed too.
    if (Best(layout) == nullptr && search_.space().Check(schedule).ok()) {
      extras.push_back(search_.space().Refit(schedule));
    }
  }
  if (record == nullptr) {
    std::ranges::copy_if(rivals_, std::back_inserter(extras), &Schedule::IsGenerated);
  }
  for (const Schedule& schedule : extras) {
    if (schedule == batch.incumbent || std::ranges::count(batch.candidates, schedule) > 0) continue;
    const auto known = known_.find(schedule.ToString());
    const bool due = known == known_.end()
                         ? search_.space().Check(schedule).ok()
                         : !known->second.confirmed && known->second.failures == 0;
    if (due) batch.candidates.push_back(schedule);
  }
  if (record != nullptr && batch.candidates.empty()) return std::nullopt;
  // Each cost is relative to the record before, so errors add up. The default is therefore timed
  // again after a few new records.
  const Schedule& untuned = search_.default_schedule();
  if (records_since_default_ >= kLongestChain && scale_.default_cost > 0 &&
      batch.incumbent != untuned && std::ranges::count(batch.candidates, untuned) == 0) {
    batch.candidates.push_back(untuned);
  }
  siblings_->confirming = true;
  trials_under_way_ += batch.new_trials;
  return batch;
}

std::optional<Batch> Point::Compare(std::vector<Schedule> schedules, const LayoutFilter& layout) {
  if (schedules.empty() || is_confirming() || !fault_.empty()) return std::nullopt;
  Batch batch{.incumbent = Incumbent(layout)->schedule, .confirm = true};
  for (Schedule& schedule : schedules) {
    if (schedule != batch.incumbent && std::ranges::count(batch.candidates, schedule) == 0) {
      batch.candidates.push_back(std::move(schedule));
    }
  }
  siblings_->confirming = true;
  return batch;
}

std::optional<Batch> Point::Screen(const Search::Request& request, Random& random) {
  const KnownSchedule* record = Incumbent(request.weight_layout);
  Batch batch{.incumbent = record->schedule, .candidates = search_.Propose(request, random)};
  if (batch.candidates.empty()) return std::nullopt;
  batch.new_trials = static_cast<int>(batch.candidates.size());
  trials_under_way_ += batch.new_trials;
  return batch;
}

void Point::Release(const Batch& batch) {
  if (batch.confirm) siblings_->confirming = false;
  trials_under_way_ -= batch.new_trials;
  for (const Schedule& candidate : batch.candidates) search_.Withdraw(candidate);
}

// This must match Database::AddRound, so that the records here are those on disk.
void Point::ApplyRound(const Round& round) {
  if (round.unit_us > 0) recent_units_us_.push_back(round.unit_us);
  if (recent_units_us_.size() == kRoundsInScale) recent_units_us_.pop_front();
  for (const Trial& trial : round.trials) {
    auto entry = known_.find(trial.schedule);
    if (entry == known_.end()) {
      const absl::StatusOr<Schedule> schedule = ParseSchedule(trial.schedule);
      if (!schedule.ok() || !IsValid(*schedule)) continue;
      entry = known_.emplace(trial.schedule, KnownSchedule{*schedule, LayoutOf(*schedule)}).first;
    }
    tried_.insert(FingerprintOf(trial.schedule));
    KnownSchedule& known = entry->second;
    std::erase(rivals_, known.schedule);
    if (IsFailure(trial.measurement)) ++known.failures;
    if (trial.measurement.outcome() == Measurement::WRONG_RESULT) {
      known.confirmed = false;
      known.wrong = true;
    }
    // The incumbent is the measure of the others, unless it is a library, which may have changed.
    const bool is_measure = trial.is_incumbent && known.schedule.IsGenerated();
    if (known.confirmed && (is_measure || !IsConfirmed(round, trial))) continue;
    known.cost = trial.cost;
    known.confirmed = IsConfirmed(round, trial);
    known.library_version = trial.measurement.library_version();
    if (!known.schedule.IsGenerated()) continue;
    search_.Observe(known.schedule, known.cost > 0 ? std::optional(known.cost) : std::nullopt);
  }
}

void Point::Accept(const Verdict& verdict, const std::string& error, absl::Duration duration) {
  const std::vector<Trial>& trials = verdict.round.trials;
  const bool had_record = Best() != nullptr;
  const size_t confirmed_before = confirmed_.size();
  const double cost_before = had_record ? Best()->cost : 0;
  scale_ = verdict.scale;
  if (verdict.round.confirm) rounds_known_ = ++siblings_->confirmed_rounds;
  recent_gain_ *= std::pow(0.92, Count(verdict.round).new_trials);
  ApplyRound(verdict.round);
  PruneScreened();
  RankConfirmed();

  if (had_record && Best() != nullptr) {
    if (Best()->cost < cost_before) ++records_since_default_;
    recent_gain_ += kGainPerTrial * std::clamp(1 - Best()->cost / cost_before, 0.0, kLargestGain);
  }
  const std::string untuned = search_.default_schedule().ToString();
  if (std::ranges::count(trials, untuned, &Trial::schedule) > 0) records_since_default_ = 0;
  if (!verdict.round.confirm && trials.size() > 1) {
    const absl::Duration latest = duration / static_cast<double>(trials.size() - 1);
    time_per_trial_ = (time_per_trial_.value_or(latest) + latest) / 2;
  }

  // On a GPU each schedule fails twice at most, and then the next is the incumbent.
  const bool device_advanced =
      !trials.empty() && IsDeviceBackend(trials[0].backend) &&
      (IsFailure(trials[0].measurement) || confirmed_.size() > confirmed_before);
  const bool measured_something =
      device_advanced || trials.size() > 1 || (!had_record && Best() != nullptr);
  empty_rounds_ =
      measured_something ? 0 : empty_rounds_ + (error.empty() ? 1 : kMostEmptyRounds / 2);
  if (empty_rounds_ < kMostEmptyRounds) return;
  if (!trials.empty() && IsFailure(trials[0].measurement)) {
    fault_ = Cat(Measurement::Outcome_Name(trials[0].measurement.outcome()), " ",
                 trials[0].measurement.message());
  } else {
    fault_ = error.empty() ? "the worker measures nothing" : Shortened(error);
  }
}

}  // namespace whet
