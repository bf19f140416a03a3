// Exporters copy a computed size through Cast, Unsqueeze, Gather and Concat on its way to each
// operator that takes it. The shapes of those operators agree only if all the copies are traced to
// one element.
#pragma once

#include <optional>

#include "compiler/onnx/builder.h"

namespace whet::importer {

// The read of which `read` is a copy, as far back as can be told. Both convert to the same i64, and
// `read` holds no more than that number. Nothing for a float that may have a fraction.
//
// With `small`, the caller fails the run unless the number fits in an i32, so that it may also have
// passed through an i32 or a float. REQUIRES: `read` has no variables.
std::optional<Expr> OriginOf(const Builder& builder, const Expr& read, bool small);

// Whether the indices of a read without variables provably lie inside its tensor.
bool IsInsideTensor(const Builder& builder, const Expr& read);

}  // namespace whet::importer
