// What the stages that compute an element show about its value: a count of flags is at most their
// number, and what follows a Clip lies between its bounds.
#pragma once

#include "compiler/onnx/builder.h"

namespace whet::importer {

// Encloses `value`, an integer or a bool. An end that is not known is plus or minus Index::kLimit.
// The bounds leave out what comes of NaN or of overflow in 64 bits, so whatever makes a size of the
// value must check them.
Range ValueBounds(const Builder& builder, const Expr& value);

}  // namespace whet::importer
