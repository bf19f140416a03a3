// Small parts that branches, loops and sequences are all made with.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// A block of the builder, which is dropped unless Close is called.
class OpenedBlock {
 public:
  explicit OpenedBlock(Builder& builder) : builder_(&builder) { builder.OpenBlock(); }
  OpenedBlock(const OpenedBlock&) = delete;
  OpenedBlock& operator=(const OpenedBlock&) = delete;
  ~OpenedBlock() {
    if (builder_ != nullptr) builder_->CloseBlock();
  }

  Block Close() { return std::exchange(builder_, nullptr)->CloseBlock(); }

 private:
  Builder* builder_;
};

// Whether `extent` means anything outside a block, given the ranges from before that was opened.
bool IsOuter(const Builder& builder, const Extent& extent, const SymbolRanges& outer);

// `tensor`, from any open block, as a stage of the innermost one may read it.
absl::StatusOr<Tensor> Local(Node& node, const Tensor& tensor);
// The same as an action may read it.
absl::StatusOr<Tensor> Argument(Node& node, const Tensor& tensor, bool as_stage = false);

// Node::Stage, but failing at once.
absl::StatusOr<Tensor> NewStage(Node& node, std::string_view role, Type type, const Shape& shape,
                                const Body& body);

// A stage with the elements of `tensor` at the positions that `source` gives, and 0 where those are
// outside it.
absl::StatusOr<Tensor> Moved(Node& node, std::string_view role, const Tensor& tensor,
                             const Shape& shape,
                             const std::function<Indices(const Indices&)>& source);

// `tensor` with its axis `from` at position `to`, and the others in their order.
absl::StatusOr<Tensor> MoveAxis(Node& node, const Tensor& tensor, int from, int to);

// A symbol for `value`, which is an i64 that may read tensors. A negative one fails the run.
absl::StatusOr<Extent> SizeOf(Node& node, std::string_view role, const Expr& value);

Indices WithAxis(Indices indices, int axis, Index index);
Indices WithoutAxis(Indices indices, int axis);

}  // namespace whet::importer
