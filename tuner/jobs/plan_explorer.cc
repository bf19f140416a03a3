#include "tuner/jobs/plan_explorer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "compiler/graph/planning/device_options.h"
#include "compiler/graph/planning/graph_plan.h"
#include "compiler/schedule/device.h"

namespace whet {
namespace {

// After this many trials, a workload is judged by its record alone.
constexpr double kSettlingTrials = 24;
// In logarithms of time: how much better than expected a kind that was never measured may be.
constexpr double kOptimism = 0.15;
// And what folding a conversion into a kernel is expected to cost.
constexpr double kFoldingPenalty = 0.1;
constexpr double kWorthProbing = 0.99;
// That optimism is for a group with this much headroom or more. One at the peak has none.
constexpr double kHeadroomForOptimism = 0.5;

std::vector<double> TimesAfterTuning(const Alternatives& alternatives,
                                     std::span<const PointTimes> times, const Cover& fallback) {
  const std::vector<double> weights = PointWeights(alternatives, fallback);
  double best_us = 1e-9;
  double untuned_us = 1e-9;
  for (size_t i = 0; i < times.size(); ++i) {
    best_us += weights[i] * times[i].best_us;
    untuned_us += weights[i] * times[i].untuned_us;
  }
  const double usual_gain = 0.97 * std::min(1.0, best_us / untuned_us);
  std::vector<double> tuned_us = BestTimes(times);
  for (size_t i = 0; i < times.size(); ++i) {
    if (tuned_us[i] == kUnavailable ||
        !alternatives.workloads[alternatives.points[i].workload].IsGenerated()) {
      continue;
    }
    const double left = std::max(0.0, 1 - static_cast<double>(times[i].trials) / kSettlingTrials);
    tuned_us[i] -= left * std::max(0.0, tuned_us[i] - usual_gain * times[i].untuned_us);
  }
  return tuned_us;
}

// Predicts the times of options from those that were measured.
class TimePredictor {
 public:
  // A style is a backend, two layouts, and whether the option converts between them.
  using Style = std::tuple<std::string, std::optional<Layout>, std::optional<Layout>, bool>;
  using Kind = std::tuple<Style, Option::Kind, Computation>;

  TimePredictor(const Alternatives& alternatives, std::span<const double> options_us,
                std::span<const PointTimes> times, const Cover& fallback)
      : alternatives_(alternatives) {
    std::vector<double> points_us;
    for (const TuningPoint& point : alternatives.points) {
      const Workload& workload = alternatives.workloads[point.workload];
      points_us.push_back(IsDeviceBackend(workload.backend)
                              ? RoughDeviceUs(workload, point.sizes)
                              : RoughUs(workload.program, point.sizes));
    }
    rough_us_ = OptionTimes(alternatives, points_us);
    std::set<int> seen;
    for (const int i : fallback) {
      const Option& option = alternatives.options[i];
      if (!option.step || options_us[i] == kUnavailable) continue;
      seen.insert(option.step->workload);
      if (IsOnDevice(i)) device_groups_.insert(option.group);
      groups_[option.group].first += options_us[i];
      groups_[option.group].second += rough_us_[i];
      double headroom = 0;
      for (const auto& [point, weight] : option.points) {
        headroom = std::max(headroom, times[point].headroom);
      }
      slack_us_[option.group] += headroom * options_us[i];
    }
    for (int i = 0; i < options_us.size(); ++i) {
      const std::optional<Step>& step = alternatives.options[i].step;
      if (step && options_us[i] != kUnavailable && seen.insert(step->workload).second) {
        errors_[KindOf(i)].push_back(std::log(options_us[i] / Expected(i)));
      }
    }
    for (const auto& [kind, errors] : errors_) {
      const double mean = Spread(errors).first;
      double& best = styles_.try_emplace(std::get<Style>(kind), mean).first->second;
      best = std::min(best, mean);
    }
  }

  Kind KindOf(int position) const {
    const Option& option = alternatives_.options[position];
    const Workload& workload = *alternatives_.WorkloadOf(position);
    return {{workload.backend, option.from, option.to, option.kind == Option::Kind::kConversion},
            option.kind,
            workload.computation};
  }

  size_t Measured(const Kind& kind) const {
    const auto found = errors_.find(kind);
    return found == errors_.end() ? 0 : found->second.size();
  }

  double Predict(int position) const {
    const Kind kind = KindOf(position);
    const double headroom = HeadroomOf(position);
    const auto hoping = [&](double mean, double optimism) {
      optimism *= std::min(1.0, headroom / kHeadroomForOptimism);
      return Expected(position) * std::max(1 - headroom, std::exp(mean - optimism));
    };
    if (const auto found = errors_.find(kind); found != errors_.end()) {
      const auto [mean, deviation] = Spread(found->second);
      return hoping(mean, (kOptimism + deviation) / std::sqrt(found->second.size() + 1));
    }
    // A layout that is slow for one kind is likely slow for others. That does not hold of
    // libraries.
    const auto& [backend, from, to, converts] = std::get<Style>(kind);
    const auto style = styles_.find(std::get<Style>(kind));
    double mean = from && to && from != to && !converts ? kFoldingPenalty : 0;
    if (backend == kGeneratedBackend && style != styles_.end())
      mean = std::max(mean, style->second / 2);
    return hoping(mean, kOptimism);
  }

 private:
  // The mean and the standard deviation.
  static std::pair<double, double> Spread(const std::vector<double>& values) {
    double mean = 0;
    double square = 0;
    for (const double value : values) {
      mean += value / static_cast<double>(values.size());
      square += value * value / static_cast<double>(values.size());
    }
    return {mean, std::sqrt(std::max(0.0, square - mean * mean))};
  }

  bool IsOnDevice(int position) const {
    return IsDeviceBackend(alternatives_.WorkloadOf(position)->backend);
  }

  // Whether the default option for the same stages runs on the other side of a copy, and so says
  // nothing of this one.
  bool IsElsewhere(int position) const {
    return IsOnDevice(position) != device_groups_.contains(alternatives_.options[position].group);
  }

  // That of the default option for the same stages. A library may do less arithmetic.
  double HeadroomOf(int position) const {
    const Option& option = alternatives_.options[position];
    const auto slack = slack_us_.find(option.group);
    const bool is_bounded = slack != slack_us_.end() && option.kind != Option::Kind::kConversion &&
                            alternatives_.WorkloadOf(position)->IsGenerated() &&
                            !IsElsewhere(position);
    return is_bounded ? slack->second / groups_.at(option.group).first : 1;
  }

  // The rough time, scaled as the default option for the same stages turned out to need.
  double Expected(int position) const {
    const Option& option = alternatives_.options[position];
    const auto group = groups_.find(option.group);
    if (option.kind == Option::Kind::kConversion || group == groups_.end()) {
      return rough_us_[position];
    }
    if (IsElsewhere(position)) {
      return rough_us_[position] / (IsOnDevice(position) ? 1 : alternatives_.threads);
    }
    return rough_us_[position] * group->second.first / group->second.second;
  }

  const Alternatives& alternatives_;
  std::vector<double> rough_us_;
  std::map<int, std::pair<double, double>> groups_;  // Their times by default: measured, and rough.
  std::map<int, double> slack_us_;                   // By group: how much of that is headroom.
  std::set<int> device_groups_;                      // Those that run on a GPU by default.
  std::map<Kind, std::vector<double>> errors_;       // Logarithms of measured over expected.
  std::map<Style, double> styles_;                   // The least mean error of a kind in each.
};

std::vector<int> ChooseProbes(const Alternatives& alternatives, std::span<const PointTimes> times,
                              const std::vector<double>& tuned_us, const PlanEstimates& estimates) {
  const TimePredictor predictor(alternatives, tuned_us, times, estimates.fallback);
  std::vector<double> predicted_us = tuned_us;
  for (int i = 0; i < predicted_us.size(); ++i) {
    const auto failed = [&](const auto& point) { return times[point.first].failed; };
    if (tuned_us[i] == kUnavailable &&
        std::ranges::none_of(alternatives.options[i].points, failed)) {
      predicted_us[i] = predictor.Predict(i);
    }
  }
  const Cover optimistic = FastestCover(alternatives, predicted_us, estimates.fallback);
  if (CostOf(optimistic, predicted_us) > kWorthProbing * CostOf(estimates.hopeful, tuned_us))
    return {};

  std::map<int, std::pair<double, int>> stakes;  // By workload: its time, and one of its options.
  for (const int i : optimistic) {
    const std::optional<Step>& step = alternatives.options[i].step;
    if (!step || tuned_us[i] != kUnavailable || predicted_us[i] == kUnavailable) continue;
    stakes[step->workload] = {stakes[step->workload].first + predicted_us[i], i};
  }
  std::vector<std::pair<std::pair<double, int>, int>> ranking;
  for (const auto& [workload, stake] : stakes) ranking.emplace_back(stake, workload);
  std::ranges::sort(ranking, std::greater());
  std::map<TimePredictor::Kind, size_t> taken;
  std::vector<int> probes;
  for (const auto& [stake, workload] : ranking) {
    const TimePredictor::Kind kind = predictor.KindOf(stake.second);
    if (++taken[kind] <= std::max<size_t>(1, predictor.Measured(kind))) probes.push_back(workload);
  }
  return probes;
}

// Adds the workloads that compute one of the cover's steps on a GPU by another backend, and have
// not been tried. They have few schedules and share that step's reference, so none is predicted.
void AddDeviceRivals(const Alternatives& alternatives, std::span<const PointTimes> times,
                     const Cover& cover, std::vector<int>& probes) {
  const auto computes_on_device = [](const Workload* workload) {
    return workload != nullptr && IsDeviceBackend(workload->backend) &&
           !IsCopyBackend(workload->backend);
  };
  std::set<std::string_view> keys;
  for (const int option : cover) {
    const Workload* workload = alternatives.WorkloadOf(option);
    if (computes_on_device(workload)) keys.insert(workload->key);
  }
  for (size_t i = 0; i < times.size(); ++i) {
    const int position = alternatives.points[i].workload;
    const Workload& workload = alternatives.workloads[position];
    if (times[i].best_us == 0 && !times[i].failed && computes_on_device(&workload) &&
        keys.contains(workload.key) && std::ranges::count(probes, position) == 0) {
      probes.push_back(position);
    }
  }
}

}  // namespace

std::vector<double> PointWeights(const Alternatives& alternatives, const Cover& cover) {
  std::vector<double> weights(alternatives.points.size());
  for (const int option : cover) {
    for (const auto& [point, weight] : alternatives.options[option].points) {
      weights[point] += weight;
    }
  }
  return weights;
}

std::vector<double> BestTimes(std::span<const PointTimes> times) {
  std::vector<double> best_us;
  for (const PointTimes& point : times) {
    best_us.push_back(point.best_us > 0 ? point.best_us : kUnavailable);
  }
  return best_us;
}

double RoughUs(const Program& workload, const Sizes& sizes) {
  constexpr double kOperationsPerUs = 100e3;
  constexpr double kBytesPerUs = 30e3;
  const auto bytes = [&](const Tensor& tensor) {
    return ByteSize(tensor.type) * static_cast<double>(ElementCount(tensor.shape).Evaluate(sizes));
  };
  double moved = bytes(workload.stages.back().tensor);
  for (const Operand& operand : workload.operands) moved += bytes(operand.tensor);
  return 0.2 + CountOperations(workload, sizes) / kOperationsPerUs + moved / kBytesPerUs;
}

PlanEstimates EstimatePlans(const Alternatives& alternatives, std::span<const PointTimes> times,
                            bool probing) {
  std::vector<bool> refuted(alternatives.workloads.size());
  for (size_t i = 0; i < times.size(); ++i) {
    const int workload = alternatives.points[i].workload;
    if (times[i].failed && !alternatives.workloads[workload].IsGenerated()) {
      refuted[workload] = true;
    }
  }
  PlanEstimates estimates{.fallback = DefaultCover(alternatives, refuted)};
  const std::vector<double> best_us = OptionTimes(alternatives, BestTimes(times));
  if (CostOf(estimates.fallback, best_us) == kUnavailable) {
    estimates.fastest = estimates.hopeful = estimates.fallback;
    return estimates;
  }
  estimates.fastest = FastestCover(alternatives, best_us, estimates.fallback);
  const std::vector<double> tuned_us =
      OptionTimes(alternatives, TimesAfterTuning(alternatives, times, estimates.fallback));
  estimates.hopeful = FastestCover(alternatives, tuned_us, estimates.fallback);
  if (!probing) return estimates;
  estimates.probes = ChooseProbes(alternatives, times, tuned_us, estimates);
  AddDeviceRivals(alternatives, times, estimates.fastest, estimates.probes);
  return estimates;
}

}  // namespace whet
