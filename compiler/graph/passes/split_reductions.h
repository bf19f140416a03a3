#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Leaves each stage in the form `epilogue(reduction)`: at most one reduction, under no guard, and
// not repeated along any axis. The other reductions become stages of their own.
Program SplitReductions(Program program);

}  // namespace whet
