#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Has stages read through views, which compute nothing: reshapes, transposes, slices, broadcasts,
// padding, widening casts. A view stays, as a copy, for a reduction whose addresses it would make
// irregular. Concatenations are absorbed only by element-wise stages, and those of computed
// tensors are left to the planner.
//
// Constants that are larger than what they are cheaply made from, such as dequantised weights,
// count as views too. A stage that only repeats a broadcast shrinks, and leaves that to its
// readers.
Program AbsorbViews(Program program, const SymbolRanges& ranges);

}  // namespace whet
