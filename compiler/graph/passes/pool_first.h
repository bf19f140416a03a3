#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Where a sum over windows or pixels is all that reads a float dense layer or 1x1 convolution, sums
// the layer's input instead. Both are linear, and the layer is left with a fraction of its rows.
Program PoolFirst(Program program);

}  // namespace whet
