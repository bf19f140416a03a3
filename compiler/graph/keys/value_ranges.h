// Workers make up the data that a workload is checked on. These say where it has to lie.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/program.h"

namespace whet {

using ValueRanges = absl::flat_hash_map<std::string, Operand::Values>;

// The ranges that operands declare, and ranges of the right magnitude for the constants that are
// products, quotients and sums of positive ones: folded scales.
ValueRanges KnownValueRanges(const Program& graph);

// Gives a positive range to each operand without one that a divisor, root or logarithm comes from.
Program RequirePositiveOperands(Program workload);

}  // namespace whet
