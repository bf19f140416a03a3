// Functions of f32 scalars and vectors, without branches or calls. Each is within 1e-6 of the true
// value, relatively, and treats infinities and NaN as the C library does.
#pragma once

#include "compiler/codegen/builder.h"

namespace whet {

// These two give 0 below 1.7e-38: subnormal numbers would slow down all that follows on many CPUs.
Value* EmitExp(Builder& b, Value* x);
Value* EmitErfc(Builder& b, Value* x);

Value* EmitExpm1(Builder& b, Value* x);
Value* EmitLog(Builder& b, Value* x);
Value* EmitLog1p(Builder& b, Value* x);
Value* EmitTanh(Builder& b, Value* x);
Value* EmitAtan(Builder& b, Value* x);
Value* EmitErf(Builder& b, Value* x);

}  // namespace whet
