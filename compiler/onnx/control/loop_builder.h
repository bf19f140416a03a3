// Makes a Loop action, for Loop, Scan and the recurrent operators.
#pragma once

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/control/blocks.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// The axes of a loop's carried tensors whose extents change, each after its tensor's position.
using VaryingAxes = std::set<std::pair<int, int>>;

// The members mean what those of Loop do.
struct LoopHead {
  std::optional<Extent> most_turns;
  std::optional<int> condition;
  bool limited = false;
  std::vector<Tensor> initial;
  VaryingAxes varying;
  std::vector<Loop::Scanned> scanned;  // Without their slices.
};

// The body is what is added to the builder between Begin and End. Without End the loop is dropped.
// All tensors that it is given may come from any open block.
class LoopBuilder {
 public:
  explicit LoopBuilder(Node& node) : node_(node) {}

  absl::Status Begin(const LoopHead& head);

  // In the body.
  Extent turn() const { return Index::Symbol(loop_.turn); }
  const Tensor& current(int position) const { return loop_.carried[position].current; }
  const Tensor& slice(int position) const { return loop_.scanned[position].slice; }
  // Whether the extent is the same in every turn.
  bool IsSteady(const Extent& extent) const { return IsOuter(node_.builder(), extent, outer_); }
  // Adds to `varying` the axes on which `next` may differ from the current values, and returns
  // whether there are any. The loop must then be begun again. Fails if a type or a rank differs.
  absl::StatusOr<bool> Widen(const std::vector<Tensor>& next, VaryingAxes& varying) const;
  // These return a position for `whole`, which is all pieces stacked along a new first axis, or
  // joined along their own. REQUIRES: the extents of the other axes are steady.
  absl::StatusOr<int> Stack(const Tensor& piece, bool reverse = false);
  absl::StatusOr<int> Append(const Tensor& piece);

  // REQUIRES: Widen finds nothing.
  absl::Status End(const std::vector<Tensor>& next);

  // After the loop.
  const Tensor& last(int position) const { return lasts_[position]; }
  const Tensor& whole(int position) const { return wholes_[position]; }

 private:
  // An operand like `tensor`, with new symbols for the varying axes of the carried value.
  absl::StatusOr<Tensor> CarriedLike(const Tensor& tensor, int position, std::string_view role);
  Extent NewSize();
  absl::StatusOr<int> Collect(const Tensor& piece, const Extent& rows, const Shape& rest,
                              bool reverse);
  absl::Status ShareLengths();

  Node& node_;
  Loop loop_;
  VaryingAxes varying_;
  SymbolRanges outer_;
  std::optional<OpenedBlock> body_;
  std::vector<Tensor> lasts_;
  std::vector<Tensor> wholes_;
  std::vector<Extent> rows_;  // Of each collected piece.
};

}  // namespace whet::importer
