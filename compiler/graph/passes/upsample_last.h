#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Where channels of a float convolution's input only repeat the pixels of a coarser image, as those
// of a nearest-neighbour Resize do, multiplies the coarse pixels instead. One dense layer gives
// each its product with every tap, and the convolution adds up the products under its window. The
// terms are the same, so only their order changes.
//
// It applies to 1x1 convolutions, and to windows of up to 9 taps where a pixel is repeated 8 times
// or more. Below that, Winograd saves about as much and needs no tensor of products.
Program UpsampleLast(Program program, const SymbolRanges& ranges);

}  // namespace whet
