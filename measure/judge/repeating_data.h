// Makes a large workload cheap to judge.
//
// The reference evaluator takes some fifty times as long as a kernel, but evaluates equal positions
// only once (compiler/ir/reference/distinct.h). So inputs repeat, after a prime number of pixels or
// rows. Every output is still compared with its own reference value. What this could hide is an
// index that is wrong by a multiple of that prime, which no stride of the inputs is.
#pragma once

#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet {

// Changes the inputs' elements in place, unless the program is small. It must have no symbols.
void RepeatPositions(const Program& program, const Arrays& operands);

}  // namespace whet
