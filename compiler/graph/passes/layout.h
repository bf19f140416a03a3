#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Chooses the order in which each intermediate tensor's axes are stored. Operands, outputs and
// constants keep theirs, and no copy is ever added.
//
// The axes along which a contraction's weights vary go innermost, so that it stores whole vectors:
// channels last, for a convolution. Element-wise stages, pools and depthwise convolutions follow
// the tensors that they read. A product of two activations is stored in the order of its reader's
// loops, which is what merges attention's heads. Bytes that are made from an input have their
// channels last if a convolution reads them, since a dot product takes four at once.
Program ChooseLayouts(Program program);

}  // namespace whet
