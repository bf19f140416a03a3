#include "tuner/jobs/job.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "database/planning/stored.h"
#include "proto/status.h"

namespace whet {
namespace {

// These are shares of the budget. Probing starts after some tuning, which shows what tuning gains.
constexpr double kProbingStarts = 0.1;
constexpr double kMostProbing = 0.25;
// While no probe has won, and no library may.
constexpr double kMostFruitlessProbing = 0.15;
constexpr double kReplanInterval = 0.05;
constexpr double kUsualForFinals = 0.12;
constexpr double kMostForFinals = 0.5;
constexpr double kMostForClosing = 0.1;
// An interrupted job has its finals only if they take no longer.
constexpr absl::Duration kLongestInterruption = absl::Seconds(10);
// For the batch in hand.
constexpr absl::Duration kTimeToStopSearch = absl::Seconds(2);

// A lease can be lost or come back empty, so these rounds are tried more than once.
constexpr int kMostRescalingLeases = 2;
constexpr int kMostFinalLeases = 5;
constexpr int kMostMilestones = 64;

double ShareOf(int64_t used, int64_t limit) {
  return limit > 0 ? static_cast<double>(used) / static_cast<double>(limit) : 0;
}

}  // namespace

double BudgetShare(const v1::Job& job) {
  return std::max(ShareOf(job.trials(), job.trial_limit()),
                  ShareOf(job.elapsed_ms(), job.time_limit_ms()));
}

Job::Job(JobState& state, ParsedJob parsed, Evidence evidence, PointOpener open, uint64_t seed)
    : state_(state),
      summary_(state.summary()),
      parsed_(std::move(parsed)),
      points_(parsed_, evidence, std::move(open)),
      finals_(parsed_.alternatives, parsed_.target, std::move(evidence.stored_plan)),
      random_(seed) {}

absl::StatusOr<std::unique_ptr<Job>> Job::Make(JobState& state, ParsedJob parsed,
                                               const v1::LookupResponse& known, PointOpener open,
                                               uint64_t seed) {
  std::unique_ptr<Job> job(
      new Job(state, std::move(parsed), EvidenceOf(known), std::move(open), seed));
  WHET_RETURN_IF_ERROR(job->Replan(0, /*probing=*/false));
  return job;
}

absl::Duration Job::Elapsed(absl::Time now) const {
  return state_.running() ? now - start_ : absl::Milliseconds(summary_.elapsed_ms());
}

absl::Time Job::deadline() const {
  if (!state_.running() || summary_.time_limit_ms() == 0) return interrupted_until_;
  return std::min(interrupted_until_, start_ + absl::Milliseconds(summary_.time_limit_ms()));
}

bool Job::outlasts_deadline() const {
  if (state_.phase() == JobPhase::kInFinal) return finals_.rounds() == 0;
  if (final_leases_ == 0 && finals_time_ > absl::ZeroDuration() && HasUntestedGains()) return true;
  return batches_under_way_ > 0 && !has_results_;
}

// Whether builds would use something of this job's that has not been timed as a whole.
bool Job::HasUntestedGains() const {
  return finals_.rounds() == 0 && points_.HasNewRecords() &&
         points_.Sum(fastest_weights_).best_us < 0.999 * points_.Sum(default_weights_).default_us;
}

// The share of the search's budget that is spent. That budget excludes the time for the finals.
double Job::Progress(absl::Time now) const {
  return std::max({least_progress_, ShareOf(summary_.trials(), summary_.trial_limit()),
                   ShareOf(absl::ToInt64Milliseconds(Elapsed(now)),
                           summary_.time_limit_ms() -
                               absl::ToInt64Milliseconds(finals_time_ + closing_time_))});
}

int64_t Job::TrialsLeft() const {
  if (summary_.trial_limit() == 0) return std::numeric_limits<int64_t>::max();
  return std::max<int64_t>(0, summary_.trial_limit() - summary_.trials() - trials_under_way_);
}

v1::Job Job::Summary(absl::Time now) const {
  v1::Job summary = summary_;
  summary.set_elapsed_ms(absl::ToInt64Milliseconds(Elapsed(now)));
  const JobPoints::Totals totals = points_.Sum(default_weights_);
  summary.set_points(totals.points);
  summary.set_points_with_record(totals.with_record);
  summary.set_default_us(totals.default_us);
  summary.set_best_us(points_.Sum(fastest_weights_).best_us);
  return summary;
}

void Job::NoteMilestone(absl::Time now) {
  const JobPoints::Totals totals = points_.Sum(fastest_weights_);
  auto& milestones = *summary_.mutable_milestones();
  const int64_t elapsed_ms = absl::ToInt64Milliseconds(Elapsed(now));
  if (totals.with_record < totals.points || totals.points == 0) return;
  // The spacing grows with the time, so that it stays even when every other milestone is dropped.
  if (!milestones.empty() && !state_.ended() &&
      elapsed_ms - milestones.rbegin()->elapsed_ms() <= elapsed_ms / kMostMilestones) {
    return;
  }
  if (milestones.size() >= kMostMilestones) {
    for (int i = 1; i < kMostMilestones / 2; ++i) milestones[i] = milestones[2 * i];
    milestones.DeleteSubrange(kMostMilestones / 2, milestones.size() - kMostMilestones / 2);
  }
  v1::Job::Milestone& milestone = *milestones.Add();
  milestone.set_elapsed_ms(elapsed_ms);
  milestone.set_trials(summary_.trials());
  milestone.set_best_us(totals.best_us);
}

// Plans again from all that is known, and shares the budget out accordingly.
absl::Status Job::Replan(double progress, bool probing) {
  const Alternatives& alternatives = parsed_.alternatives;
  replanned_at_ = progress;
  if (parsed_.only_times_rivals) {
    default_weights_ = fastest_weights_ = std::vector(alternatives.points.size(), 1.0);
    return points_.SetWeights(default_weights_, std::vector(alternatives.points.size(), 0.0));
  }
  PlanEstimates estimates = EstimatePlans(alternatives, points_.Times(), probing);
  std::vector<double> required = PointWeights(alternatives, estimates.fallback);
  std::vector<double> fastest = PointWeights(alternatives, estimates.fastest);
  std::vector<double> budget_weights = PointWeights(alternatives, estimates.hopeful);
  for (size_t i = 0; i < budget_weights.size(); ++i) {
    budget_weights[i] =
        progress < kDescentStarts ? std::max(budget_weights[i], fastest[i]) : fastest[i];
  }
  WHET_RETURN_IF_ERROR(points_.Open(estimates.probes));
  WHET_RETURN_IF_ERROR(points_.SetWeights(required, budget_weights));
  estimates_ = std::move(estimates);
  default_weights_ = std::move(required);
  fastest_weights_ = std::move(fastest);
  ReserveTime();
  return absl::OkStatus();
}

// Zero if the model needs no finals, or if some required point has no record yet.
FinalsCost Job::CostOfFinals() const {
  const JobPoints::Totals totals = points_.Sum(default_weights_);
  if (parsed_.only_times_rivals || totals.with_record < totals.points) return {};
  return finals_.CostFor(
      std::ranges::max(estimates_.fallback, estimates_.fastest, {}, &Cover::size), totals.best_us,
      parsed_.weight_bytes);
}

// Short of time, the finals have fewer plans. They are left out only if two would not fit.
void Job::ReserveTime() {
  const absl::Duration limit = summary_.time_limit_ms() > 0
                                   ? absl::Milliseconds(summary_.time_limit_ms())
                                   : absl::InfiniteDuration();
  const FinalsCost cost = CostOfFinals();
  finals_fit_ = cost.least() <= kMostForFinals * limit;
  finals_time_ = finals_fit_ ? std::clamp(kUsualForFinals * limit, cost.least(), cost.ample())
                             : absl::ZeroDuration();
  closing_time_ =
      std::min(points_.ClosingTime(finals_time_ > absl::ZeroDuration()), kMostForClosing * limit);
}

// A failure to open points changes nothing and is ignored here. Storing a round will meet it again.
void Job::AdvancePhase(double progress) {
  if (points_.RequiredLibraryHasFailed()) Replan(progress, /*probing=*/false).IgnoreError();
  if (!points_.AllMeasuredOrFailed()) return;
  if (state_.phase() == JobPhase::kCovering && progress >= kProbingStarts) {
    state_.On(JobEvent::kProbingDue);
    ReserveTime();
    probing_since_ = progress;
  }
  if (state_.phase() == JobPhase::kProbing) {
    // Only whole models can tell whether another cover is faster, so without finals none is tried.
    // Nothing is searched on a GPU, so there probing is most of the work.
    const bool is_fruitless =
        estimates_.hopeful == estimates_.fallback && parsed_.scope.Libraries().empty();
    double most = is_fruitless ? kMostFruitlessProbing : kMostProbing;
    if (!parsed_.target.gpu.empty()) most = 1;
    const bool spent = progress > std::min(probing_since_ + most, kDescentStarts) ||
                       TrialsLeft() == 0 || !finals_fit_;
    Replan(progress, /*probing=*/!spent).IgnoreError();
    if (spent || estimates_.probes.empty()) state_.On(JobEvent::kProbed);
  } else if (progress >= replanned_at_ + kReplanInterval) {
    Replan(progress, /*probing=*/false).IgnoreError();
  }
}

std::optional<Job::Assignment> Job::NextSearching(absl::Time now, const v1::Worker& worker) {
  while (true) {
    const double progress = Progress(now);
    AdvancePhase(progress);
    if (state_.phase() == JobPhase::kRescalingDue) {
      if (std::optional<Assignment> rescaling = NextRescaling(now)) return rescaling;
      // The round is not retried: the time left only shrinks, so it would be skipped later too.
      state_.On(JobEvent::kRescalingOver);
    }
    const absl::Time until = deadline() - finals_time_ - closing_time_;
    if (std::optional<JobPoints::Work> work =
            points_.Next({now, until, progress, TrialsLeft(), worker.libraries()}, random_)) {
      return Assignment{work->point, std::move(work->batch), nullptr, work->finish_by};
    }
    // Another job may be measuring what this one waits for.
    if (now < until && (batches_under_way_ > 0 || points_.IsConfirming())) return std::nullopt;
    // When a phase runs out of work, the next one starts early.
    if (progress >= kCrossTimingStarts) {
      state_.On(JobEvent::kSearchOver);
      return std::nullopt;
    }
    least_progress_ = progress < kProbingStarts  ? kProbingStarts
                      : progress < kLayoutsFixed ? kLayoutsFixed
                                                 : kCrossTimingStarts;
  }
}

std::optional<Job::Assignment> Job::NextFinal(absl::Time now, const v1::Worker& worker) {
  if (parsed_.only_times_rivals) return std::nullopt;
  if (final_leases_ == 0) {
    if (std::optional<JobPoints::Work> work =
            points_.NextClosing({now, deadline() - finals_time_, 1, 0, worker.libraries()},
                                /*has_finals=*/finals_time_ > absl::ZeroDuration())) {
      return Assignment{work->point, std::move(work->batch), nullptr, work->finish_by};
    }
  }
  if (++final_leases_ > kMostFinalLeases || !Replan(1, /*probing=*/false).ok()) return std::nullopt;
  const FinalsCost cost = CostOfFinals();
  const absl::Duration left = deadline() - now;
  if (cost.least() == absl::ZeroDuration()) return std::nullopt;
  // Nothing that the search has found is used without a first round, even if that ends late.
  const bool is_owed = final_leases_ == 1 && finals_fit_ && HasUntestedGains();
  if (!is_owed && left < (finals_.rounds() == 0 ? cost.least() : 2 * cost.per_plan)) {
    return std::nullopt;
  }
  // Time is kept for a second round if three plans still fit into the first.
  absl::Duration time = std::max(left, cost.least());
  if (finals_.rounds() > 0) {
    time = left;
  } else if (left > cost.least() + 3.5 * cost.per_plan) {
    time = std::min(0.7 * left, left - 2.5 * cost.per_plan);
  }
  const auto finalists =
      NextFinalists(points_.DefaultRecordsOf(estimates_.fallback), cost.PlansWithin(time));
  if (finalists->empty()) return std::nullopt;
  return Assignment{.finalists = finalists, .finish_by = now + std::min(2 * cost.ample(), time)};
}

// A model with a stored plan needs no such round: its records are on one scale already.
std::optional<Job::Assignment> Job::NextRescaling(absl::Time now) {
  if (++rescaling_leases_ > kMostRescalingLeases || finals_.had_stored_plan() ||
      estimates_.hopeful == estimates_.fallback || Progress(now) > kDescentStarts) {
    return std::nullopt;
  }
  const FinalsCost cost = CostOfFinals();
  const absl::Duration time = std::max(cost.least(), 0.6 * finals_time_);
  if (finals_time_ == absl::ZeroDuration() || deadline() - now < finals_time_ + 3 * time) {
    return std::nullopt;
  }
  const auto finalists = NextFinalists(/*untuned=*/{}, cost.PlansWithin(time));
  if (finalists->size() < 2) return std::nullopt;
  // Rough times will do, so each plan gets fewer runs than in the finals.
  const absl::Duration enough =
      cost.loading + 0.6 * static_cast<double>(finalists->size()) * cost.per_plan;
  return Assignment{.finalists = finalists, .finish_by = now + 1.2 * enough, .is_rescaling = true};
}

std::shared_ptr<const std::vector<Finalist>> Job::NextFinalists(const std::vector<Record>& untuned,
                                                                int most) {
  return std::make_shared<const std::vector<Finalist>>(finals_.NextRound(
      BestTimes(points_.Times()), estimates_.fallback,
      [&](const Cover& cover) { return points_.RecordsOf(cover); }, untuned, most));
}

std::optional<Job::Assignment> Job::Next(absl::Time now, const v1::Worker& worker) {
  if (state_.phase() == JobPhase::kReady) {
    start_ = now - Elapsed(now);
    state_.On(JobEvent::kFirstRequest);
  }
  if (state_.phase() == JobPhase::kInFinal) return std::nullopt;
  NoteMilestone(now);
  std::optional<Assignment> assignment;
  if (!state_.in_finals()) assignment = NextSearching(now, worker);
  if (state_.in_finals()) assignment = NextFinal(now, worker);
  if (assignment) {
    ++batches_under_way_;
    trials_under_way_ += assignment->batch.new_trials;
    if (assignment->point == nullptr) state_.On(JobEvent::kRoundOut);
  } else if (state_.in_finals() && batches_under_way_ == 0) {
    Finish(now);
  }
  return assignment;
}

v1::Lease Job::LeaseFor(const Assignment& assignment, absl::Time now) const {
  v1::Lease lease;
  lease.set_target(parsed_.target.ToString());
  if (assignment.finish_by != absl::InfiniteFuture()) {
    lease.set_time_limit_ms(
        std::max<int64_t>(1, absl::ToInt64Milliseconds(assignment.finish_by - now)));
  }
  if (assignment.point == nullptr) {
    *lease.mutable_models() = finals_.Describe(*assignment.finalists);
    return lease;
  }
  const PointKey& key = assignment.point->key();
  lease.set_target(key.target);
  lease.set_workload(key.key);
  lease.mutable_sizes()->insert(key.sizes.begin(), key.sizes.end());
  lease.set_incumbent(assignment.batch.incumbent.ToString());
  for (const Schedule& candidate : assignment.batch.candidates) {
    lease.add_candidates(candidate.ToString());
  }
  lease.set_confirm(assignment.batch.confirm);
  const auto looped = parsed_.turn_weight_bytes.find(key.key);
  lease.set_model_weight_bytes(looped != parsed_.turn_weight_bytes.end() ? looped->second
                                                                         : parsed_.weight_bytes);
  return lease;
}

void Job::Release(const Assignment& assignment, const Point::TrialCounts& counts) {
  if (assignment.point != nullptr) {
    assignment.point->Release(assignment.batch);
  } else if (state_.phase() ==
             (assignment.is_rescaling ? JobPhase::kRescaling : JobPhase::kInFinal)) {
    state_.On(JobEvent::kRoundBack);
  }
  --batches_under_way_;
  has_results_ = true;
  trials_under_way_ -= assignment.batch.new_trials;
  summary_.set_trials(summary_.trials() + counts.new_trials);
  summary_.set_failed_trials(summary_.failed_trials() + counts.failures);
}

FinalsVerdict Job::JudgePlans(const Assignment& assignment, const v1::Results& results,
                              double slowdown) const {
  FinalsVerdict verdict = finals_.Judge(*assignment.finalists, results, slowdown);
  if (assignment.is_rescaling) verdict.round.winner.reset();
  if (!verdict.corrections.empty()) {
    verdict.round.units_us = points_.CorrectedUnits(verdict.corrections, verdict.correction);
  }
  return verdict;
}

void Job::AcceptPlans(const Assignment& assignment, const FinalsVerdict& verdict) {
  points_.Rescale(verdict.round.units_us, verdict.correction);
  if (assignment.is_rescaling) {
    if (state_.phase() == JobPhase::kRescaling) state_.On(JobEvent::kRescalingOver);
    replanned_at_ = -1;
    return;
  }
  finals_.Accept(*assignment.finalists, verdict);
  if (const std::optional<int>& winner = verdict.round.winner) {
    summary_.set_measured_us(verdict.round.entries[*winner].plan.measured_us());
  }
}

bool Job::Interrupt(absl::Time now) {
  if (!state_.running() || parsed_.only_times_rivals ||
      interrupted_until_ != absl::InfiniteFuture() || !Replan(1, /*probing=*/false).ok() ||
      !HasUntestedGains()) {
    return false;
  }
  const absl::Duration finals = CostOfFinals().least();
  const absl::Duration closing = points_.ClosingTime(finals > absl::ZeroDuration());
  if (finals + closing == absl::ZeroDuration() || finals > kLongestInterruption) return false;
  finals_time_ = finals;
  interrupted_until_ = now + kTimeToStopSearch + std::min(finals + closing, kLongestInterruption);
  if (!state_.in_finals()) state_.On(JobEvent::kSearchOver);
  return true;
}

absl::Status Job::StoreMixOutcome(Database& database) const {
  if (parsed_.mix_tag.empty()) return absl::OkStatus();
  const JobPoints::Totals totals = points_.Sum(default_weights_);
  MixOutcome outcome =
      totals.with_record < totals.points ? MixOutcome::kPartial : MixOutcome::kComplete;
  if (!totals.fault.empty()) outcome = MixOutcome::kFailed;
  return NoteMixOutcome(database.sqlite(), parsed_.mix_owner, parsed_.mix_tag, outcome);
}

void Job::Finish(absl::Time now) {
  const JobPoints::Totals totals = points_.Sum(default_weights_);
  if (!totals.fault.empty()) {
    End(v1::Job::FAILED, totals.fault, now);
    return;
  }
  if (interrupted_until_ != absl::InfiniteFuture()) return End(v1::Job::CANCELLED, "", now);
  std::string message;
  if (totals.with_record < totals.points) {
    message = Cat(TrialsLeft() > 0 ? "time" : "trials", " ran out before ",
                  totals.points - totals.with_record, " of ", totals.points,
                  " workloads and sizes had a record: tune again to go on");
  } else if (points_.AllExhausted()) {
    message = "ended early, with no untried schedule left to find";
  }
  End(v1::Job::DONE, message, now);
}

void Job::End(v1::Job::State outcome, const std::string& message, absl::Time now) {
  summary_.set_elapsed_ms(absl::ToInt64Milliseconds(Elapsed(now)));
  state_.End(outcome, message);
  if (const std::optional<Finalist>& champion = finals_.champion()) {
    fastest_weights_ = PointWeights(parsed_.alternatives, champion->plan.cover);
  }
  NoteMilestone(now);
}

}  // namespace whet
