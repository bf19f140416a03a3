#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Removes a stage that only scales what one contraction reads, by scaling the sum instead:
// sum(j, (E[i, j] / Z[i]) * V[j, d]) becomes sum(j, E[i, j] * V[j, d]) / Z[i]. In attention that
// saves a pass over the scores, and over the keys.
//
// The scale is a literal of moderate size or the total of a softmax, so that the sum does not
// overflow for lack of it. A literal that rounds stays where it is if the sum is decisive
// (ir/exactness.h).
Program DeferScales(Program program, const SymbolRanges& ranges);

}  // namespace whet
