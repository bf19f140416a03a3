// Absorbing a reshape leaves indices like X[k / 64, k % 64]. Running k as two loops makes them
// affine again, whatever order X is stored in.
#pragma once

#include <vector>

#include "compiler/ir/program.h"

namespace whet {

struct SplitStage {
  Stage stage;
  // For each axis of the original, the extents of the axes that replace it.
  std::vector<Shape> parts;
};

// Splits axes and reduction variables where their divisors go into their extents. Returns the stage
// as it is unless that leaves fewer irregular reads. An axis along which a convolution slides stays
// whole, in the convolution and in its image, since Winograd needs it so.
SplitStage SplitLoops(const Stage& stage);

// Splits the loops of each stage, and has its readers follow. The tensors keep their bytes.
Program SplitLoops(const Program& program);

}  // namespace whet
