#pragma once

#include "compiler/schedule/lowering/lower.h"

namespace whet {

// Fills in the temporaries, the places of partial sums, and the sizes of shared memory and scratch.
// Requires the passes and the arguments.
void AssignStorage(Lowered& lowered);

}  // namespace whet
