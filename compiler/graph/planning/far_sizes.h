// Variants for the sizes of an open range that lie far from the typical ones.
//
// Nothing is tuned there, and a schedule for a typical size mostly does well enough: its cache
// tiles repeat, and its register tiles shrink at the end of an axis. It does not where a batch of 1
// left nothing to reuse, or where a tile holds a whole row that grows. Each variant costs as much
// compile time as the first, so only the workloads that take most of the time are looked at.
#pragma once

#include <vector>

#include "compiler/graph/planning/plan.h"

namespace whet {

// Whether its upper end says nothing of the sizes that are run.
inline bool IsFree(const Dimension& dimension) {
  return dimension.range.open() || dimension.capped;
}

// Sizes of the model's symbols: short inputs, a larger batch, and long inputs. None if no dimension
// is free.
std::vector<Sizes> FarSizes(const Dimensions& dimensions);

// Whether any of the step's sizes depends on a free dimension.
bool HasFreeSize(const Step& step, const Dimensions& dimensions);

}  // namespace whet
