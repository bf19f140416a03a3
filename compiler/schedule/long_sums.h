// Which float sums are too long to be added term by term.
//
// An accumulator that has grown rounds each new term in the same way if the terms are alike, as
// they are on a flat image. Its error then grows with their number: a million lose a percent. So a
// long sum is taken in runs, each of which is added to a total without loss. That costs about seven
// instructions a run for each accumulator, and leaves the error of one run, whatever the length.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/expr.h"

namespace whet {

struct SumRuns {
  Index excess;   // The sum is long at the sizes where this is 0 or more.
  int64_t terms;  // That one accumulator takes in a run.
};

// Nothing if `reduction` is not a float sum, or is short at every size. Its terms are shared among
// `lanes` accumulators.
std::optional<SumRuns> RunsOfSum(const Expr& reduction, int lanes = 1);

}  // namespace whet
