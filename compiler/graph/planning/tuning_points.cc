// Each point costs tuning time and may become a variant to compile, so a workload gets a handful
// however many ranges the model has.
#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "compiler/graph/planning/far_sizes.h"
#include "compiler/graph/planning/plan.h"

namespace whet {
namespace {

constexpr double kTypicalShare = 0.8;
constexpr size_t kMaxTypicalPoints = 8;
constexpr int kMaxRungs = 5;
constexpr double kRungRatio = 4;
// With several ranges, the product of all their tops is seldom run and slow to time.
constexpr double kJointTop = 0.75;
// For a free dimension that comes without a typical size.
constexpr int64_t kGuessedSize = 32;

Dimensions WithGuesses(Dimensions dimensions) {
  for (auto& [name, dimension] : dimensions) {
    if (IsFree(dimension) && dimension.typical.empty()) {
      dimension.typical = {AllowedSize(dimension, kGuessedSize)};
    }
  }
  return dimensions;
}

// The size at `fraction` of a logarithmic scale. Between the ends, powers of two are preferred.
int64_t RungOf(const Range& range, double fraction) {
  const int64_t lowest = std::min(std::max<int64_t>(range.lowest, 1), range.highest);
  if (fraction <= 0 || lowest == range.highest) return lowest;
  if (fraction >= 1) return range.highest;
  const double log = std::lerp(std::log2(lowest), std::log2(range.highest), fraction);
  const int64_t power = std::llround(std::exp2(std::round(log)));
  return power > lowest && power < range.highest ? power : std::llround(std::exp2(log));
}

Sizes RungOfAll(const Dimensions& dimensions, double fraction) {
  Sizes sizes;
  for (const auto& [name, dimension] : dimensions) {
    sizes[name] = AllowedSize(dimension, RungOf(dimension.range, fraction));
  }
  return sizes;
}

std::vector<Sizes> Ladder(const Dimensions& dimensions, size_t workload_symbols) {
  const double top = dimensions.size() > 1 ? kJointTop : 1;
  double span = 1;
  for (const auto& [name, dimension] : dimensions) {
    span *= static_cast<double>(std::max<int64_t>(dimension.range.highest, 1)) /
            static_cast<double>(std::max<int64_t>(dimension.range.lowest, 1));
  }
  const bool corners = workload_symbols > 1 && dimensions.size() > 1;
  const int wanted = 1 + static_cast<int>(std::ceil(top * std::log(span) / std::log(kRungRatio)));
  const int rungs = std::clamp(wanted, 2, corners ? 3 : kMaxRungs);
  std::vector<Sizes> ladder;
  for (int i = 0; i < rungs; ++i) ladder.push_back(RungOfAll(dimensions, top * i / (rungs - 1)));
  // One size large and the others small, like a decoder's long past and single new token.
  for (const auto& [name, dimension] : dimensions) {
    if (!corners || ladder.size() > kMaxRungs) break;
    ladder.push_back(RungOfAll(dimensions, 0));
    ladder.back()[name] = AllowedSize(dimension, dimension.range.highest);
  }
  return ladder;
}

// Every combination of typical sizes if there are few, and otherwise small with small and large
// with large. A dimension without any is at the middle of its range.
std::vector<Sizes> TypicalSizes(const Dimensions& dimensions) {
  double combinations = 1;
  size_t longest = 0;
  for (const auto& [name, dimension] : dimensions) {
    combinations *= static_cast<double>(std::max<size_t>(dimension.typical.size(), 1));
    longest = std::max(longest, dimension.typical.size());
  }
  if (longest == 0) return {};
  const bool all = combinations <= kMaxTypicalPoints;
  std::vector<Sizes> points(all ? static_cast<size_t>(combinations) : longest,
                            RungOfAll(dimensions, 0.5));
  for (size_t i = 0; i < points.size(); ++i) {
    size_t digits = i;
    for (const auto& [name, dimension] : dimensions) {
      const size_t count = dimension.typical.size();
      if (count == 0) continue;
      points[i][name] = dimension.typical[all ? digits % count : i * count / longest];
      digits /= count;
    }
  }
  return points;
}

bool WithinFactorOfTwo(const Sizes& a, const Sizes& b) {
  return std::ranges::all_of(a, [&](const auto& entry) {
    const auto [small, large] = std::minmax(entry.second, b.at(entry.first));
    return large <= 2 * std::max<int64_t>(small, 1);
  });
}

WeightedSizes SampleSizes(const Dimensions& dimensions, size_t workload_symbols) {
  const std::vector<Sizes> typical = TypicalSizes(dimensions);
  WeightedSizes samples;
  double total = 0;
  for (const Sizes& rung : Ladder(dimensions, workload_symbols)) {
    if (std::ranges::any_of(typical, [&](const Sizes& t) { return WithinFactorOfTwo(t, rung); })) {
      continue;
    }
    // Small sizes are taken to be more common. Otherwise the top rung would get all the tuning.
    double weight = 1;
    for (const auto& [name, size] : rung) weight /= std::sqrt(std::max<int64_t>(size, 1));
    samples[rung] += weight;
    total += weight;
  }
  const double typical_share = samples.empty() ? 1 : kTypicalShare;
  for (auto& [sizes, weight] : samples) weight *= (typical.empty() ? 1 : 1 - kTypicalShare) / total;
  for (const Sizes& sizes : typical) {
    samples[sizes] += typical_share / static_cast<double>(typical.size());
  }
  return samples;
}

// Only the closed ranges that have no typical size get a ladder.
WeightedSizes SampleFreeSizes(Dimensions dimensions, size_t workload_symbols) {
  Dimensions unknown = dimensions;
  std::erase_if(unknown, [](const auto& entry) { return !entry.second.typical.empty(); });
  std::erase_if(dimensions, [](const auto& entry) { return entry.second.typical.empty(); });
  const std::vector<Sizes> typical = TypicalSizes(dimensions);
  WeightedSizes samples;
  for (const auto& [rung, weight] : SampleSizes(unknown, workload_symbols)) {
    for (Sizes sizes : typical) {
      sizes.insert(rung.begin(), rung.end());
      samples[sizes] += weight / static_cast<double>(typical.size());
    }
  }
  return samples;
}

// Leaves out the sizes at which the step is empty, since nothing can be timed there.
WeightedSizes SizesInMix(const Step& step, const SizeMix& mix) {
  WeightedSizes result;
  for (const auto& [model_sizes, share] : mix.runs) {
    Sizes sizes;
    for (const auto& [name, extent] : step.sizes) sizes[name] = extent.Evaluate(model_sizes);
    if (std::ranges::all_of(std::views::values(sizes), [](int64_t size) { return size > 0; })) {
      result[sizes] += share * step.turns;
    }
  }
  return result;
}

}  // namespace

WeightedSizes SizesOfStep(const Step& step, const Dimensions& dimensions, const SizeMix& mix) {
  if (step.sizes.empty()) return {{Sizes(), step.turns}};
  if (WeightedSizes seen = SizesInMix(step, mix); !seen.empty()) return seen;
  std::set<std::string> symbols;
  for (const auto& [name, extent] : step.sizes) extent.CollectSymbols(symbols);
  Dimensions varying;
  Sizes fixed;
  for (const std::string& symbol : symbols) {
    const Dimension& dimension = dimensions.at(symbol);
    if (dimension.range.lowest < dimension.range.highest || IsFree(dimension)) {
      varying.emplace(symbol, dimension);
    } else {
      fixed.emplace(symbol, dimension.range.lowest);
    }
  }
  const WeightedSizes samples = std::ranges::any_of(std::views::values(varying), IsFree)
                                    ? SampleFreeSizes(WithGuesses(varying), step.sizes.size())
                                    : SampleSizes(varying, step.sizes.size());
  WeightedSizes result;
  for (const auto& [sample, weight] : samples) {
    Sizes model_sizes = fixed;
    model_sizes.insert(sample.begin(), sample.end());
    Sizes sizes;
    for (const auto& [name, extent] : step.sizes) sizes[name] = extent.Evaluate(model_sizes);
    result[sizes] += weight * step.turns;
  }
  return result;
}

Sizes CommonestSizes(const Dimensions& dimensions, const SizeMix& mix) {
  if (!mix.empty()) return mix.heaviest;
  const std::vector<Sizes> typical = TypicalSizes(WithGuesses(dimensions));
  if (!typical.empty()) return typical[typical.size() / 2];
  const std::vector<Sizes> ladder = Ladder(dimensions, 1);
  return ladder[ladder.size() / 2];
}

std::vector<TuningPoint> TuningPoints(const Partition& partition, const Dimensions& dimensions,
                                      const SizeMix& mix) {
  std::vector<WeightedSizes> weights(partition.workloads.size());
  std::vector<int> counts(partition.workloads.size());
  for (const Step& step : partition.steps) {
    ++counts[step.workload];
    for (const auto& [sizes, weight] : SizesOfStep(step, dimensions, mix)) {
      weights[step.workload][sizes] += weight;
    }
  }
  std::vector<TuningPoint> points;
  for (int workload = 0; workload < weights.size(); ++workload) {
    for (const auto& [sizes, weight] : weights[workload]) {
      points.push_back({workload, sizes, counts[workload], weight});
    }
  }
  return points;
}

}  // namespace whet
