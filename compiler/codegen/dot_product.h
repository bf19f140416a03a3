#pragma once

#include "compiler/codegen/builder.h"
#include "compiler/ir/type.h"
#include "compiler/schedule/target.h"

namespace whet {

// Adds to each i32 of `sums` the dot product of what that lane of `values` and of `weights` hold:
// four u8 and four i8, or on x86 two i16 each, as `type` says of the values. All are vectors of i32
// of the target's width. The result is exact, so the same on every CPU.
Value* EmitDotProduct(Builder& b, const Target& target, Type type, Value* sums, Value* values,
                      Value* weights);

}  // namespace whet
