// Spends one model's budget.
//
// First every point of the default cover gets a record. Then other layouts, fusions and libraries
// are probed (plan_explorer.h), and the points of the most promising covers are tuned
// (job_points.h). Last, the best few plans are timed as whole models (plan_finals.h). After the
// probing comes a *rescaling* round: it times whole models too, but stores no winner. Its step
// times put all records on one scale, so that no budget goes to an alternative with a lucky timing.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "proto/whet.pb.h"
#include "tuner/jobs/job_points.h"
#include "tuner/jobs/job_state.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/jobs/plan_finals.h"

namespace whet {

// The share of its time or its trials that the job has used, whichever is more. It may exceed 1.
double BudgetShare(const v1::Job& job);

class Job {
 public:
  // `state` must outlive the job, which moves it through the phases of the search. Its summary has
  // the limits, and any progress so far. `known` is the response to parsed.request. The job calls
  // `open` here, and later from Next.
  static absl::StatusOr<std::unique_ptr<Job>> Make(JobState& state, ParsedJob parsed,
                                                   const v1::LookupResponse& known,
                                                   PointOpener open, uint64_t seed);

  v1::Job Summary(absl::Time now) const;
  // The infinite future before the first batch, or without a time limit.
  absl::Time deadline() const;
  // However little time a job has, it gets the results of one round, and of its first final.
  bool outlasts_deadline() const;

  struct Assignment {
    // A round at one point, or if `point` is null, a round of whole models.
    std::shared_ptr<Point> point;
    Batch batch;
    std::shared_ptr<const std::vector<Finalist>> finalists;
    absl::Time finish_by;
    bool is_rescaling = false;
  };
  // Returns nothing if there is no work until a batch comes back, or if the job has just ended.
  std::optional<Assignment> Next(absl::Time now, const v1::Worker& worker);
  // Fills in every field but the id and the expiry.
  v1::Lease LeaseFor(const Assignment& assignment, absl::Time now) const;
  // Must be called for every assignment, with the trials that it added if it was measured.
  void Release(const Assignment& assignment, const Point::TrialCounts& counts = {});

  // As Point::Judge and Point::Accept, for a round of whole models. A verdict without entries must
  // not be stored, but must still be accepted.
  FinalsVerdict JudgePlans(const Assignment& assignment, const v1::Results& results,
                           double slowdown) const;
  void AcceptPlans(const Assignment& assignment, const FinalsVerdict& verdict);

  // Ends the search, so that the job is cancelled once it has timed what it found against the
  // untuned model. If there is no need or that would take long, returns false, and the caller ends
  // it.
  bool Interrupt(absl::Time now);

  // Tells the database how far the job's mix was tuned, if it has one. REQUIRES: it has ended.
  absl::Status StoreMixOutcome(Database& database) const;

  // Ends the job as done, or as failed if some point could not be measured at all.
  void Finish(absl::Time now);
  void End(v1::Job::State outcome, const std::string& message, absl::Time now);

 private:
  Job(JobState& state, ParsedJob parsed, Evidence evidence, PointOpener open, uint64_t seed);

  absl::Duration Elapsed(absl::Time now) const;
  double Progress(absl::Time now) const;
  int64_t TrialsLeft() const;
  FinalsCost CostOfFinals() const;
  void ReserveTime();
  bool HasUntestedGains() const;
  absl::Status Replan(double progress, bool probing);
  void AdvancePhase(double progress);
  void NoteMilestone(absl::Time now);
  std::optional<Assignment> NextSearching(absl::Time now, const v1::Worker& worker);
  std::optional<Assignment> NextFinal(absl::Time now, const v1::Worker& worker);
  std::optional<Assignment> NextRescaling(absl::Time now);
  std::shared_ptr<const std::vector<Finalist>> NextFinalists(const std::vector<Record>& untuned,
                                                             int most);

  JobState& state_;
  v1::Job& summary_;  // That of `state_`.
  const ParsedJob parsed_;
  JobPoints points_;
  Finals finals_;
  Random random_;

  PlanEstimates estimates_;
  std::vector<double> default_weights_;  // By point, in estimates_.fallback.
  std::vector<double> fastest_weights_;  // And in estimates_.fastest.
  double replanned_at_ = 0;              // These two are shares of the budget.
  double probing_since_ = 0;
  // These two are reserved out of the time limit.
  absl::Duration finals_time_;
  absl::Duration closing_time_;
  bool finals_fit_ = true;
  absl::Time interrupted_until_ = absl::InfiniteFuture();  // The deadline, once it is interrupted.
  int rescaling_leases_ = 0;
  int final_leases_ = 0;

  absl::Time start_;  // While running: when it would have started, had it never been unloaded.
  int batches_under_way_ = 0;
  bool has_results_ = false;  // Some round has come back, or was lost, since it was loaded.
  int64_t trials_under_way_ = 0;
  double least_progress_ = 0;
};

}  // namespace whet
