#pragma once

#include "compiler/codegen/builder.h"

namespace whet {

// Adds to each i32 of `sums` the dot product of what that lane of `values` and of `weights` hold.
// All are vectors of i32 with the instruction's lanes. The result is exact, so the same on every
// CPU.
Value* EmitDotProduct(Builder& b, const DotInstruction& dot, Value* sums, Value* values,
                      Value* weights);

}  // namespace whet
