// What an operator needs of sizes. Whatever cannot be proved for every size becomes a Condition,
// which each run checks, so an operator never refuses a size that its model might not be run at.
//
// All of these fail at once where no size could meet the condition, and add nothing where every
// size does. What they return is provably safe to read even where the condition is false, so Verify
// needs to know nothing of conditions. sizes/rules.h says how conditions are then solved, so that
// few guards are left.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// Requires that `slack` is 0 or more. `what` names the sizes for a message: "the number of
// indices".
absl::Status Require(Node& node, const Extent& slack, std::string_view what);

// Requires that `extent` is `lowest` or more, and returns an equal extent that provably is.
absl::StatusOr<Extent> AtLeast(Node& node, const Extent& extent, const Extent& lowest,
                               std::string_view what);
absl::StatusOr<Extent> AtMost(Node& node, const Extent& extent, const Extent& highest,
                              std::string_view what);

// Requires that the two are equal, and returns the one that suits the result better. Conform the
// tensors to it.
absl::StatusOr<Extent> Agree(Node& node, const Extent& a, const Extent& b, std::string_view what);

// Requires that `divisor` divides `dividend`, and returns the quotient.
absl::StatusOr<Extent> Quotient(Node& node, const Extent& dividend, const Extent& divisor,
                                std::string_view what);

// Requires that `tensor` has `shape`, and returns a tensor of its elements with exactly that shape.
absl::StatusOr<Tensor> Conform(Node& node, const Tensor& tensor, const Shape& shape);

// Requires that `tensor` broadcasts to `shape`. Each extent of the result is 1 or the very one of
// `shape`, so that Load can read it at any position of that.
absl::StatusOr<Tensor> BroadcastTo(Node& node, const Tensor& tensor, const Shape& shape);

// The shape that two broadcast to, by NumPy's rule. Either of two free sizes may be the one that is
// 1. Pass each tensor through BroadcastTo before reading it.
absl::StatusOr<Shape> CommonShape(Node& node, const Shape& a, const Shape& b);

// Both of the above: returns the common shape, and replaces the tensors by what Load can read.
absl::StatusOr<Shape> BroadcastTogether(Node& node, std::vector<Tensor>& tensors);

// An equal extent in the simplest form that the ranges of its symbols allow.
Extent Simplified(const Node& node, const Extent& extent);

}  // namespace whet::importer
