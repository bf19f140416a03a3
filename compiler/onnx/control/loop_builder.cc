#include "compiler/onnx/control/loop_builder.h"

#include <algorithm>
#include <map>

#include "compiler/ir/limits.h"
#include "compiler/onnx/control/value.h"

namespace whet::importer {

absl::Status LoopBuilder::Begin(const LoopHead& head) {
  Builder& builder = node_.builder();
  if (builder.depth() >= kMaxFlowDepth) {
    return Refusal("loops and branches are nested more than ", kMaxFlowDepth, " deep");
  }
  loop_ = {.most_turns = head.most_turns,
           .condition = head.condition,
           .limited = head.limited,
           .scanned = head.scanned};
  varying_ = head.varying;
  for (const Tensor& initial : head.initial) {
    WHET_ASSIGN_OR_RETURN(loop_.carried.emplace_back().initial, Argument(node_, initial));
  }
  for (Loop::Scanned& scanned : loop_.scanned) {
    WHET_ASSIGN_OR_RETURN(scanned.whole, Argument(node_, scanned.whole));
  }
  outer_ = builder.ranges();

  body_.emplace(builder);
  // The most turns of a loop that may end early say little of the sizes that it will need.
  Range turns = {0, Range::kOpen};
  if (head.most_turns && !head.condition) {
    const Range most = NumericBounds(*head.most_turns, outer_);
    if (!most.open()) turns.highest = std::max<int64_t>(most.highest - 1, 0);
  }
  loop_.turn = builder.AddSymbol(node_.PartName("turn"), {.range = turns}).AsAtom()->name;
  builder.SetTurn({turn(), head.most_turns});
  for (int i = 0; i < std::ssize(loop_.carried); ++i) {
    WHET_ASSIGN_OR_RETURN(loop_.carried[i].current, CarriedLike(head.initial[i], i, "current"));
  }
  for (Loop::Scanned& scanned : loop_.scanned) {
    WHET_ASSIGN_OR_RETURN(scanned.slice,
                          builder.AddResult(node_.PartName("slice"), scanned.whole.type,
                                            Part(scanned.whole.shape, 1)));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LoopBuilder::Widen(const std::vector<Tensor>& next,
                                        VaryingAxes& varying) const {
  bool widened = false;
  for (int i = 0; i < std::ssize(next); ++i) {
    const Tensor& now = current(i);
    if (next[i].type != now.type) {
      return Refusal("a carried value changes from ", TypeName(now.type), " to ",
                     TypeName(next[i].type));
    }
    if (Rank(next[i]) != Rank(now)) {
      return Irregular("a carried value changes its rank, from ", Bracketed(now.shape), " to ",
                       Bracketed(next[i].shape));
    }
    for (int axis = 0; axis < Rank(now); ++axis) {
      if (next[i].shape[axis] == now.shape[axis] || varying_.contains({i, axis})) continue;
      varying.emplace(i, axis);
      widened = true;
    }
  }
  return widened;
}

absl::StatusOr<int> LoopBuilder::Stack(const Tensor& piece, bool reverse) {
  return Collect(piece, 1, piece.shape, reverse);
}

absl::StatusOr<int> LoopBuilder::Append(const Tensor& piece) {
  return Collect(piece, piece.shape[0], Part(piece.shape, 1), /*reverse=*/false);
}

absl::Status LoopBuilder::End(const std::vector<Tensor>& next) {
  WHET_CHECK(body_.has_value(), "the loop has not begun");
  std::set<std::string> taken;
  for (size_t i = 0; i < next.size(); ++i) {
    Tensor& stage = loop_.carried[i].next;
    WHET_ASSIGN_OR_RETURN(stage, Argument(node_, next[i], /*as_stage=*/true));
    if (taken.insert(stage.name).second) continue;
    // Each carried value has memory of its own.
    WHET_ASSIGN_OR_RETURN(
        stage, Moved(node_, "next", stage, stage.shape, [](const Indices& at) { return at; }));
  }
  loop_.body = body_->Close();

  for (int i = 0; i < std::ssize(next); ++i) {
    WHET_ASSIGN_OR_RETURN(loop_.carried[i].last, CarriedLike(loop_.carried[i].initial, i, "last"));
    lasts_.push_back(loop_.carried[i].last);
  }
  for (Loop::Collected& collected : loop_.collected) {
    Tensor& whole = collected.whole;
    const bool counted = loop_.most_turns && !loop_.condition && IsSteady(collected.rows);
    whole.shape[0] = counted ? *loop_.most_turns * collected.rows : NewSize();
    WHET_ASSIGN_OR_RETURN(whole, node_.builder().AddResult(whole.name, whole.type, whole.shape));
    wholes_.push_back(whole);
  }
  node_.builder().Add({std::move(loop_)});
  return ShareLengths();
}

absl::StatusOr<Tensor> LoopBuilder::CarriedLike(const Tensor& tensor, int position,
                                                std::string_view role) {
  Shape shape = tensor.shape;
  for (int axis = 0; axis < Rank(tensor); ++axis) {
    if (varying_.contains({position, axis})) shape[axis] = NewSize();
  }
  return node_.builder().AddResult(node_.PartName(role), tensor.type, shape);
}

Extent LoopBuilder::NewSize() {
  Extent size = node_.builder().AddSymbol(node_.PartName("size"), {.range = {0, Range::kOpen}});
  loop_.sizes.push_back(size.AsAtom()->name);
  return size;
}

absl::StatusOr<int> LoopBuilder::Collect(const Tensor& piece, const Extent& rows, const Shape& rest,
                                         bool reverse) {
  WHET_ASSIGN_OR_RETURN(const Tensor argument, Argument(node_, piece));
  loop_.collected.push_back({.piece = argument,
                             .whole = {node_.PartName("all"), piece.type, WithAxis(rest, 0, 0)},
                             .rows = rows,
                             .reverse = reverse});
  rows_.push_back(rows);
  return static_cast<int>(rows_.size()) - 1;
}

// Each collected tensor of unknown length has its own symbol. Those that grow alike are given one.
absl::Status LoopBuilder::ShareLengths() {
  std::map<Extent, Extent> lengths;
  for (size_t i = 0; i < wholes_.size(); ++i) {
    Tensor& whole = wholes_[i];
    const Extent& length = lengths.emplace(rows_[i], whole.shape[0]).first->second;
    if (length == whole.shape[0]) continue;
    WHET_ASSIGN_OR_RETURN(whole, node_.builder().ViewOf(whole, node_.PartName("all"),
                                                        Replace(whole.shape, 0, length)));
  }
  return absl::OkStatus();
}

}  // namespace whet::importer
