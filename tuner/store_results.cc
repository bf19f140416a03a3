#include "tuner/store_results.h"

#include <map>

#include "proto/status.h"

namespace whet {
namespace {

template <typename AnyRound>
void SetWorker(AnyRound& round, const Fleet::CompletedLease& completed) {
  round.worker = completed.worker;
  round.calibration_us = completed.calibration_us;
}

absl::Status StorePlans(const PendingResults& pending, Database& database, absl::Time now) {
  const Lease& lease = pending.completed.lease;
  Job& job = lease.job->job();
  FinalsVerdict verdict =
      job.JudgePlans(lease.assignment, pending.results, pending.completed.slowdown);
  SetWorker(verdict.round, pending.completed);
  if (!verdict.round.entries.empty()) {
    WHET_RETURN_IF_ERROR(database.AddPlanRound(verdict.round, lease.job->Summary(now)));
  }
  job.AcceptPlans(lease.assignment, verdict);
  return absl::OkStatus();
}

// Stores the rounds in one transaction. REQUIRES: no round can change the verdict on another.
absl::Status StoreRounds(std::span<PendingResults* const> group, Database& database,
                         absl::Time now) {
  std::vector<Point::Verdict> verdicts;
  std::vector<Point::TrialCounts> all_counts;
  std::map<int64_t, v1::Job> summaries;
  WHET_RETURN_IF_ERROR(database.sqlite().Transaction([&]() -> absl::Status {
    for (const PendingResults* pending : group) {
      const Lease& lease = pending->completed.lease;
      const Point& point = *lease.assignment.point;
      Point::Verdict& verdict = verdicts.emplace_back(
          point.Judge(lease.assignment.batch, pending->results, pending->completed.slowdown));
      SetWorker(verdict.round, pending->completed);
      const Point::TrialCounts& counts = all_counts.emplace_back(point.Count(verdict.round));
      const auto [entry, is_new] = summaries.try_emplace(lease.job->id());
      v1::Job& summary = entry->second;
      if (is_new) summary = lease.job->Summary(now);
      summary.set_trials(summary.trials() + counts.new_trials);
      summary.set_failed_trials(summary.failed_trials() + counts.failures);
      WHET_RETURN_IF_ERROR(database.AddRound(point.id(), verdict.round, verdict.scale, summary));
    }
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < group.size(); ++i) {
    PendingResults& pending = *group[i];
    pending.completed.lease.assignment.point->Accept(verdicts[i], pending.results.error(),
                                                     pending.completed.taken);
    pending.counts = all_counts[i];
  }
  return absl::OkStatus();
}

void Finish(PendingResults& pending, const absl::Status& status) {
  pending.stored = status.ok() ? absl::StatusOr<bool>(true) : absl::StatusOr<bool>(status);
  pending.completed.lease.job->Release(pending.completed.lease.assignment, pending.counts);
}

}  // namespace

void StoreResults(std::span<PendingResults* const> all_pending, Database& database,
                  absl::Time now) {
  // Screening rounds make no records and try different schedules, so they can be judged together.
  std::vector<PendingResults*> screenings;
  std::vector<PendingResults*> singles;
  for (PendingResults* pending : all_pending) {
    pending->processed = true;
    const Lease& lease = pending->completed.lease;
    if (lease.job->ended()) {
      lease.job->Release(lease.assignment);
    } else if (lease.assignment.point != nullptr && !lease.assignment.batch.confirm) {
      screenings.push_back(pending);
    } else {
      singles.push_back(pending);
    }
  }
  if (screenings.size() > 1 && StoreRounds(screenings, database, now).ok()) {
    for (PendingResults* pending : screenings) Finish(*pending, absl::OkStatus());
  } else {
    // A round that cannot be stored must not fail the others, so each is tried alone.
    singles.insert(singles.end(), screenings.begin(), screenings.end());
  }
  for (PendingResults* pending : singles) {
    Finish(*pending, pending->completed.lease.assignment.point == nullptr
                         ? StorePlans(*pending, database, now)
                         : StoreRounds({&pending, 1}, database, now));
  }
}

}  // namespace whet
