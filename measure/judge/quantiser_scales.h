#pragma once

#include <set>
#include <string>

#include "compiler/ir/program.h"
#include "measure/judge/test_data.h"

namespace whet {

// Changes `demands` so that the floats which `program` casts to bytes fill their range and seldom
// leave it. Otherwise a requantised output is nearly all 0 and 255, for right and wrong kernels
// alike: random bytes have far larger sums than those for which real scales are calibrated.
//
// Zero points are put near the middle of their type. The ranges of the float operands in `scales`
// are multiplied by powers of two. Does nothing to a program without such a cast.
void FitScalesToQuantisers(const Program& program, const std::set<std::string>& scales,
                           Demands& demands);

}  // namespace whet
