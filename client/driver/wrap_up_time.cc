#include "client/driver/wrap_up_time.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace whet {
namespace {

// With the time that the process takes to start and to exit.
constexpr absl::Duration kStopping = absl::Milliseconds(300);
// Planning chooses a cover this many times.
constexpr int kCoverSearches = 3;
// A job gives a point its first record in about this long, or less.
constexpr absl::Duration kFirstRecord = absl::Milliseconds(500);
constexpr int kMostSampledWorkloads = 6;
constexpr double kPackedBytesPerSecond = 150e6;

// A point without a record needs a search for its default schedule, whose time varies too much with
// the model and the machine to be guessed. So a few of the workloads are planned, and timed. They
// are neighbours, since layers come in repeating blocks, and a stride could miss a whole kind.
absl::Duration TimeToPlanUntuned(const PreparedModel& prepared, const Partition& partition) {
  const int count = static_cast<int>(partition.workloads.size());
  const int sampled = std::min(count / 4, kMostSampledWorkloads);
  if (sampled == 0) return absl::ZeroDuration();
  Partition sample;
  for (int workload = count / 2; workload < count / 2 + sampled; ++workload) {
    for (Step step : partition.steps) {
      if (step.workload != workload) continue;
      step.workload = static_cast<int>(sample.workloads.size());
      sample.steps.push_back(std::move(step));
    }
    sample.workloads.push_back(partition.workloads[workload]);
  }
  const absl::Time start = absl::Now();
  MakePlan(sample, prepared.model.dimensions, prepared.target, /*records=*/{},
           FastAt::kTuningPoints);
  return (absl::Now() - start) * count / sampled;
}

absl::Duration TimeToCompile(const Model& model, int64_t points) {
  double weight_bytes = 0;
  for (const auto& [name, weight] : model.weights) {
    weight_bytes += static_cast<double>(weight.byte_size());
  }
  return absl::Milliseconds(300) + absl::Seconds(weight_bytes / kPackedBytesPerSecond) +
         absl::Milliseconds(50) * points;
}

}  // namespace

absl::Duration TimeToWrapUp(const PreparedModel& prepared, absl::Duration budget, bool compiles) {
  const absl::Time start = absl::Now();
  const Cover cover = DefaultCover(prepared.alternatives);
  absl::Duration time = std::min(kStopping, budget / 10) + kCoverSearches * (absl::Now() - start);
  const Partition likely = PartitionOf(prepared.alternatives, cover);
  const int64_t points = std::ssize(TuningPoints(likely, prepared.model.dimensions));
  if (budget < kFirstRecord * points) {
    const double unmeasured = 1 - absl::FDivDuration(budget, kFirstRecord * points);
    time += unmeasured * TimeToPlanUntuned(prepared, likely);
  }
  if (compiles) time += TimeToCompile(prepared.model, points);
  return std::min(time, budget / 2);
}

}  // namespace whet
