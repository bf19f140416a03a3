#pragma once

#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/implementations/without.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"

namespace whet {

using Random = std::mt19937_64;

// The schedules of one workload on one target. Every schedule that it returns passes Check, and is
// right for any value of the workload's symbols; `sizes` only says which values to be fast for.
//
// Immutable, cheap to copy, and safe to use from several threads. An implementation costs nothing
// until a call needs it. Finding a default takes milliseconds, once; the other calls take some
// microseconds per schedule.
class Space {
 public:
  static constexpr int kFeatureCount = 48;

  // Requires a verified workload, and a size for each of its symbols. The implementations in
  // `without` count as not applying.
  Space(const Program& workload, const Sizes& sizes, const Target& target,
        const Without& without = {});

  // The best by Estimate, with a margin against guarded schedules. The same on every machine.
  Schedule Default() const;
  // The default of each implementation that applies: Default(), then by rising Estimate.
  std::vector<Schedule> Defaults() const;
  // Sample and Mutate choose no implementation whose default is far slower than the best.
  Schedule Sample(Random& random) const;
  // A sample with the implementation of `schedule`.
  Schedule Resample(const Schedule& schedule, Random& random) const;
  Schedule Mutate(const Schedule& schedule, Random& random) const;
  // The schedules one step away along each choice, for coordinate descent.
  std::vector<Schedule> Neighbours(const Schedule& schedule) const;
  // The closest thing here to a schedule of a similar workload or another target.
  std::optional<Schedule> Adapt(const Schedule& foreign) const;

  // The best schedule by Estimate that has the weight layout of this one, which may be from another
  // size. A slight gain is passed over, since each distinct schedule costs compile time.
  Schedule Refit(const Schedule& schedule) const;

  // Whether code can be generated. Safe on any schedule, from any source; the calls that take a
  // schedule, other than this and Adapt, require one that passes.
  absl::Status Check(const Schedule& schedule) const;

  // Run time in seconds by an analytic model: good for ranking, and within a factor of two or so.
  double Estimate(const Schedule& schedule) const;
  // Each stage's share of that; 0 for one that is inlined.
  std::vector<double> StageShares(const Schedule& schedule) const;
  // The Estimate of the products alone, at the peak. No schedule of this implementation has less.
  double LeastEstimate(const Schedule& schedule) const;
  // kFeatureCount numbers for a learned model, comparable between workloads.
  std::vector<float> Features(const Schedule& schedule) const;
  // How constants are packed, as in "[n/64,k,n%64]"; "plain" if none is.
  std::string WeightLayout(const Schedule& schedule) const;
  // How many times the rounding error of the direct computation the implementation may have.
  double ErrorGrowth(const Schedule& schedule) const;

 private:
  class Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace whet
