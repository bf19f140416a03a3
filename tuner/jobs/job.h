// Spends one model's budget.
//
// First every point of the default cover gets a record. Then other layouts, fusions and libraries
// are probed (plan_explorer.h), and the points of the most promising covers are tuned
// (job_points.h). Last, the best few plans are timed as wholes (plan_finals.h). A heat, which is
// such a round without a winner, follows the probing, so that no budget goes to an alternative that
// only had a lucky moment.
#pragma once

#include <cstdint>
#include <map>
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

// How much of its time or its trials the job has used, whichever is more: from 0 to about 1.
double BudgetShare(const v1::Job& job);

class Job {
 public:
  // `state` must outlive the job, which moves it through the phases of the search. Its summary has
  // the limits, and any progress so far. `known` answers parsed.request. The job calls `open`
  // here, and later from Next.
  static absl::StatusOr<std::unique_ptr<Job>> Make(JobState& state, ParsedJob parsed,
                                                   const v1::LookupResponse& known,
                                                   PointOpener open, uint64_t seed);

  v1::Job Summary(absl::Time now) const;
  // The infinite future before the first batch, or without a time limit.
  absl::Time deadline() const;
  // However little time a job has, it gets the results of one round.
  bool awaits_first_results() const { return batches_under_way_ > 0 && !has_results_; }

  struct Assignment {
    // A round at one point, or else, with a null `point`, a round of whole models.
    std::shared_ptr<Point> point;
    Batch batch;
    std::shared_ptr<const std::vector<Finalist>> finalists;
    absl::Time finish_by;
    bool is_heat = false;
  };
  // Nothing if there is no work until a batch comes back, or if the job has just ended.
  std::optional<Assignment> Next(absl::Time now, const v1::Worker& worker);
  // All of the lease but its id and its expiry.
  v1::Lease LeaseFor(const Assignment& assignment, absl::Time now) const;
  // Every assignment must be handed back, with what it added if it was measured.
  void Release(const Assignment& assignment, const Point::Tally& tally = {});

  // As Point::Judge and Point::Accept, for a round of whole models. One without entries is not to
  // be stored, but is accepted all the same.
  FinalsVerdict JudgePlans(const Assignment& assignment, const v1::Results& results,
                           double slowdown) const;
  void AcceptPlans(const Assignment& assignment, const FinalsVerdict& verdict);
  // The key of a plan that should no longer stand: the job has bettered its records, but ended
  // before it could time them as a whole.
  std::optional<std::string> OutdatedPlan() const;

  // Ends the job as done, or as failed if some point could not be measured at all.
  void Finish(absl::Time now);
  void End(v1::Job::State outcome, const std::string& message, absl::Time now);

 private:
  Job(JobState& state, ParsedJob parsed, Evidence evidence, PointOpener open, uint64_t seed);

  absl::Duration Elapsed(absl::Time now) const;
  double Progress(absl::Time now) const;
  int64_t TrialsLeft() const;
  absl::Duration FinalsTime() const;
  absl::Status Reconsider(double progress, bool probing);
  void Steer(double progress);
  void NoteMilestone(absl::Time now);
  std::optional<Assignment> NextSearching(absl::Time now, const v1::Worker& worker);
  std::optional<Assignment> NextFinal(absl::Time now);
  std::optional<Assignment> NextHeat(absl::Time now);
  std::shared_ptr<const std::vector<Finalist>> NextFinalists(const std::vector<Record>& untuned);

  JobState& state_;
  v1::Job& summary_;  // That of `state_`.
  const ParsedJob parsed_;
  JobPoints points_;
  Finals finals_;
  Random random_;

  PlanEstimates estimates_;
  std::vector<double> default_weights_;  // By point, in estimates_.fallback.
  std::vector<double> fastest_weights_;  // And in estimates_.fastest.
  double surveyed_at_ = 0;               // These two are shares of the budget.
  double probing_since_ = 0;
  absl::Duration finals_time_;  // Kept back from the search.
  int heat_leases_ = 0;
  int final_leases_ = 0;

  absl::Time start_;  // While it is running: as if it had run without a break.
  int batches_under_way_ = 0;
  bool has_results_ = false;  // Some round has come back, or was lost, since it was loaded.
  int64_t trials_under_way_ = 0;
  double least_progress_ = 0;
};

}  // namespace whet
