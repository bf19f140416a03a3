#pragma once

#include <vector>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

struct UnplacedNest {
  Nest nest;  // Without its region.
  // Axes whose register tiles must start where those of a packed operand do.
  LoopSet packed_loops = 0;
};

// Cuts the last nest into cache tiles, and finds the box of each earlier one that a tile needs.
// Boxes of neighbouring tiles may overlap; what they share is computed twice.
Pass InferRegions(std::vector<UnplacedNest> nests);

}  // namespace whet
