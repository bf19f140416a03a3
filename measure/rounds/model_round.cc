#include "measure/rounds/model_round.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ir/text/text.h"
#include "measure/harness/stopwatch.h"
#include "measure/judge/safe_lookups.h"
#include "measure/rounds/agreement.h"
#include "measure/rounds/device_model.h"
#include "measure/rounds/model_loader.h"
#include "proto/median.h"
#include "proto/status.h"

namespace whet {
namespace {

// The share of the time limit in which models may be loaded. The rest is for timing.
constexpr double kLoadingShare = 0.7;
// A pass takes one sample of each model that has not been dropped.
constexpr int kLeastPasses = 3;
constexpr int kUsualPasses = 7;
constexpr int kMostPasses = 31;
// Passes beyond the usual ones are taken until timing has lasted this long.
constexpr double kEnoughTimingUs = 1.5e6;
// A model whose best sample is this much slower than the fastest model is dropped.
constexpr double kClearLoss = 1.06;
// Runs are repeated until a sample has about this much in it.
constexpr double kModelSampleUs = 2000;
constexpr double kMostRunsInSample = 1000;
// A longer run needs no other before it to warm the caches.
constexpr double kLongModelUs = 20'000;

// A model that has run.
struct TimedModel {
  double Ratio() const {
    return result->incumbent_samples_us().empty() ? 1 : Median(RatiosOf(*result));
  }
  double FastestUs() const { return std::ranges::min(result->samples_us()); }

  LoadedModel model;
  v1::Measurement* result;
  Progress::Slot* slot;
  double estimate_us;
  std::vector<std::vector<double>> steps_us;  // By step, then by sample.
};

// The outputs are judged together. A model's flow cuts it into pieces, and made-up data may not
// suit some of the small ones, whose real operands come from a branch or a sort.
absl::Status CheckOutputsAreNumbers(const Arrays& outputs) {
  double elements = 0;
  std::map<std::string, double> nans;
  for (const auto& [name, array] : outputs) {
    const int64_t step = (array.size() / 4096) | 1;
    for (int64_t i = 0; i < array.size(); i += step) {
      elements += static_cast<double>(step);
      if (std::isnan(array.GetReal(i))) nans[name] += static_cast<double>(step);
    }
  }
  double all_nans = 0;
  for (const auto& [name, count] : nans) all_nans += count;
  if (10 * all_nans <= elements) return absl::OkStatus();
  const auto worst = std::ranges::max_element(nans, {}, [](const auto& e) { return e.second; });
  return absl::DataLossError(Cat("much of '", worst->first, "' is NaN"));
}

// Also notes the time of each step. `displaced` says that another model has run since this one.
double SampleModel(TimedModel& timed, bool displaced) {
  LoadedModel& model = timed.model;
  const int runs =
      static_cast<int>(std::clamp(kModelSampleUs / timed.estimate_us, 1.0, kMostRunsInSample));
  const Progress::Activity running(*timed.slot, Progress::Phase::kRunning,
                                   RunLimit(runs * timed.estimate_us));
  // Weights that overflow the cache come from memory, whichever model ran last.
  if (displaced && timed.estimate_us < kLongModelUs &&
      model.executable.packing.bytes() < 2 * LastLevelCacheBytes()) {
    model.RunAgain();
  }

  std::vector<int64_t> step_ns(timed.steps_us.size());
  model.session.Profile(step_ns).IgnoreError();
  int64_t start_ns = WhetNanoseconds();
  model.RunAgain();
  timed.estimate_us = MicrosecondsSince(start_ns);
  model.session.Profile({}).IgnoreError();
  // Without the profile, since reading the clock at each step takes time, and so does waiting for a
  // GPU.
  if (runs > 1 || model.gpu != nullptr) {
    start_ns = WhetNanoseconds();
    for (int i = 0; i < runs; ++i) model.RunAgain();
    timed.estimate_us = MicrosecondsSince(start_ns) / runs;
  }
  if (model.gpu != nullptr) RemoveWaits(model, timed.estimate_us, step_ns);
  double later_turns_us = 0;
  for (size_t step = 0; step < step_ns.size(); ++step) {
    const double us = static_cast<double>(std::max<int64_t>(step_ns[step], 1)) / 1e3;
    timed.steps_us[step].push_back(us);
    later_turns_us += (model.source->partition.steps[step].turns - 1) * us;
  }
  return timed.estimate_us + later_turns_us;
}

class ModelTimer {
 public:
  ModelTimer(const Bench& bench, std::span<const ModelSteps> models, Flavour flavour)
      : bench_(bench), models_(models), loader_(bench, models, flavour) {
    for (size_t i = 1; i < models.size(); ++i) results_.add_candidates();
    results_.mutable_incumbent();
  }

  // Fails with DataLoss if the data is at fault, which it is if no model gave sound outputs.
  absl::StatusOr<v1::Results> Run() && {
    absl::Status unsound;
    for (int i = 0; i < std::ssize(models_); ++i) {
      if (i > 0 && bench_.OutOfTime(timed_.size() < 2 ? 1 : kLoadingShare)) break;
      v1::Measurement& result =
          i == 0 ? *results_.mutable_incumbent() : *results_.mutable_candidates(i - 1);
      absl::Status status = LoadAndCheck(i, result);
      if (absl::IsResourceExhausted(status)) {
        if (timed_.empty()) return status;
        result.Clear();
      } else if (absl::IsDataLoss(status)) {
        SetFailure(result, v1::Measurement::WRONG_RESULT, status);
        unsound.Update(status);
      } else if (!status.ok()) {
        SetFailure(result, v1::Measurement::BUILD_ERROR, status);
      }
    }
    if (timed_.empty()) {
      WHET_RETURN_IF_ERROR(unsound);
    } else {
      TimeAll();
    }
    return std::move(results_);
  }

 private:
  absl::Status LoadAndCheck(int position, v1::Measurement& result) {
    Progress::Slot& slot = bench_.progress.slots[position];
    const int64_t start_ns = WhetNanoseconds();
    WHET_ASSIGN_OR_RETURN(LoadedModel model, loader_.Load(models_[position], slot));
    result.set_build_ms(MicrosecondsSince(start_ns) / 1e3);
    WHET_RETURN_IF_ERROR(agreement_ ? agreement_->Check(model.outputs)
                                    : CheckOutputsAreNumbers(model.outputs));
    result.set_outcome(v1::Measurement::OK);
    result.set_fully_checked(true);
    const double estimate_us = model.first_run_us;
    TimedModel& timed =
        timed_.emplace_back(TimedModel{std::move(model), &result, &slot, estimate_us});
    timed.steps_us.resize(models_[position].steps.size());
    if (!agreement_) agreement_.emplace(timed.model);
    return absl::OkStatus();
  }

  void TimeAll() {
    TimedModel* const first = &timed_.front();
    std::vector<TimedModel*> remaining;
    for (TimedModel& timed : timed_) remaining.push_back(&timed);
    // The first model runs in the middle of a pass, as near in time as it can be to the others.
    std::swap(remaining.front(), remaining[remaining.size() / 2]);

    const int64_t start_ns = WhetNanoseconds();
    std::vector<double> calibrations_us;
    const TimedModel* last = nullptr;
    for (int passes = 1; passes <= kMostPasses; ++passes) {
      for (TimedModel* timed : remaining) {
        timed->result->add_samples_us(SampleModel(*timed, std::exchange(last, timed) != timed));
        calibrations_us.push_back(CalibrationUs());
      }
      const double first_us = *first->result->samples_us().rbegin();
      for (TimedModel* timed : remaining) {
        if (timed != first) timed->result->add_incumbent_samples_us(first_us);
      }
      std::ranges::reverse(remaining);
      if (passes < kLeastPasses) continue;
      DropLosers(remaining);
      const bool enough = remaining.size() == 1 || MicrosecondsSince(start_ns) > kEnoughTimingUs;
      if (!HasTimeFor(remaining) || (passes >= kUsualPasses && enough)) break;
    }
    for (const TimedModel& timed : timed_) {
      for (const std::vector<double>& us : timed.steps_us) {
        timed.result->add_step_us(Median(us));
      }
    }
    results_.set_calibration_us(Median(calibrations_us));
  }

  // Whether another pass would end within the lease's time limit.
  bool HasTimeFor(const std::vector<TimedModel*>& remaining) const {
    double pass_us = 0;
    for (const TimedModel* timed : remaining) pass_us += timed->estimate_us;
    return bench_.time_limit_ms == 0 ||
           !bench_.OutOfTime(1 - pass_us / 1e3 / static_cast<double>(bench_.time_limit_ms));
  }

  // The first model stays, since the others are compared with it. A busy machine can spoil a few
  // ratios, but hardly the fastest samples as well.
  void DropLosers(std::vector<TimedModel*>& remaining) const {
    const TimedModel* fastest = std::ranges::min(remaining, {}, &TimedModel::Ratio);
    std::erase_if(remaining, [&](const TimedModel* timed) {
      return timed != &timed_.front() &&
             std::ranges::min(RatiosOf(*timed->result)) > kClearLoss * fastest->Ratio() &&
             timed->FastestUs() > kClearLoss * fastest->FastestUs();
    });
  }

  const Bench& bench_;
  std::span<const ModelSteps> models_;
  ModelLoader loader_;
  v1::Results results_;
  std::list<TimedModel> timed_;
  std::optional<Agreement> agreement_;  // With the first model that ran.
};

// Fails with DataLoss if no flavour of data suits the models.
absl::StatusOr<v1::Results> MeasureOnAnyData(const Bench& bench, const v1::ModelRound& round) {
  const absl::StatusOr<std::vector<ModelSteps>> models = ReadModels(round, bench.target);
  WHET_RETURN_IF_ERROR(Annotate(models.status(), "cannot measure the models"));
  absl::StatusOr<v1::Results> results;
  for (const Flavour flavour : kFlavours) {
    results = ModelTimer(bench, *models, flavour).Run();
    if (!absl::IsDataLoss(results.status())) return results;
  }
  return Annotate(results.status(), "cannot make valid inputs for the models");
}

}  // namespace

absl::StatusOr<v1::Results> MeasureModels(const Bench& bench, const v1::ModelRound& round) {
  absl::StatusOr<v1::Results> results = MeasureOnAnyData(bench, round);
  if (!absl::IsDataLoss(results.status())) return results;
  // A failed lookup ends a run. Choosing another position in its place takes next to no time.
  v1::ModelRound safe = round;
  bool changed = false;
  for (std::string& text : *safe.mutable_workloads()) {
    const absl::StatusOr<Program> workload = ParseProgram(text);
    const std::optional<Program> tame = workload.ok() ? WithSafeLookups(*workload) : std::nullopt;
    if (tame) text = ToString(*tame);
    changed = changed || tame.has_value();
  }
  return changed ? MeasureOnAnyData(bench, safe) : results;
}

}  // namespace whet
