// Gives symbols of their own to extents that hold the remainder of a symbol.
//
// A height that must be a multiple of 32 or up to 7 less is written 32 * k + r % 8 - 7, and half of
// it 16 * k + (r / 2) % 4 - 3. A strided convolution between the two is the same workload as one
// from H to (H + 1) / 2. In that form it has the key that other models give it, its loops can
// merge, and the code generator can prove which pixels need no padding.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

struct PlainExtents {
  Program program;
  std::map<std::string, Extent> definitions;  // Of the new symbols, in terms of the old.
  SymbolRanges ranges;                        // Of both.
};

// Nothing if there is no such extent, or if the result could not be verified.
std::optional<PlainExtents> WithPlainExtents(const Program& workload, const SymbolRanges& ranges);

}  // namespace whet
