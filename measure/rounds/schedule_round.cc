#include "measure/rounds/schedule_round.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "measure/harness/stopwatch.h"
#include "proto/median.h"
#include "proto/status.h"

namespace whet {
namespace {

using Edge = GuardedBuffer::Edge;

constexpr std::byte kOtherPoison{0x5a};
// A run of at least this length is steady enough to be a sample by itself. In a screening round,
// the run that is checked is then also the one that is timed.
constexpr double kSteadyRunUs = 4000;

// The state of one schedule in a round.
struct Trial {
  bool ok() const { return result->outcome() == v1::Measurement::OK; }

  const std::string* schedule;
  v1::Measurement* result;
  Progress::Slot* slot;
  std::optional<Callable> code;
  std::optional<Runnable> checked;  // On buffers that end at a guard.
  std::optional<Runnable> timed;    // On buffers that start at one.
  double estimate_us = 0;
  bool needs_all_checks = false;  // On hard data, and at the other guards.
};

// Whether more samples could change what the tuner makes of a candidate. It needs to know little
// about a loser, and a winner is measured again before it becomes a record.
bool NeedsSamples(const v1::Measurement& candidate, bool confirm) {
  const int count = candidate.samples_us_size();
  if (count == 0) return true;
  const std::vector<double> ratios = RatiosOf(candidate);
  const double spent_us = std::reduce(candidate.samples_us().begin(), candidate.samples_us().end());
  const double lowest = std::ranges::min(ratios);
  const bool is_plain = lowest > 1.01 || std::ranges::max(ratios) < 0.95;
  if (spent_us > count * kSteadyRunUs) {
    if (!confirm) return count < 2 && lowest < 0.99;
    if (count < 3) return count == 1 || lowest < 1.1;
    return !is_plain && (count < 5 || (count < 15 && spent_us < 60e3));
  }
  if (confirm)
    return count < 5 || (count < 15 && lowest < 1.1 && spent_us < (is_plain ? 3e3 : 30e3));
  if (count < 3) return lowest < (count == 1 ? 1.5 : 1.12) && (lowest < 1.02 || spent_us < 1e3);
  return count < 5 && Median(ratios) < 1.04 && spent_us < 5e3;
}

class ScheduleRound {
 public:
  ScheduleRound(const Bench& bench, const v1::Lease& lease, Harness& harness, const Space& space,
                v1::Results& results)
      : bench_(bench), lease_(lease), harness_(harness), space_(space), results_(results) {
    Progress::Slot* slot = bench.progress.slots.data();
    trials_.push_back({&lease.incumbent(), results.mutable_incumbent(), slot++});
    for (const std::string& schedule : lease.candidates()) {
      trials_.push_back({&schedule, results.add_candidates(), slot++});
    }
    for (Trial& trial : trials_) {
      trial.needs_all_checks = lease.confirm() && !harness.proven().contains(*trial.schedule);
    }
  }

  absl::Status Run() {
    BuildAll();
    for (Trial& trial : trials_) {
      // A candidate that is not run is not a trial, even if it has been built.
      if (trial.ok() && &trial != &incumbent() && (!incumbent().ok() || bench_.OutOfTime(1.5))) {
        trial.result->Clear();
      }
      if (!trial.ok()) continue;
      if (checks_samples_) {
        trial.estimate_us = incumbent().estimate_us;
        continue;
      }
      Verify(trial, *trial.checked, GuardedBuffer::kPoison);
      if (trial.needs_all_checks) VerifyOnHardData(trial);
      // A sample on a GPU leaves its outputs there.
      checks_samples_ = !lease_.confirm() && bench_.target.gpu.empty() &&
                        incumbent().estimate_us >= 1.25 * kSteadyRunUs;
    }
    if (!incumbent().ok()) return absl::OkStatus();
    WHET_RETURN_IF_ERROR(TimeAll());
    for (Trial& trial : trials_) {
      // Checks again at the other guards, with another alignment, and with another poison, in case
      // the first poison happened to be the right output.
      if (trial.ok() && trial.needs_all_checks) Verify(trial, *trial.timed, kOtherPoison);
      if (trial.ok() && trial.needs_all_checks) harness_.proven().insert(*trial.schedule);
      if (trial.ok() && MayRecur(trial)) bench_.kernel_cache.Keep(RequestFor(trial), *trial.code);
    }
    return absl::OkStatus();
  }

 private:
  Trial& incumbent() { return trials_.front(); }

  bool MayRecur(const Trial& trial) {
    return &trial == &incumbent() || lease_.confirm() || Median(RatiosOf(*trial.result)) < 1.03;
  }

  KernelCache::Request RequestFor(const Trial& trial) const {
    return {lease_.workload(), harness_.workload(), space_, bench_.target, *trial.schedule};
  }

  absl::Duration LimitOfOneRun() {
    const double estimate_us = incumbent().estimate_us;
    return estimate_us > 0 ? RunLimit(estimate_us) : FirstRunLimit(harness_.operations());
  }

  void BuildAll() {
    // The hard data is evaluated beside the first builds.
    const size_t first = lease_.confirm() ? 1 : 0;
    BuildInParallel(first + trials_.size(), bench_.BuildThreads(), [this, first](size_t task) {
      if (task < first) {
        harness_.HardCases();
        return;
      }
      const size_t i = task - first;
      if (i > 0 && bench_.OutOfTime()) return;
      v1::Measurement& result = *trials_[i].result;
      const int64_t start_ns = WhetNanoseconds();
      const absl::Status status = Build(trials_[i]);
      result.set_build_ms(MicrosecondsSince(start_ns) / 1e3);
      result.set_outcome(v1::Measurement::OK);
      if (!status.ok()) SetFailure(result, v1::Measurement::BUILD_ERROR, status);
    });
  }

  absl::Status Build(Trial& trial) {
    const Progress::Activity building(*trial.slot, Progress::Phase::kBuilding, kBuildLimit);
    WHET_ASSIGN_OR_RETURN(trial.code, bench_.kernel_cache.Build(RequestFor(trial)));
    WHET_ASSIGN_OR_RETURN(trial.timed,
                          harness_.Bind(*trial.code, Edge::kStart, bench_.target.threads));
    WHET_ASSIGN_OR_RETURN(trial.checked, harness_.Rebind(*trial.code, *trial.timed, Edge::kEnd));
    trial.result->set_library_version(trial.timed->call.library_version());
    return absl::OkStatus();
  }

  // Just large enough for each of `trials` that has not failed.
  absl::StatusOr<Workspace> WorkspaceFor(std::span<const Trial> trials) const {
    int64_t shared = 0;
    int64_t scratch = 0;
    for (const Trial& trial : trials) {
      if (!trial.ok()) continue;
      const Kernel& kernel = trial.code->kernel();
      shared = std::max(shared, kernel.shared_bytes.Evaluate(harness_.sizes()));
      scratch = std::max(scratch, kernel.scratch_bytes.Evaluate(harness_.sizes()));
    }
    return Workspace::Make(shared, scratch, bench_.target.threads);
  }

  void Verify(Trial& trial, const Runnable& runnable, std::byte poison) {
    const absl::StatusOr<Workspace> workspace = WorkspaceFor({&trial, 1});
    if (!workspace.ok()) {
      return SetFailure(*trial.result, v1::Measurement::BUILD_ERROR, workspace.status());
    }
    for (const auto& [name, output] : runnable.outputs) output.Fill(poison);
    absl::Status status;
    {
      const Progress::Activity running(*trial.slot, Progress::Phase::kRunning, LimitOfOneRun());
      const int64_t start_ns = WhetNanoseconds();
      status = runnable.Run(bench_.pool, *workspace);
      if (runnable.hard_case == nullptr) trial.estimate_us = MicrosecondsSince(start_ns);
    }
    Judge(trial, runnable, *workspace, status);
  }

  // `status` is that of the run.
  void Judge(Trial& trial, const Runnable& runnable, const Workspace& workspace,
             absl::Status status) {
    if (!workspace.shared.SlackIsIntact() || !workspace.scratch.SlackIsIntact()) {
      status = absl::DataLossError("wrote outside its scratch memory");
    }
    if (status.ok()) status = harness_.Check(runnable, trial.code->error_growth());
    if (!status.ok()) return SetFailure(*trial.result, v1::Measurement::WRONG_RESULT, status);
    trial.result->set_fully_checked(true);
  }

  void VerifyOnHardData(Trial& trial) {
    for (HardCase& hard_case : harness_.HardCases()) {
      if (!trial.ok()) return;
      const absl::StatusOr<Runnable> runnable =
          harness_.Rebind(*trial.code, *trial.timed, Edge::kEnd, &hard_case);
      if (!runnable.ok()) {
        return SetFailure(*trial.result, v1::Measurement::BUILD_ERROR, runnable.status());
      }
      // This poison is no NaN, which some outputs must now be.
      Verify(trial, *runnable, kOtherPoison);
    }
  }

  // Where samples are checked, all of them start from poison, so that they are timed alike.
  double Sample(Trial& trial, const Stopwatch& stopwatch) {
    if (checks_samples_) {
      for (const auto& [name, output] : trial.timed->outputs) output.Fill(GuardedBuffer::kPoison);
      stopwatch.workspace.shared.Fill(GuardedBuffer::kPoison);
      stopwatch.workspace.scratch.Fill(GuardedBuffer::kPoison);
    }
    {
      const Progress::Activity running(*trial.slot, Progress::Phase::kRunning,
                                       LimitOfOneRun() + absl::Microseconds(4 * trial.estimate_us));
      trial.estimate_us = stopwatch.SampleUs(
          *trial.timed, std::max(trial.estimate_us, checks_samples_ ? kSteadyRunUs : 0));
    }
    if (!trial.result->fully_checked()) {
      Judge(trial, *trial.timed, stopwatch.workspace, absl::OkStatus());
    }
    return trial.estimate_us;
  }

  // Times the incumbent between two candidates, or beside one, or alone.
  void TimeBesideIncumbent(std::span<Trial* const> candidates, const Stopwatch& stopwatch) {
    if (!candidates.empty()) Sample(*candidates[0], stopwatch);
    const double incumbent_us = Sample(incumbent(), stopwatch);
    if (candidates.size() > 1) Sample(*candidates[1], stopwatch);
    incumbent().result->add_samples_us(incumbent_us);
    for (Trial* candidate : candidates) {
      if (!candidate->ok()) continue;
      candidate->result->add_samples_us(candidate->estimate_us);
      candidate->result->add_incumbent_samples_us(incumbent_us);
    }
    // A round of long runs has few samples, and one disturbed calibration would be its median.
    const int calibrations = incumbent_us < kSteadyRunUs ? 1 : 5;
    for (int i = 0; i < calibrations; ++i) calibrations_us_.push_back(CalibrationUs());
  }

  absl::Status TimeAll() {
    WHET_ASSIGN_OR_RETURN(Workspace workspace, WorkspaceFor(trials_));
    const Stopwatch stopwatch = {
        bench_.pool, bench_.target.threads, std::move(workspace),
        SurroundingsIn(lease_.model_weight_bytes(), harness_.constant_bytes(), Machine(),
                       LastLevelCacheBytes())};

    std::vector<Trial*> candidates;
    for (Trial& trial : std::span(trials_).subspan(1)) {
      if (trial.ok()) candidates.push_back(&trial);
    }
    // The first run on these buffers would be slow, and the first candidate would pay for it.
    if (!checks_samples_) Sample(incumbent(), stopwatch);
    while (!candidates.empty()) {
      for (size_t i = 0; i < candidates.size(); i += 2) {
        if (!candidates[i]->result->fully_checked() && bench_.OutOfTime(1.5)) {
          for (Trial* late : std::span(candidates).subspan(i)) late->result->Clear();
          break;
        }
        TimeBesideIncumbent(std::span(candidates).subspan(i, i + 1 < candidates.size() ? 2 : 1),
                            stopwatch);
      }
      std::erase_if(candidates, [&](const Trial* candidate) {
        return !candidate->ok() || !NeedsSamples(*candidate->result, lease_.confirm());
      });
      std::ranges::reverse(candidates);
    }
    const int least_to_confirm = incumbent().estimate_us < kSteadyRunUs ? 5 : 3;
    while (incumbent().result->samples_us_size() < (lease_.confirm() ? least_to_confirm : 1)) {
      TimeBesideIncumbent({}, stopwatch);
    }
    results_.set_calibration_us(Median(calibrations_us_));
    return absl::OkStatus();
  }

  // The caches are this machine's, even for a generic target.
  Target Machine() const {
    static const Target kHost = HostTarget();
    Target machine = kHost;
    machine.threads = bench_.target.threads;
    return machine;
  }

  const Bench& bench_;
  const v1::Lease& lease_;
  Harness& harness_;
  const Space& space_;
  v1::Results& results_;
  std::vector<Trial> trials_;    // The incumbent's is the first.
  bool checks_samples_ = false;  // A candidate's first sample is the run that is checked.
  std::vector<double> calibrations_us_;
};

}  // namespace

absl::StatusOr<v1::Results> MeasureSchedules(const Bench& bench, const v1::Lease& lease,
                                             Harness& harness, const Space& space) {
  v1::Results results;
  WHET_RETURN_IF_ERROR(ScheduleRound(bench, lease, harness, space, results).Run());
  return results;
}

}  // namespace whet
