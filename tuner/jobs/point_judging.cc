// How a point turns a worker's times into trials and costs.
#include <utility>

#include "proto/median.h"
#include "tuner/jobs/point.h"
#include "tuner/jobs/point_samples.h"

namespace whet {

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
    const std::optional<double> ratio =
        counts(candidate) ? RatioToIncumbent(candidate, batch.confirm && !is_default)
                          : std::nullopt;
    if (!ratio && !IsFailure(candidate)) continue;
    round.trials.push_back(MakeTrial(batch.candidates[i], candidate));
    round.trials.back().cost = ratio.value_or(0) * cost;
    if (sets_default && is_default && ratio) verdict.scale.default_cost = *ratio * cost;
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
