// What operators do on their way into a routine and out of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/opaque.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// Adds a call that has one result, and returns that.
absl::StatusOr<Tensor> CallRoutine(Node& node, const OpaqueCall& call);

struct Counting {
  int cut = 1;  // How many of the first results have a row for each thing that is counted.
  int64_t most_typical = Range::kOpen;
  // Calls with the same key always count the same, and share a symbol. May be empty.
  std::string key;
};
// Adds a call whose last result is a count, and returns the others, cut to that. If the arguments
// are known when compiling, the results are constants of fixed shapes.
absl::StatusOr<std::vector<Tensor>> CallAndCut(Node& node, const OpaqueCall& call,
                                               const Counting& counting);

// A dimension for a number from 0 to `bound` that a run finds.
Dimension DimensionUpTo(const Builder& builder, const Extent& bound, int64_t most_typical);

// `x` cast to `type`; itself if it has that.
Tensor CastTensor(Node& node, const Tensor& x, Type type);
// Sets the first output to `x`, cast to `type`.
absl::Status CastResult(Node& node, const Tensor& x, Type type);

// `value` in its RoutineType, such that comparisons come out the same; and back to `type`.
Expr Comparable(const Expr& value);
Expr FromComparable(Type type, const Expr& value);
// `x` like that, with the axis `from` moved to `to`.
Tensor ComparableTensor(Node& node, const Tensor& x, int from = 0, int to = 0);

// `indices` with the one at `from` moved to `to`.
Indices MoveAxis(Indices indices, int from, int to);

// `body` at `position`, which fails the run unless it is from 0 up to `extent`.
Expr AtChecked(const Expr& position, const Extent& extent,
               const std::function<Expr(const Index&)>& body);
// Keeps the test data for `positions` on an axis of `extent`.
void LimitToAxis(Node& node, const Tensor& positions, const Extent& extent);

// Requires that an input has one element, and replaces it by one whose shape says so.
absl::Status RequireSingle(Node& node, int position);
// An input of one element that gives an axis, which must be known when compiling.
absl::StatusOr<int> AxisInput(const Node& node, int position, int rank);
// An input of one element that gives a size, which must be `lowest` or more.
absl::StatusOr<Extent> SizeInput(Node& node, int position, int64_t lowest, std::string_view what);

}  // namespace whet::importer
