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
};

// Whether more samples could change what the tuner makes of a candidate. It needs to know little
// about a loser, and a winner is measured again before it becomes a record.
bool NeedsSamples(const v1::Measurement& candidate, bool confirm) {
  const int count = candidate.samples_us_size();
  if (count == 0) return true;
  const std::vector<double> ratios = RatiosOf(candidate);
  const double spent_us = std::reduce(candidate.samples_us().begin(), candidate.samples_us().end());
  const double lowest = std::ranges::min(ratios);
  if (confirm) return count < 5 || (count < 15 && lowest < 1.1 && spent_us < 60e3);
  if (count < 3) return lowest < (count == 1 ? 1.5 : 1.12);
  return count < 5 && Median(ratios) < 1.04 && spent_us < 15e3;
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
  }

  absl::Status Run() {
    BuildAll();
    for (Trial& trial : trials_) {
      // A candidate that is not run is not a trial, even if it has been built.
      if (trial.ok() && &trial != &incumbent() && (!incumbent().ok() || bench_.OutOfTime(1.5))) {
        trial.result->Clear();
      }
      if (trial.ok()) Verify(trial, *trial.checked, GuardedBuffer::kPoison);
      if (lease_.confirm()) VerifyOnHardData(trial);
    }
    if (!incumbent().ok()) return absl::OkStatus();
    WHET_RETURN_IF_ERROR(TimeAll());
    for (Trial& trial : trials_) {
      // Checks again at the other guards, with another alignment, and with another poison, in case
      // the first poison happened to be the right output.
      if (trial.ok() && lease_.confirm()) Verify(trial, *trial.timed, kOtherPoison);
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
    if (!workspace->shared.SlackIsIntact() || !workspace->scratch.SlackIsIntact()) {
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

  double Sample(Trial& trial, const Stopwatch& stopwatch) {
    const Progress::Activity running(*trial.slot, Progress::Phase::kRunning,
                                     LimitOfOneRun() + absl::Microseconds(4 * trial.estimate_us));
    trial.estimate_us = stopwatch.SampleUs(*trial.timed, trial.estimate_us);
    return trial.estimate_us;
  }

  // Times the incumbent between two candidates, or beside one, or alone.
  void TimeBesideIncumbent(std::span<Trial* const> candidates, const Stopwatch& stopwatch) {
    if (!candidates.empty())
      candidates[0]->result->add_samples_us(Sample(*candidates[0], stopwatch));
    const double incumbent_us = Sample(incumbent(), stopwatch);
    if (candidates.size() > 1)
      candidates[1]->result->add_samples_us(Sample(*candidates[1], stopwatch));
    incumbent().result->add_samples_us(incumbent_us);
    for (Trial* candidate : candidates) candidate->result->add_incumbent_samples_us(incumbent_us);
    calibrations_us_.push_back(CalibrationUs());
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
    Sample(incumbent(), stopwatch);
    while (!candidates.empty()) {
      for (size_t i = 0; i < candidates.size(); i += 2) {
        TimeBesideIncumbent(std::span(candidates).subspan(i, i + 1 < candidates.size() ? 2 : 1),
                            stopwatch);
      }
      std::erase_if(candidates, [&](const Trial* candidate) {
        return !NeedsSamples(*candidate->result, lease_.confirm());
      });
      std::ranges::reverse(candidates);
    }
    while (incumbent().result->samples_us_size() < (lease_.confirm() ? 5 : 1)) {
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
  std::vector<Trial> trials_;  // The incumbent's is the first.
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
