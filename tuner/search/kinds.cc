#include "tuner/search/kinds.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace whet {
namespace {

constexpr size_t kMostFusions = 3;
constexpr int kMostDescentSteps = 8;
// A fusion that is estimated to take this many times as long is left to mutation.
constexpr double kHopelessFusion = 1.5;
// No more of a stage's time than this is taken to be at the peak.
constexpr double kMostAtPeak = 0.92;

bool FusesAlike(const Schedule& a, const Schedule& b) {
  return a.implementation == b.implementation &&
         std::ranges::equal(a.stages, b.stages, {}, &StageSchedule::placement,
                            &StageSchedule::placement);
}

int64_t CountInlined(const Schedule& schedule) {
  return std::ranges::count(schedule.stages, Placement::kInline, &StageSchedule::placement);
}

// Steepest descent on the estimate, among the schedules that fuse alike.
Schedule Settled(const Space& space, Schedule schedule) {
  double least = space.Estimate(schedule);
  for (int step = 0; step < kMostDescentSteps; ++step) {
    const double before = least;
    for (Schedule& other : space.Neighbours(schedule)) {
      if (!FusesAlike(other, schedule)) continue;
      if (const double estimate = space.Estimate(other); estimate < least) {
        least = estimate;
        schedule = std::move(other);
      }
    }
    if (least > 0.998 * before) break;
  }
  return schedule;
}

}  // namespace

std::vector<Schedule> OtherFusions(const Space& space, const Schedule& schedule) {
  if (schedule.stages.size() < 2) return {};
  const auto estimate = [&](const Schedule& each) { return space.Estimate(each); };
  std::vector<Schedule> fusions = space.Neighbours(schedule);
  std::erase_if(fusions, [&](const Schedule& other) {
    return other.implementation != schedule.implementation || FusesAlike(other, schedule) ||
           CountInlined(other) > CountInlined(schedule);
  });
  std::ranges::stable_sort(fusions, {}, estimate);
  fusions.resize(std::min(fusions.size(), kMostFusions));
  for (Schedule& fusion : fusions) fusion = Settled(space, fusion);
  const double limit = kHopelessFusion * estimate(schedule);
  std::erase_if(fusions, [&](const Schedule& fusion) { return estimate(fusion) > limit; });
  std::ranges::stable_sort(fusions, {}, estimate);
  return fusions;
}

// The space gives the products' time only as a sum. It is taken to lie in the longest stages.
std::vector<double> SlackShares(const Space& space, const Schedule& schedule) {
  std::vector<double> shares = space.StageShares(schedule);
  if (shares.size() < 2) return shares;
  std::vector<double*> longest;
  for (double& share : shares) longest.push_back(&share);
  std::ranges::stable_sort(longest, std::greater(), [](const double* share) { return *share; });
  double at_peak = space.LeastEstimate(schedule) / space.Estimate(schedule);
  for (double* share : longest) {
    const double own = std::min(at_peak, kMostAtPeak * *share);
    *share -= own;
    at_peak -= own;
  }
  const double total = std::reduce(shares.begin(), shares.end(), 1e-9);
  for (double& share : shares) share /= total;
  return shares;
}

}  // namespace whet
