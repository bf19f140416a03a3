// The order of the terms of a window that slides along a register tile, as in a depthwise
// convolution or a pool.
//
// Taken tap by tap, every vector of the image is either loaded once for each tap, or held in a
// register beside each accumulator. Taken in the order of the image, it is loaded once and passes
// through one register, and only a row of taps has to be held.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/schedule/lowering/lower.h"

namespace whet {

struct WindowTerm {
  size_t element;  // Of the tile.
  int64_t tap;     // The step of the innermost loop.
  bool loads;      // Whether it is the first to read its vector of the image.
};

// The terms of the nest's innermost loop, which is unrolled. `offsets` has the position of each
// element in its tile. Empty if no vector is read twice.
std::vector<WindowTerm> SlidingOrder(const Nest& nest,
                                     const std::vector<std::vector<int64_t>>& offsets);

}  // namespace whet
