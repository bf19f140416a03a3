#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Turns the product of a one-hot operand and constant weights into a gather.
//
// Such a sum sees a row's input only through comparisons with constants, so it has one result for
// each of those, and one for an input that equals none. Prepack computes them all, by the stage's
// own expression and with as much of the epilogue as is constant. Repeated constants, weights that
// are not finite and inputs out of range therefore give just what they did.
Program TabulateOneHot(Program program, const SymbolRanges& ranges);

}  // namespace whet
