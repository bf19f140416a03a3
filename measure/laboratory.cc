#include "measure/laboratory.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/runtime/cpu.h"
#include "measure/cores.h"
#include "measure/host_memory.h"
#include "measure/stopwatch.h"
#include "proto/median.h"
#include "proto/status.h"

namespace whet {
namespace {

using Edge = GuardedBuffer::Edge;
using Phase = Progress::Phase;

constexpr absl::Duration kBuildLimit = absl::Seconds(30);
constexpr int kKernelsKept = 64;

// One schedule's way through a round.
struct Trial {
  bool ok() const { return result->outcome() == v1::Measurement::OK; }
  void Fail(v1::Measurement::Outcome outcome, const absl::Status& status) const {
    result->set_outcome(outcome);
    result->set_message(std::string(status.message()));
    result->clear_samples_us();
    result->clear_incumbent_samples_us();
  }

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
  std::vector<double> ratios;
  double spent_us = 0;
  for (int i = 0; i < count; ++i) {
    ratios.push_back(candidate.samples_us(i) / candidate.incumbent_samples_us(i));
    spent_us += candidate.samples_us(i);
  }
  const double lowest = std::ranges::min(ratios);
  if (confirm) return count < 5 || (count < 15 && lowest < 1.1 && spent_us < 60e3);
  if (count < 3) return lowest < (count == 1 ? 1.5 : 1.12);
  return count < 5 && Median(ratios) < 1.04 && spent_us < 15e3;
}

}  // namespace

int64_t LaboratoryCacheBytes() {
  return std::min<int64_t>(UsableMemoryBytes() / 8, int64_t{3} << 30);
}

// A workload at a size on a target.
struct Laboratory::Subject {
  std::unique_ptr<Harness> harness;
  Target target;
  Space space;
  LruCache<Callable> kernels;  // By schedule.
};

class Laboratory::Round {
 public:
  Round(const Laboratory& laboratory, Subject& subject, WhetPool* pool, const v1::Lease& lease,
        int64_t start_ns, v1::Results& results)
      : laboratory_(laboratory),
        subject_(subject),
        harness_(*subject.harness),
        pool_(pool),
        lease_(lease),
        start_ns_(start_ns),
        results_(results) {
    Progress::Slot* slot = laboratory.progress_.slots.data();
    trials_.push_back({&lease.incumbent(), results.mutable_incumbent(), slot++});
    for (const std::string& schedule : lease.candidates()) {
      trials_.push_back({&schedule, results.add_candidates(), slot++});
    }
  }

  absl::Status Run() {
    BuildAll();
    for (Trial& trial : trials_) {
      // A candidate that is not run is not a trial, even if it has been built.
      if (trial.ok() && &trial != &incumbent() && (!incumbent().ok() || OutOfTime(1.5))) {
        trial.result->Clear();
      }
      if (trial.ok()) Verify(trial, *trial.checked, GuardedBuffer::kPoison);
    }
    if (!incumbent().ok()) return absl::OkStatus();
    WHET_RETURN_IF_ERROR(TimeAll());
    if (!lease_.confirm()) return absl::OkStatus();
    // The other guards, another alignment, and another poison, in case the first was a right value.
    for (Trial& trial : trials_) {
      if (trial.ok()) Verify(trial, *trial.timed, std::byte{0x5a});
    }
    return absl::OkStatus();
  }

 private:
  Trial& incumbent() { return trials_.front(); }

  bool OutOfTime(double share = 1) const {
    return lease_.time_limit_ms() > 0 && static_cast<double>(WhetNanoseconds() - start_ns_) / 1e6 >
                                             share * static_cast<double>(lease_.time_limit_ms());
  }

  // Generous, so that a busy machine does not pass for a hang.
  absl::Duration RunLimit() {
    const double estimate_us = incumbent().estimate_us;
    return absl::Seconds(2) + (estimate_us > 0 ? absl::Microseconds(100 * estimate_us)
                                               : absl::Seconds(10 + harness_.operations() / 1e7));
  }

  void BuildAll() {
    for (Trial& trial : trials_) {
      if (const auto* code = subject_.kernels.Find(*trial.schedule)) trial.code = *code;
    }
    std::atomic<size_t> next = 0;
    const auto build_some = [&] {
      for (size_t i = next++; i < trials_.size() && (i == 0 || !OutOfTime()); i = next++) {
        const int64_t start = WhetNanoseconds();
        const absl::Status status = Build(trials_[i]);
        trials_[i].result->set_build_ms(static_cast<double>(WhetNanoseconds() - start) / 1e6);
        trials_[i].result->set_outcome(v1::Measurement::OK);
        if (!status.ok()) trials_[i].Fail(v1::Measurement::BUILD_ERROR, status);
      }
    };
    {
      const size_t threads = laboratory_.progress_.build_one_at_a_time
                                 ? 1
                                 : std::min<size_t>(WhetUsableCpus(), trials_.size());
      std::vector<std::jthread> helpers;
      while (helpers.size() + 1 < threads) helpers.emplace_back(build_some);
      build_some();
    }
    for (const Trial& trial : trials_) {
      if (trial.code && subject_.kernels.Find(*trial.schedule) == nullptr) {
        subject_.kernels.Insert(*trial.schedule, *trial.code, 1);
      }
    }
    subject_.kernels.Trim(kKernelsKept);
  }

  absl::Status Build(Trial& trial) {
    const Progress::Activity building(*trial.slot, Phase::kBuilding, kBuildLimit);
    if (!trial.code) {
      WHET_ASSIGN_OR_RETURN(BuiltKernel built,
                            laboratory_.builder_(harness_.workload(), subject_.space,
                                                 subject_.target, *trial.schedule));
      WHET_ASSIGN_OR_RETURN(trial.code, Callable::Load(std::move(built)));
    }
    WHET_ASSIGN_OR_RETURN(trial.timed,
                          harness_.Bind(*trial.code, Edge::kStart, subject_.target.threads));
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
    return Workspace::Make(shared, scratch, subject_.target.threads);
  }

  void Verify(Trial& trial, const Runnable& runnable, std::byte poison) {
    const absl::StatusOr<Workspace> workspace = WorkspaceFor({&trial, 1});
    if (!workspace.ok()) return trial.Fail(v1::Measurement::BUILD_ERROR, workspace.status());
    for (const auto& [name, output] : runnable.outputs) output.Fill(poison);
    absl::Status status;
    {
      const Progress::Activity running(*trial.slot, Phase::kRunning, RunLimit());
      const int64_t start = WhetNanoseconds();
      status = runnable.Run(pool_, *workspace);
      trial.estimate_us = static_cast<double>(WhetNanoseconds() - start + 1) / 1e3;
    }
    if (!workspace->shared.SlackIsIntact() || !workspace->scratch.SlackIsIntact()) {
      status = absl::DataLossError("wrote outside its scratch memory");
    }
    if (status.ok()) status = harness_.Check(runnable, trial.code->error_growth());
    if (!status.ok()) return trial.Fail(v1::Measurement::WRONG_RESULT, status);
    trial.result->set_fully_checked(true);
  }

  double Sample(Trial& trial, const Stopwatch& stopwatch) {
    const Progress::Activity running(*trial.slot, Phase::kRunning,
                                     RunLimit() + absl::Microseconds(4 * trial.estimate_us));
    trial.estimate_us = stopwatch.SampleUs(*trial.timed, trial.estimate_us);
    return trial.estimate_us;
  }

  // Times the incumbent between two candidates, or beside one, or alone.
  void TimeBesideIncumbent(std::span<Trial* const> rivals, const Stopwatch& stopwatch) {
    if (!rivals.empty()) rivals[0]->result->add_samples_us(Sample(*rivals[0], stopwatch));
    const double incumbent_us = Sample(incumbent(), stopwatch);
    if (rivals.size() > 1) rivals[1]->result->add_samples_us(Sample(*rivals[1], stopwatch));
    incumbent().result->add_samples_us(incumbent_us);
    for (Trial* rival : rivals) rival->result->add_incumbent_samples_us(incumbent_us);
    calibrations_us_.push_back(CalibrationUs());
  }

  absl::Status TimeAll() {
    WHET_ASSIGN_OR_RETURN(Workspace workspace, WorkspaceFor(trials_));
    Target machine = laboratory_.machine_;
    machine.threads = subject_.target.threads;
    const Stopwatch stopwatch = {
        pool_, machine.threads, std::move(workspace),
        SurroundingsIn(lease_.model_weight_bytes(), harness_.constant_bytes(), machine,
                       LastLevelCacheBytes())};

    std::vector<Trial*> rivals;
    for (Trial& trial : std::span(trials_).subspan(1)) {
      if (trial.ok()) rivals.push_back(&trial);
    }
    // The first run on these buffers would be slow, and the first candidate would pay for it.
    Sample(incumbent(), stopwatch);
    while (!rivals.empty()) {
      for (size_t i = 0; i < rivals.size(); i += 2) {
        TimeBesideIncumbent(std::span(rivals).subspan(i, i + 1 < rivals.size() ? 2 : 1), stopwatch);
      }
      std::erase_if(rivals, [&](const Trial* rival) {
        return !NeedsSamples(*rival->result, lease_.confirm());
      });
      std::ranges::reverse(rivals);
    }
    while (incumbent().result->samples_us_size() < (lease_.confirm() ? 5 : 1)) {
      TimeBesideIncumbent({}, stopwatch);
    }
    results_.set_calibration_us(Median(calibrations_us_));
    return absl::OkStatus();
  }

  const Laboratory& laboratory_;
  Subject& subject_;
  Harness& harness_;
  WhetPool* pool_;
  const v1::Lease& lease_;
  int64_t start_ns_;
  v1::Results& results_;
  std::vector<Trial> trials_;  // The incumbent's is the first.
  std::vector<double> calibrations_us_;
};

Laboratory::Laboratory(Builder builder, Progress& progress)
    : builder_(std::move(builder)),
      progress_(progress),
      machine_(HostTarget(static_cast<int>(AllowedCores().size()))) {}

Laboratory::~Laboratory() = default;

v1::Results Laboratory::Measure(const v1::Lease& lease) {
  v1::Results results;
  const absl::Status status = [&] {
    if (lease.candidates_size() >= std::ssize(progress_.slots)) {
      return BadInput("a lease may have at most ", progress_.slots.size() - 1, " candidates");
    }
    const int64_t start_ns = WhetNanoseconds();
    WHET_ASSIGN_OR_RETURN(Subject * subject, SubjectOf(lease));
    WHET_ASSIGN_OR_RETURN(WhetPool * pool, PoolOf(subject->target.threads));
    return Round(*this, *subject, pool, lease, start_ns, results).Run();
  }();
  if (!status.ok()) {
    results.Clear();
    results.set_error(std::string(status.message()));
  }
  return results;
}

absl::StatusOr<Laboratory::Subject*> Laboratory::SubjectOf(const v1::Lease& lease) {
  const Sizes sizes(lease.sizes().begin(), lease.sizes().end());
  std::string key = Cat(lease.target(), "\n", absl::StrJoin(sizes, ",", absl::PairFormatter("=")),
                        "\n", lease.workload());
  if (const auto* subject = subjects_.Find(key)) return subject->get();

  WHET_ASSIGN_OR_RETURN(Target target, ParseTarget(lease.target()));
  if (!CanRun(machine_, target) || target.threads > machine_.threads) {
    return BadInput("this worker is ", machine_.ToString(), ", and cannot run ", lease.target());
  }
  absl::StatusOr<std::unique_ptr<Harness>> harness = Harness::Make(lease.workload(), sizes);
  WHET_RETURN_IF_ERROR(Annotate(harness.status(), "cannot measure the workload"));
  const int64_t bytes = (*harness)->footprint_bytes();
  const Space space((*harness)->workload(), sizes, target);
  auto subject = std::make_unique<Subject>(Subject{*std::move(harness), std::move(target), space});
  Subject* result = subjects_.Insert(std::move(key), std::move(subject), bytes).get();
  subjects_.Trim(LaboratoryCacheBytes());
  return result;
}

absl::StatusOr<WhetPool*> Laboratory::PoolOf(int threads) {
  std::shared_ptr<WhetPool>& pool = pools_[threads];
  if (pool == nullptr) pool.reset(WhetPoolCreate(threads), WhetPoolDestroy);
  if (pool == nullptr) return absl::ResourceExhaustedError("cannot start threads");
  return pool.get();
}

}  // namespace whet
