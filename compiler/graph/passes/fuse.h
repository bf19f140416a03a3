#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Joins element-wise chains, and makes them the epilogues of the reductions that they follow. No
// element is computed twice, unless that takes an instruction or two. Work on constants is never
// moved into a stage that runs with each call.
Program Fuse(Program program, const SymbolRanges& ranges);

}  // namespace whet
