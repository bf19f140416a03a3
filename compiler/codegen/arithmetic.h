// The IR's operators on values that are scalars, vectors, or a mix of the two.
#pragma once

#include "compiler/codegen/builder.h"
#include "compiler/ir/expr.h"

namespace whet {

// In registers a bool is an i1, and an f16 is its bits.
llvm::Type* RegisterType(Builder& b, Type type);

Value* EmitLiteral(Builder& b, const Expr& literal);
Value* EmitCast(Builder& b, Type from, Type to, Value* x);
// `type` is that of the operands.
Value* EmitUnary(Builder& b, Op op, Type type, Value* x);
Value* EmitBinary(Builder& b, Op op, Type type, Value* x, Value* y);

// Combines the lanes of `x` by a binary operator.
Value* ReduceLanes(Builder& b, Op op, Type type, Value* x);

}  // namespace whet
