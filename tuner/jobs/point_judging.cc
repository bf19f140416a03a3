// How a point turns a worker's times into trials and costs.
#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/median.h"
#include "tuner/jobs/point.h"
#include "tuner/jobs/point_samples.h"

namespace whet {
namespace {

// What it costs to pass a tensor between cores depends on where the system has put the threads,
// which changes from one run to the next. A schedule that does so more often must win by this.
constexpr double kHandoverMargin = 1.05;
// A record that takes this many times as long as the default has lost, whatever it did before.
constexpr double kPlainLoss = 1.03;

int64_t CountPasses(const Schedule& schedule) {
  return std::ranges::count(schedule.stages, Placement::kOwn, &StageSchedule::placement);
}

}  // namespace

// A schedule that was confirmed before is charged the mean of then and now, since a machine favours
// one kind of kernel at one time and another later. Doubt goes to the default, but a tie does not
// undo the win of another implementation, nor does a loss while the machine is disturbed.
double Point::CostOf(const Batch& batch, const Schedule& candidate, double ratio,
                     double incumbent_cost, double slowdown) const {
  if (!candidate.IsGenerated()) return ratio * incumbent_cost;
  const Schedule& untuned = search_.default_schedule();
  const auto margin = [&](const Schedule& schedule) {
    return threads_ > 1 && CountPasses(schedule) > CountPasses(untuned) ? kHandoverMargin : 1;
  };
  const double now = ratio * incumbent_cost * margin(candidate) / margin(batch.incumbent);
  const auto known = known_.find(candidate.ToString());
  if (!batch.confirm || known == known_.end() || !known->second.confirmed) return now;
  const double mean = std::sqrt(now * known->second.cost);
  const bool gets_doubt = batch.untuned == candidate || untuned == candidate;
  const bool decisive = candidate.implementation == batch.incumbent.implementation ||
                        (ratio * kPlainLoss < 1 && slowdown < kDisturbedSlowdown);
  return gets_doubt && decisive ? std::min(now, mean) : mean;
}

Trial Point::MakeTrial(const Schedule& schedule, const v1::Measurement& measurement) const {
  return {.schedule = schedule.ToString(),
          .measurement = Tidied(measurement),
          .backend = schedule.backend,
          .implementation = schedule.implementation,
          .weight_layout = LayoutOf(schedule)};
}

Point::Verdict Point::Judge(const Batch& batch, const v1::Results& results, double slowdown) const {
  Verdict verdict{.round = {.lease = results.lease(), .confirm = batch.confirm}, .scale = scale_};
  Round& round = verdict.round;
  // In a confirming round, a time counts only if the whole output was checked.
  const auto counts = [&](const v1::Measurement& measurement) {
    return IsTimed(measurement) && (measurement.fully_checked() || !batch.confirm);
  };
  const v1::Measurement& incumbent = results.incumbent();
  if (!counts(incumbent) && !IsFailure(incumbent)) return verdict;
  round.trials.push_back(MakeTrial(batch.incumbent, incumbent));
  round.trials[0].is_incumbent = true;
  if (IsFailure(incumbent)) return verdict;

  const double us = MedianTime(incumbent) / slowdown;
  const auto known = known_.find(round.trials[0].schedule);
  const double cost = known != known_.end() && known->second.confirmed ? known->second.cost
                      : scale_.unit_us > 0                             ? us / scale_.unit_us
                                                                       : 1;
  round.trials[0].cost = cost;
  round.unit_us = us / cost;
  std::vector<double> units_us(recent_units_us_.begin(), recent_units_us_.end());
  units_us.push_back(round.unit_us);
  verdict.scale.unit_us = Median(std::move(units_us));
  // The stored cost is the unrestricted default's. A restricted point sets it only if unknown.
  const bool sets_default = !restricted_ || scale_.default_cost == 0;
  if (sets_default && batch.incumbent == search_.default_schedule())
    verdict.scale.default_cost = cost;

  for (int i = 0; i < results.candidates_size() && i < std::ssize(batch.candidates); ++i) {
    const v1::Measurement& candidate = results.candidates(i);
    const bool is_default = batch.candidates[i] == search_.default_schedule();
    const bool needs_margin = batch.confirm && !is_default && batch.untuned != batch.candidates[i];
    const std::optional<double> ratio =
        counts(candidate) ? RatioToIncumbent(candidate, needs_margin) : std::nullopt;
    if (!ratio && !IsFailure(candidate)) continue;
    round.trials.push_back(MakeTrial(batch.candidates[i], candidate));
    if (!ratio) continue;
    round.trials.back().cost = CostOf(batch, batch.candidates[i], *ratio, cost, slowdown);
    if (sets_default && is_default) verdict.scale.default_cost = round.trials.back().cost;
  }
  return verdict;
}

Point::TrialCounts Point::Count(const Round& round) const {
  TrialCounts counts;
  for (const Trial& trial : round.trials) {
    if (round.confirm && !trial.is_incumbent) continue;
    if (tried_.contains(FingerprintOf(trial.schedule))) continue;
    ++counts.new_trials;
    if (IsFailure(trial.measurement)) ++counts.failures;
  }
  return counts;
}

}  // namespace whet
