#include "compiler/onnx/control/collector.h"

#include "compiler/onnx/control/elements.h"

namespace whet::importer {
namespace {

// The first axis on which the elements may differ from each other, or from turn to turn.
std::optional<int> UnevenAxis(const LoopBuilder& loop, const Sequence& added) {
  const Shape first = ElementShape(added[0]);
  for (int axis = 0; axis < std::ssize(first); ++axis) {
    for (const Segment& segment : added) {
      const bool cut = segment.kind == Segment::Kind::kCut && segment.axis == axis;
      if (cut || ElementShape(segment)[axis] != first[axis] || !loop.IsSteady(first[axis])) {
        return axis;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

absl::Status Collector::Add(Node& node, LoopBuilder& loop, const Sequence& added) {
  if (added.empty()) return absl::OkStatus();
  WHET_RETURN_IF_ERROR(ElementRank(added).status());
  if (const std::optional<int> axis = UnevenAxis(loop, added)) {
    return AddUneven(node, loop, added, *axis);
  }
  if (added.size() == 1 && added[0].kind == Segment::Kind::kOne) {
    WHET_ASSIGN_OR_RETURN(elements_, loop.Stack(added[0].tensor));
    return absl::OkStatus();
  }
  WHET_ASSIGN_OR_RETURN(const Tensor stack, StackElements(node, added, 0));
  WHET_ASSIGN_OR_RETURN(elements_, loop.Append(stack));
  return absl::OkStatus();
}

absl::Status Collector::AddUneven(Node& node, LoopBuilder& loop, const Sequence& added, int axis) {
  axis_ = axis;
  const absl::StatusOr<Tensor> joined = JoinElements(node, added, axis);
  if (!joined.ok()) return Irregular(joined.status().message());
  WHET_ASSIGN_OR_RETURN(Tensor piece, MoveAxis(node, *joined, axis, 0));
  WHET_ASSIGN_OR_RETURN(const Tensor sizes, ExtentsOfElements(node, added, axis));
  WHET_ASSIGN_OR_RETURN(sizes_, loop.Append(sizes));
  shape_ = piece.shape;
  for (int other = 1; other < Rank(piece); ++other) {
    if (loop.IsSteady(shape_[other])) continue;
    WHET_ASSIGN_OR_RETURN(const Tensor extents,
                          NewStage(node, "sizes", Type::kI64, sizes.shape, [&](const Indices&) {
                            return Number(Type::kI64, shape_[other]);
                          }));
    WHET_ASSIGN_OR_RETURN(extents_[other], loop.Append(extents));
  }
  if (!extents_.empty()) {
    WHET_ASSIGN_OR_RETURN(
        piece, node.builder().ViewOf(piece, node.PartName("flat"), {ElementCount(shape_)}));
  }
  WHET_ASSIGN_OR_RETURN(elements_, loop.Append(piece));
  return absl::OkStatus();
}

absl::StatusOr<Sequence> Collector::Result(Node& node, const LoopBuilder& loop) const {
  if (!elements_) return Sequence();
  Tensor all = loop.whole(*elements_);
  if (!axis_) return Sequence{SlicesOf(all, 0)};
  if (!extents_.empty()) {
    WHET_ASSIGN_OR_RETURN(all, Unflattened(node, loop));
  }
  WHET_ASSIGN_OR_RETURN(all, MoveAxis(node, all, 0, *axis_));
  const Tensor& sizes = loop.whole(sizes_);
  return Sequence{{.kind = Segment::Kind::kCut,
                   .tensor = all,
                   .axis = *axis_,
                   .count = sizes.shape[0],
                   .sizes = sizes}};
}

absl::StatusOr<Tensor> Collector::Unflattened(Node& node, const LoopBuilder& loop) const {
  Shape shape = shape_;
  const Tensor& sizes = loop.whole(sizes_);
  const Expr rows =
      ReduceOver(Op::kSum, sizes.shape, [&](const Indices& at) { return Read(sizes, at); });
  WHET_ASSIGN_OR_RETURN(shape[0], SizeOf(node, "rows", rows));
  for (const auto& [axis, position] : extents_) {
    WHET_ASSIGN_OR_RETURN(shape[axis], CommonSize(node, loop.whole(position)));
  }
  return Moved(node, "unflattened", loop.whole(elements_.value_or(0)), shape,
               [&](const Indices& at) { return Indices{Flatten(at, shape)}; });
}

}  // namespace whet::importer
