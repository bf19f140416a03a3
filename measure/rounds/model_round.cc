#include "measure/rounds/model_round.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "measure/harness/stopwatch.h"
#include "measure/rounds/agreement.h"
#include "measure/rounds/model_loader.h"
#include "proto/median.h"
#include "proto/status.h"

namespace whet {
namespace {

// Of the time limit. The rest is for timing.
constexpr double kLoadingShare = 0.7;
// A pass takes one sample of each model that is still in the race.
constexpr int kLeastPasses = 3;
constexpr int kUsualPasses = 7;
constexpr int kMostPasses = 31;
// Passes beyond the usual ones are taken until timing has lasted this long.
constexpr double kEnoughTimingUs = 1.5e6;
// A model whose best sample is this much slower than the leader leaves the race.
constexpr double kClearLoss = 1.06;
// Runs are repeated until a sample has about this much in it.
constexpr double kModelSampleUs = 2000;
constexpr double kMostRunsInSample = 1000;

// A model that has run.
struct Entrant {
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

absl::Status CheckOutputsAreNumbers(const Arrays& outputs) {
  for (const auto& [name, array] : outputs) {
    int64_t seen = 0;
    int64_t nans = 0;
    for (int64_t i = 0; i < array.size(); i += (array.size() / 4096) | 1, ++seen) {
      nans += std::isnan(array.GetReal(i)) ? 1 : 0;
    }
    if (10 * nans > seen) return absl::DataLossError(Cat("much of '", name, "' is NaN"));
  }
  return absl::OkStatus();
}

// Also notes the time of each step. `displaced` says that another model has run since this one.
double SampleModel(Entrant& entrant, bool displaced) {
  LoadedModel& model = entrant.model;
  const int runs =
      static_cast<int>(std::clamp(kModelSampleUs / entrant.estimate_us, 1.0, kMostRunsInSample));
  const Progress::Activity running(*entrant.slot, Progress::Phase::kRunning,
                                   RunLimit(runs * entrant.estimate_us));
  const auto run = [&] { model.Run([](size_t /*step*/) {}).IgnoreError(); };
  // Weights that overflow the cache come from memory, whichever model ran last.
  if (displaced && model.weight_bytes < 2 * LastLevelCacheBytes()) run();

  std::vector<int64_t> ends_ns(model.steps.size() + 1, WhetNanoseconds());
  model.Run([&](size_t step) { ends_ns[step + 1] = WhetNanoseconds(); }).IgnoreError();
  entrant.estimate_us = MicrosecondsSince(ends_ns.front());
  for (size_t step = 0; step < model.steps.size(); ++step) {
    const int64_t ns = std::max<int64_t>(ends_ns[step + 1] - ends_ns[step], 1);
    entrant.steps_us[step].push_back(static_cast<double>(ns) / 1e3);
  }
  if (runs > 1) {  // Reading the clock after each step would count.
    const int64_t start_ns = WhetNanoseconds();
    for (int i = 0; i < runs; ++i) run();
    entrant.estimate_us = MicrosecondsSince(start_ns) / runs;
  }
  return entrant.estimate_us;
}

class ModelRace {
 public:
  ModelRace(const Bench& bench, std::span<const ModelSteps> models, Flavour flavour)
      : bench_(bench), models_(models), loader_(bench, models, flavour) {
    for (size_t i = 1; i < models.size(); ++i) results_.add_candidates();
    results_.mutable_incumbent();
  }

  // Fails with DataLoss if the data is to blame, because no model that ran could cope with it.
  absl::StatusOr<v1::Results> Run() && {
    absl::Status unsound;
    for (int i = 0; i < std::ssize(models_); ++i) {
      if (i > 0 && bench_.OutOfTime(entrants_.empty() ? 1 : kLoadingShare)) break;
      v1::Measurement& result =
          i == 0 ? *results_.mutable_incumbent() : *results_.mutable_candidates(i - 1);
      absl::Status status = Enter(i, result);
      if (absl::IsResourceExhausted(status)) {
        if (entrants_.empty()) return status;
        result.Clear();
      } else if (absl::IsDataLoss(status)) {
        SetFailure(result, v1::Measurement::WRONG_RESULT, status);
        unsound.Update(status);
      } else if (!status.ok()) {
        SetFailure(result, v1::Measurement::BUILD_ERROR, status);
      }
    }
    if (entrants_.empty()) {
      WHET_RETURN_IF_ERROR(unsound);
    } else {
      TimeAll();
    }
    return std::move(results_);
  }

 private:
  absl::Status Enter(int position, v1::Measurement& result) {
    Progress::Slot& slot = bench_.progress.slots[position];
    const int64_t start_ns = WhetNanoseconds();
    WHET_ASSIGN_OR_RETURN(LoadedModel model, loader_.Load(models_[position], slot));
    result.set_build_ms(MicrosecondsSince(start_ns) / 1e3);
    WHET_RETURN_IF_ERROR(agreement_ ? agreement_->Check(model.outputs)
                                    : CheckOutputsAreNumbers(model.outputs));
    result.set_outcome(v1::Measurement::OK);
    result.set_fully_checked(true);
    const double estimate_us = model.first_run_us;
    Entrant& entrant =
        entrants_.emplace_back(Entrant{std::move(model), &result, &slot, estimate_us});
    entrant.steps_us.resize(entrant.model.steps.size());
    if (!agreement_) agreement_.emplace(entrant.model);
    return absl::OkStatus();
  }

  void TimeAll() {
    Entrant* const first = &entrants_.front();
    std::vector<Entrant*> racing;
    for (Entrant& entrant : entrants_) racing.push_back(&entrant);
    // In the middle, the first is as near as it can be to each of the others.
    std::swap(racing.front(), racing[racing.size() / 2]);

    const int64_t start_ns = WhetNanoseconds();
    std::vector<double> calibrations_us;
    const Entrant* last = nullptr;
    for (int passes = 1; passes <= kMostPasses; ++passes) {
      for (Entrant* entrant : racing) {
        entrant->result->add_samples_us(
            SampleModel(*entrant, std::exchange(last, entrant) != entrant));
        calibrations_us.push_back(CalibrationUs());
      }
      const double first_us = *first->result->samples_us().rbegin();
      for (Entrant* entrant : racing) {
        if (entrant != first) entrant->result->add_incumbent_samples_us(first_us);
      }
      std::ranges::reverse(racing);
      if (passes < kLeastPasses) continue;
      DropLosers(racing);
      const bool enough = racing.size() == 1 || MicrosecondsSince(start_ns) > kEnoughTimingUs;
      if (bench_.OutOfTime() || (passes >= kUsualPasses && enough)) break;
    }
    for (const Entrant& entrant : entrants_) {
      for (const std::vector<double>& us : entrant.steps_us) {
        entrant.result->add_step_us(Median(us));
      }
    }
    results_.set_calibration_us(Median(calibrations_us));
  }

  // The first model stays, as the measure of the others. A busy machine can spoil a few ratios, but
  // hardly the fastest samples as well.
  void DropLosers(std::vector<Entrant*>& racing) const {
    const Entrant* leader = std::ranges::min(racing, {}, &Entrant::Ratio);
    std::erase_if(racing, [&](const Entrant* entrant) {
      return entrant != &entrants_.front() &&
             std::ranges::min(RatiosOf(*entrant->result)) > kClearLoss * leader->Ratio() &&
             entrant->FastestUs() > kClearLoss * leader->FastestUs();
    });
  }

  const Bench& bench_;
  std::span<const ModelSteps> models_;
  ModelLoader loader_;
  v1::Results results_;
  std::list<Entrant> entrants_;
  std::optional<Agreement> agreement_;  // With the first entrant.
};

}  // namespace

absl::StatusOr<v1::Results> MeasureModels(const Bench& bench, const v1::ModelRound& round) {
  const absl::StatusOr<std::vector<ModelSteps>> models = ReadModels(round, bench.target);
  WHET_RETURN_IF_ERROR(Annotate(models.status(), "cannot measure the models"));
  absl::StatusOr<v1::Results> results;
  for (const Flavour flavour : kFlavours) {
    results = ModelRace(bench, *models, flavour).Run();
    if (!absl::IsDataLoss(results.status())) return results;
  }
  return Annotate(results.status(), "cannot make valid inputs for the models");
}

}  // namespace whet
