// Divides the sizes of a workload among its variants.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "compiler/ir/index_bounds.h"

namespace whet {

// A size at which the best variant is known.
struct Landmark {
  Sizes sizes;
  int variant = 0;
  std::map<int, double> costs;  // Of the variants that were measured at this size.
};

// The sum over the symbols of |log2(a / b)|, with 0 counted as a half. Both have the same symbols.
double SizeDistance(const Sizes& a, const Sizes& b);

// For each variant, the boxes that it serves. Together they hold every size once, and each landmark
// is in a box of its own variant. The landmarks' sizes are distinct.
std::vector<std::vector<SymbolRanges>> DivideSizes(std::span<const Landmark> landmarks,
                                                   int variant_count);

}  // namespace whet
