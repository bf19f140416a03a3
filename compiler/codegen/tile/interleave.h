// A processor overlaps only as many instructions as its queues hold. Where each vector goes through
// a long chain, as for an exponential, the chains of a few must be written side by side.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/codegen/builder.h"
#include "compiler/ir/expr.h"

namespace whet {

// Whether `value` has such a chain: a transcendental function, or the rounding of a quantisation.
bool HasLongChain(const Expr& value);

// The values of emit(0) to emit(count - 1), whose instructions take turns unless they branch. They
// must not depend on each other through memory.
std::vector<Value*> EmitInterleaved(Builder& b, size_t count,
                                    absl::FunctionRef<Value*(size_t)> emit);

}  // namespace whet
