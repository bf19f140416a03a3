// What can be done with the elements of a sequence. Positions and lengths may be known only during
// a run. A failure is Irregular if it would help to know them.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/onnx/control/value.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

inline constexpr int kMaxSegments = 1024;  // In one sequence.

// The slices of `tensor` along `axis`.
Segment SlicesOf(const Tensor& tensor, int axis);

// The shape of each element. For a cut, the extent on its axis is that of all of them together.
Shape ElementShape(const Segment& segment);

// Fails if there are no elements to tell, or if they differ in rank.
absl::StatusOr<int> ElementRank(const Sequence& sequence);

absl::StatusOr<Extent> LengthOf(const Sequence& sequence);

// REQUIRES, for these two: a condition keeps the positions inside the sequence.
absl::StatusOr<Tensor> ElementOf(Node& node, const Sequence& sequence, const Extent& position);
absl::StatusOr<Sequence> Subsequence(Node& node, const Sequence& sequence, const Extent& begin,
                                     const Extent& end);

// All elements along a new axis, or along one that they have. Their other extents must agree.
// REQUIRES: ElementRank allows for the axis.
absl::StatusOr<Tensor> StackElements(Node& node, const Sequence& sequence, int axis);
absl::StatusOr<Tensor> JoinElements(Node& node, const Sequence& sequence, int axis);

// The extent of each element on `axis`, as an i64 vector.
absl::StatusOr<Tensor> ExtentsOfElements(Node& node, const Sequence& sequence, int axis);

// The value that all elements of the i64 vector `sizes` must have, or 0 if there are none.
absl::StatusOr<Extent> CommonSize(Node& node, const Tensor& sizes);

}  // namespace whet::importer
