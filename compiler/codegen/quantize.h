#pragma once

#include "compiler/codegen/element.h"

namespace whet {

// For u8(round(x) + f32(zero_point)), the same in i8, or either of them widened again: the same
// value by fewer instructions than its operators take one by one. With AVX2 the conversion to
// integers can round, and narrowing can saturate. Null for any other expression or target.
Value* EmitQuantized(Builder& b, ElementEmitter& emitter, const Expr& expr);

}  // namespace whet
