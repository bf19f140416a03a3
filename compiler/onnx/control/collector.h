// Gathers what each turn of a loop adds to a sequence or to a scan output.
#pragma once

#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "compiler/onnx/control/loop_builder.h"
#include "compiler/onnx/control/value.h"

namespace whet::importer {

// The elements may change in extent along one axis. Any other extent that is worked out inside the
// loop must come out the same in every turn, which the run checks.
class Collector {
 public:
  // In the body.
  absl::Status Add(Node& node, LoopBuilder& loop, const Sequence& added);
  // After the loop.
  absl::StatusOr<Sequence> Result(Node& node, const LoopBuilder& loop) const;

 private:
  absl::Status AddUneven(Node& node, LoopBuilder& loop, const Sequence& added, int axis);
  absl::StatusOr<Tensor> Unflattened(Node& node, const LoopBuilder& loop) const;

  // The positions are those of the loop's collected tensors.
  std::optional<int> elements_;
  // Set if the elements are joined along this axis, which is moved to the front, and not stacked.
  std::optional<int> axis_;
  int sizes_ = 0;
  // If other extents are not steady either, each turn's piece is flattened from this shape, and
  // those extents are collected, by axis.
  Shape shape_;
  std::map<int, int> extents_;
};

}  // namespace whet::importer
