// Says which of a model's alternatives are worth a first measurement, and which are worth tuning.
//
// A model has some ten times as many workloads as any one plan, and most are too slow to be used.
// So each unmeasured one gets an optimistic estimate, and only those in the plan that would then be
// the fastest are measured, one of each kind at first. A kind's measured cost, relative to the
// default for the same stages, corrects the estimates for all of that kind. A slow layout or
// library is thus dropped after a probe or two, and a fast one is tried everywhere.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/graph/planning/alternatives.h"

namespace whet {

// What is known of one of Alternatives::points.
struct PointTimes {
  double best_us = 0;  // 0 without a record.
  double untuned_us = 0;
  int64_t trials = 0;
  bool failed = false;  // It cannot get a record.
  double headroom = 1;  // The share of `best_us` that its products do not take at the peak.
};

struct PlanEstimates {
  Cover fallback;  // The default cover.
  Cover fastest;   // By the records.
  Cover hopeful;   // The fastest if workloads with few trials gain as much as the others have.
  // Workloads to measure next, the most promising first. Empty once none may gain anything.
  std::vector<int> probes;
};

// A time that needs no schedule. Only its order of magnitude, and ratios between like workloads,
// mean much.
double RoughUs(const Program& workload, const Sizes& sizes);

// `probing` is whether to look for probes, which takes most of the time.
PlanEstimates EstimatePlans(const Alternatives& alternatives, std::span<const PointTimes> times,
                            bool probing);

// For each point, how often it runs in one run of the cover.
std::vector<double> PointWeights(const Alternatives& alternatives, const Cover& cover);

// For each point, its best time, or kUnavailable.
std::vector<double> BestTimes(std::span<const PointTimes> times);

}  // namespace whet
