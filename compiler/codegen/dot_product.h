#pragma once

#include "compiler/codegen/builder.h"
#include "compiler/schedule/target.h"

namespace whet {

// Adds to each i32 of `sums` the dot product of the four u8 in that lane of `bytes` and the four i8
// in that lane of `weights`. All are vectors of i32 of the target's width. The result is exact, so
// the same on every CPU.
Value* EmitDotProduct(Builder& b, const Target& target, Value* sums, Value* bytes, Value* weights);

}  // namespace whet
