#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Removes dead stages, loops of one step, reductions of no terms, and reads of empty tensors, so
// that no later pass has to think of them. Shapes stay as they are.
Program Simplify(Program program);

}  // namespace whet
