// Operators that only move elements, to places that follow from shapes and attributes.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

absl::Status ImportConcat(Node& node);
absl::Status ImportFlatten(Node& node);
absl::Status ImportPad(Node& node);
absl::Status ImportReshape(Node& node);
absl::Status ImportSlice(Node& node);
absl::Status ImportSplit(Node& node);
absl::Status ImportSqueeze(Node& node);
absl::Status ImportUnsqueeze(Node& node);

// The elements of an input, each of which is required to be 0 or more.
absl::StatusOr<Shape> ReadSizes(Node& node, int position);
// The same for sizes that multiply into a result's elements. Fusion may never store that result, so
// its size is limited here, lest a few computed values ask for work without end.
absl::StatusOr<Shape> ReadFactors(Node& node, int position);

// A sum or product of extents is never negative, but multiplied out it may not show that. This
// gives equal extents that do.
Shape PlainlyNonNegative(const Node& node, Shape shape);

// Whether the extent depends on a size to which the user has given no closed range.
bool IsFreeExtent(const Node& node, const Extent& extent);

// Exporters write "to the end" as the largest i64. This brings such a constant down to one that can
// be computed with, and is still beyond the end of any axis.
Index WithinReach(const Index& position);

}  // namespace whet::importer
