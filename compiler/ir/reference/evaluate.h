// The reference evaluator: what a program means. It shares nothing with scheduling or code
// generation, so that it can judge them.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet {

// Returns the outputs. Fails if an operand is missing or has the wrong type or shape, and with
// OutOfRange if a lookup leaves its range.
absl::StatusOr<Arrays> Evaluate(const Program& program, const Arrays& operands,
                                const Sizes& sizes = {});

}  // namespace whet
