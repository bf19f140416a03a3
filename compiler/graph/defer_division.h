#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Turns sum(j, P[i, j] * V[j, d]), where P is E[i, j] / Z[i] and has no other reader, into
// sum(j, E[i, j] * V[j, d]) / Z[i]. In attention that saves one pass over the scores.
//
// Only where Z is the sum of E and E is an exponential of values less their maximum, so that the
// sum cannot overflow where the original did not.
Program DeferDivision(Program program, const SymbolRanges& ranges);

}  // namespace whet
