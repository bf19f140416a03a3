// Reduces the lanes of several vectors at once. One vector alone takes a shuffle and an operation
// for each halving, and leaves a scalar. Two that are halved together share the operation, and the
// results end side by side, ready for an epilogue on whole vectors.
#pragma once

#include <vector>

#include "compiler/codegen/builder.h"
#include "compiler/ir/expr.h"

namespace whet {

// Lane i of the result combines the lanes of vectors[i] by a binary operator. Their number is a
// power of two from 4 up to their lanes.
Value* ReduceLanesOfEach(Builder& b, Op op, Type type, std::vector<Value*> vectors);

}  // namespace whet
