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
#include "tuner/job_points.h"
#include "tuner/outline.h"
#include "tuner/plan_finals.h"

namespace whet {

// How much of its time or its trials the job has used, whichever is more: from 0 to about 1.
double BudgetShare(const v1::Job& job);

class Job {
 public:
  // `summary` has the limits, and the progress so far if the job is being resumed. `known` answers
  // outline.request. The job calls `open` here, and later from Next.
  static absl::StatusOr<std::unique_ptr<Job>> Make(v1::Job summary, JobOutline outline,
                                                   const v1::LookupResponse& known,
                                                   PointOpener open, uint64_t seed);

  int64_t id() const { return summary_.id(); }
  void set_id(int64_t id) { summary_.set_id(id); }
  int priority() const { return summary_.priority(); }
  const Target& target() const { return outline_.target; }
  // The backends whose libraries a worker must have.
  std::vector<std::string> libraries() const { return outline_.scope.Libraries(); }
  bool ended() const { return HasEnded(summary_); }
  v1::Job Summary(absl::Time now) const;
  // The infinite future before the first batch, or without a time limit.
  absl::Time deadline() const;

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
  void End(v1::Job::State state, const std::string& message, absl::Time now);

 private:
  Job(v1::Job summary, JobOutline outline, Evidence evidence, PointOpener open, uint64_t seed);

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

  v1::Job summary_;
  const JobOutline outline_;
  JobPoints points_;
  Finals finals_;
  Random random_;

  Outlook outlook_;
  std::vector<double> default_weights_;  // By point, in outlook_.fallback.
  std::vector<double> fastest_weights_;  // And in outlook_.fastest.
  double surveyed_at_ = 0;               // These two are shares of the budget.
  std::optional<double> probing_since_;
  bool probing_done_ = false;
  int heat_tries_left_;
  bool heat_under_way_ = false;
  absl::Duration finals_time_;  // Kept back from the search.
  bool search_over_ = false;
  int final_leases_ = 0;

  std::optional<absl::Time> start_;  // As if the job had run without a break.
  int batches_under_way_ = 0;
  bool final_under_way_ = false;
  int64_t trials_under_way_ = 0;
  double least_progress_ = 0;
};

}  // namespace whet
