// What key version 2 changed, as rewrites that hide it. See key_history.h.
#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Writes maxima that keep NaN, expm1, log1p and GELU as version 1 wrote them, node for node.
Expr WithVersion1Functions(const Expr& expr);

// That, and what has no such inverse: ArgMax, divisions, scales that are no longer folded, and the
// ranges of test data that follow from those. Takes keys of either version.
Program HideVersion2(Program workload);

}  // namespace whet
