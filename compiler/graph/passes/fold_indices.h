#pragma once

#include "compiler/ir/expr.h"
#include "compiler/ir/index_bounds.h"

namespace whet {

// Turns arithmetic on index values back into indices, decides the comparisons that the ranges
// decide, and reads directly where a lookup's position is an index. Exporters build masks and
// positions this way.
Expr FoldIndexValues(const Expr& expr, const SymbolRanges& ranges);

}  // namespace whet
