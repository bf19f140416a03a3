// The steps that every form of attention shares. Queries, keys and values are [batch, heads,
// positions, features], and scores are [batch, heads, queries, keys].
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;

  Shape ShapeOfScores() const { return Replace(query.shape, 3, key.shape[2]); }
};

// The attribute `name`, which is a required number of heads.
absl::StatusOr<Extent> ReadHeadCount(Node& node, const std::string& name);

// From [batch, positions, heads * features], and back.
absl::StatusOr<Tensor> SplitHeads(Node& node, const Tensor& x, const Extent& heads);
Tensor JoinHeads(Node& node, const Tensor& x);

// Requires that the sizes agree. Keys and values may have fewer heads than the queries, and
// neighbouring query heads then share one. In the result they are repeated.
absl::StatusOr<Heads> MatchHeads(Node& node, const Heads& heads);

// Puts inputs `first` and `first + 1`, if the node has them, before the keys and the values. Sets
// outputs 1 and 2 to what results, and returns the number of earlier positions.
absl::StatusOr<Extent> PrependPast(Node& node, int first, Heads& heads);

// The products of queries and keys, times `scale`, or else divided by the root of the number of
// features. REQUIRES: `heads` came from MatchHeads.
absl::StatusOr<Tensor> ScaledScores(Node& node, const Heads& heads, std::optional<double> scale);

// REQUIRES: Load can read `bias` at any position of the scores.
Tensor AddToScores(Node& node, const Tensor& scores, const std::optional<Tensor>& bias);

}  // namespace whet::importer
