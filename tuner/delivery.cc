#include "tuner/delivery.h"

#include <map>

#include "proto/status.h"

namespace whet {
namespace {

template <typename AnyRound>
void Sign(AnyRound& round, const Fleet::Return& back) {
  round.worker = back.worker;
  round.calibration_us = back.calibration_us;
}

absl::Status StorePlans(const Delivery& delivery, Database& database, absl::Time now) {
  const Lease& lease = delivery.back.lease;
  Job& job = lease.job->job();
  FinalsVerdict verdict =
      job.JudgePlans(lease.assignment, delivery.results, delivery.back.slowdown);
  Sign(verdict.round, delivery.back);
  if (!verdict.round.entries.empty()) {
    WHET_RETURN_IF_ERROR(database.AddPlanRound(verdict.round, lease.job->Summary(now)));
  }
  job.AcceptPlans(lease.assignment, verdict);
  return absl::OkStatus();
}

// All or none. No round may bear on the verdict of another.
absl::Status StoreRounds(std::span<Delivery* const> group, Database& database, absl::Time now) {
  std::vector<Point::Verdict> verdicts;
  std::vector<Point::Tally> tallies;
  std::map<int64_t, v1::Job> summaries;
  WHET_RETURN_IF_ERROR(database.sqlite().Transaction([&]() -> absl::Status {
    for (const Delivery* delivery : group) {
      const Lease& lease = delivery->back.lease;
      const Point& point = *lease.assignment.point;
      Point::Verdict& verdict = verdicts.emplace_back(
          point.Judge(lease.assignment.batch, delivery->results, delivery->back.slowdown));
      Sign(verdict.round, delivery->back);
      const Point::Tally& tally = tallies.emplace_back(point.Count(verdict.round));
      const auto [entry, is_new] = summaries.try_emplace(lease.job->id());
      v1::Job& summary = entry->second;
      if (is_new) summary = lease.job->Summary(now);
      summary.set_trials(summary.trials() + tally.new_trials);
      summary.set_failed_trials(summary.failed_trials() + tally.failures);
      WHET_RETURN_IF_ERROR(database.AddRound(point.id(), verdict.round, verdict.scale, summary));
    }
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < group.size(); ++i) {
    Delivery& delivery = *group[i];
    delivery.back.lease.assignment.point->Accept(verdicts[i], delivery.results.error(),
                                                 delivery.back.taken);
    delivery.tally = tallies[i];
  }
  return absl::OkStatus();
}

void Settle(Delivery& delivery, const absl::Status& status) {
  delivery.stored = status.ok() ? absl::StatusOr<bool>(true) : absl::StatusOr<bool>(status);
  delivery.back.lease.job->Release(delivery.back.lease.assignment, delivery.tally);
}

}  // namespace

void StoreDeliveries(std::span<Delivery* const> deliveries, Database& database, absl::Time now) {
  // Screening rounds make no records and try different schedules, so they can be judged together.
  std::vector<Delivery*> screenings;
  std::vector<Delivery*> singles;
  for (Delivery* delivery : deliveries) {
    delivery->settled = true;
    const Lease& lease = delivery->back.lease;
    if (lease.job->ended()) {
      lease.job->Release(lease.assignment);
    } else if (lease.assignment.point != nullptr && !lease.assignment.batch.confirm) {
      screenings.push_back(delivery);
    } else {
      singles.push_back(delivery);
    }
  }
  if (screenings.size() > 1 && StoreRounds(screenings, database, now).ok()) {
    for (Delivery* delivery : screenings) Settle(*delivery, absl::OkStatus());
  } else {
    // One that cannot be stored must not take the others with it.
    singles.insert(singles.end(), screenings.begin(), screenings.end());
  }
  for (Delivery* delivery : singles) {
    Settle(*delivery, delivery->back.lease.assignment.point == nullptr
                          ? StorePlans(*delivery, database, now)
                          : StoreRounds({&delivery, 1}, database, now));
  }
}

}  // namespace whet
