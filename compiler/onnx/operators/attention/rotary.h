// Rotary position embeddings, which turn pairs of a head's features by angles that depend on the
// position.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

struct Rotation {
  // These broadcast to [batch, positions, pairs].
  Tensor cosines;
  Tensor sines;
  // Whether the two of a pair are neighbours. Otherwise the second ones follow all the first ones.
  bool interleaved = false;
};

// `x` is [batch, heads, positions, features]. Its first `turned` features form the pairs, or all of
// them if that is 0.
absl::StatusOr<Tensor> RotatePairs(Node& node, const Tensor& x, const Extent& turned,
                                   const Rotation& rotation);

// The rows for `positions` of two tables, which are [all positions, pairs].
absl::StatusOr<Rotation> LookUpRotation(Node& node, const Tensor& cosines, const Tensor& sines,
                                        const Tensor& positions);

// Sets the result of either RotaryEmbedding operator. Its first input is split into `heads` if it
// has rank 3.
absl::Status RotatedResult(Node& node, const Extent& heads, Rotation rotation);

}  // namespace whet::importer
