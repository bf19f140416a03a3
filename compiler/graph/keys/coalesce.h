// Reshapes of a workload's tensors that leave every byte where it is.
#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Removes dimensions of size 1.
Program DropUnitDimensions(Program program);

// Merges the dimensions of operands that are read as X[k / 64, k % 64].
Program FlattenOperands(Program program);

// Merges neighbouring loops that always move together, and the dimensions that they run over. A 1x1
// convolution with channels last becomes a dense layer. Dimensions that any stage of the program
// tells apart stay apart, so that a tile of a reader is still a box in its producer.
Program CoalesceLoops(Program program);

}  // namespace whet
