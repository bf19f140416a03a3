#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Where a sum over windows or pixels is all that reads a float dense layer or 1x1 convolution, sums
// the layer's input instead. Both are linear, and the layer is left with a fraction of its rows.
// If the layer has other readers, that still pays where its input has far fewer channels. It can
// then take the gate of a squeeze-and-excitation as its epilogue.
Program PoolFirst(Program program);

}  // namespace whet
