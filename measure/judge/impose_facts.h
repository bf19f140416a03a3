#pragma once

#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet {

// Changes evenly spread values into ones of which the operand's facts hold. Small bytes are spread
// as trained ones are, so that a few still reach the ends of their range.
void ImposeFacts(const Operand& operand, Array& array);

}  // namespace whet
