#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Computes equal stages once, and makes equal subexpressions of a stage one node. An output that
// repeats an earlier stage becomes a copy of it.
Program Deduplicate(Program program);

}  // namespace whet
