// Variants for the sizes of a free dimension that lie far from the typical ones.
//
// Nothing is tuned there, and a schedule for a typical size mostly does well enough: its cache
// tiles repeat, and its register tiles shrink at the end of an axis. It does not where a batch of 1
// left nothing to reuse, or where a tile holds a whole row that grows. Each variant costs as much
// compile time as the first, so only the workloads that take most of the time are looked at.
// Those with a short axis are also looked at just beside the typical sizes.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "compiler/graph/planning/dispatch.h"
#include "compiler/graph/planning/plan.h"

namespace whet {

// A schedule is used unchanged within this SizeDistance of a landmark.
inline constexpr double kTrustedDistance = 1;

// Whether its upper end says nothing of the sizes that are run.
inline bool IsFree(const Dimension& dimension) {
  return dimension.range.open() || dimension.capped;
}

// The nearest allowed size that is no larger, or else the lowest.
inline int64_t AllowedSize(const Dimension& dimension, int64_t size) {
  const auto [lowest, highest] = dimension.range;
  return lowest + (std::clamp(size, lowest, highest) - lowest) / dimension.step * dimension.step;
}

// What a second weight layout of the workload would cost.
int64_t ConstantBytes(const Program& workload);

// A workload's plan before its sizes are divided among its variants.
struct DraftPlan {
  // The position in plan.variants, where it is added if it is new.
  int VariantOf(const Schedule& schedule);

  WorkloadPlan plan;
  std::vector<Landmark> landmarks;  // None for a library call.
};

// `drafts` has one for each of the partition's workloads. Does nothing if no dimension is free.
// With a mix all are, since nothing else was tuned, and the typical sizes count as far ones too.
void AddFarVariants(const Partition& partition, const Dimensions& dimensions, const SizeMix& mix,
                    const Target& target, std::span<DraftPlan> drafts);

}  // namespace whet
