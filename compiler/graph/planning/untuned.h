// What keeps a plan from being slower than the one that is made without records.
#pragma once

#include "compiler/graph/planning/plan.h"

namespace whet {

// All sizes of a workload share one weight layout. One that takes this many times as long as the
// untuned build's at any size is ruled out, whatever it gains at the others.
inline constexpr double kMostLossToUntuned = 1.03;

// Whether the record may have something to teach other sizes, targets and workloads. One that is
// no faster than its own default knows nothing that their defaults do not.
inline bool MayBeatDefault(const Record& record) {
  return record.default_cost_us == 0 ||
         kMostLossToUntuned * record.cost_us < record.default_cost_us;
}

}  // namespace whet
