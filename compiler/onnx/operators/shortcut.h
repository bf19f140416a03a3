// Multiplying by a reciprocal is faster than dividing, and differs in the last bit. Whether that
// matters depends on nodes that come later, so an operator gives both forms, and the choice is made
// when the graph is whole.
#pragma once

#include "absl/status/status.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// Node::Result with the body `exact`. The finished model has `shortcut` in its place, unless the
// last bit matters there (compiler/ir/exactness.h).
absl::Status ResultWithShortcut(Node& node, Type type, const Shape& shape, const Body& exact,
                                const Body& shortcut);

// Whether `tensor` is constant, and made of floats that IsModerateScale accepts; for `divisors`, of
// their reciprocals. It may say no if that would take long to find out.
bool IsMadeOfModerateScales(const Builder& builder, const Tensor& tensor, bool divisors = false);

}  // namespace whet::importer
