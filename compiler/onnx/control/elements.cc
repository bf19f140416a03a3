#include "compiler/onnx/control/elements.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/control/blocks.h"

namespace whet::importer {
namespace {

bool IsOne(const Stretch& stretch) { return stretch.kind == Stretch::Kind::kOne; }

absl::Status CheckReadable(const Sequence& sequence) {
  if (std::ranges::count(sequence, Stretch::Kind::kEarlier, &Stretch::kind) == 0) {
    return absl::OkStatus();
  }
  return Irregular("it reads a sequence whose elements change in shape as a loop carries it");
}

absl::StatusOr<Tensor> Narrowed(Node& node, const Tensor& tensor, int axis, const Extent& begin,
                                const Extent& count) {
  return Moved(node, "part", tensor, Replace(tensor.shape, axis, count),
               [&](const Indices& at) { return Replace(at, axis, begin + at[axis]); });
}

// Where the piece at `position` of a cut starts.
absl::StatusOr<Extent> StartOfPiece(Node& node, const Stretch& cut, const Extent& position) {
  if (position == 0) return 0;
  if (cut.width) return Least(position * *cut.width, cut.tensor.shape[cut.axis], node.ranges());
  WHET_ASSIGN_OR_RETURN(const Tensor sizes, Local(node, cut.sizes));
  return SizeOf(node, "start", ReduceOver(Op::kSum, sizes.shape, [&](const Indices& at) {
                  return When({position - 1 - at[0]}, Read(sizes, at), Literal(Type::kI64, 0));
                }));
}

// The pieces of a cut from `begin` up to `end`, as one tensor.
absl::StatusOr<Tensor> Pieces(Node& node, const Stretch& cut, const Extent& begin,
                              const Extent& end) {
  if (cut.width && DivideExactly(cut.tensor.shape[cut.axis], *cut.width)) {
    return Narrowed(node, cut.tensor, cut.axis, begin * *cut.width,
                    Greatest(end - begin, 0, node.ranges()) * *cut.width);
  }
  WHET_ASSIGN_OR_RETURN(const Extent start, StartOfPiece(node, cut, begin));
  WHET_ASSIGN_OR_RETURN(const Extent stop, StartOfPiece(node, cut, end));
  return Narrowed(node, cut.tensor, cut.axis, start, Greatest(stop - start, 0, node.ranges()));
}

absl::StatusOr<Tensor> ElementOfStretch(Node& node, const Stretch& stretch,
                                        const Extent& position) {
  if (IsOne(stretch)) return stretch.tensor;
  if (stretch.kind == Stretch::Kind::kCut) return Pieces(node, stretch, position, position + 1);
  return Moved(node, "element", stretch.tensor, ElementShape(stretch),
               [&](const Indices& at) { return WithAxis(at, stretch.axis, position); });
}

// The one of `values` at `position`, by bisection.
Expr ChosenValue(std::span<const Expr> values, const Extent& position) {
  if (values.size() == 1) return values[0];
  const int64_t half = std::ssize(values) / 2;
  return When({half - 1 - position}, ChosenValue(values.first(half), position),
              ChosenValue(values.subspan(half), position - half));
}

// The element of a list of tensors at a position that only a run knows.
absl::StatusOr<Tensor> ChosenElement(Node& node, const Sequence& list, const Extent& position) {
  WHET_ASSIGN_OR_RETURN(const int rank, ElementRank(list));
  std::vector<Tensor> tensors;
  for (const Stretch& stretch : list) {
    WHET_ASSIGN_OR_RETURN(tensors.emplace_back(), Local(node, stretch.tensor));
  }
  Shape shape = tensors[0].shape;
  for (int axis = 0; axis < rank; ++axis) {
    const auto agrees = [&](const Tensor& tensor) { return tensor.shape[axis] == shape[axis]; };
    if (std::ranges::all_of(tensors, agrees)) continue;
    std::vector<Expr> extents;
    for (const Tensor& tensor : tensors) extents.push_back(Number(Type::kI64, tensor.shape[axis]));
    WHET_ASSIGN_OR_RETURN(shape[axis], SizeOf(node, "size", ChosenValue(extents, position)));
  }
  const Expr zero = Literal(tensors[0].type, 0);
  return NewStage(node, "element", zero->type, shape, [&](const Indices& at) {
    std::vector<Expr> elements;
    for (const Tensor& tensor : tensors) {
      elements.push_back(IsEmpty(tensor.shape) ? zero : PaddedRead(tensor, at, zero));
    }
    return ChosenValue(elements, position);
  });
}

// REQUIRES: it is not a single tensor, and 0 <= begin <= end <= its count.
absl::StatusOr<Stretch> PartOfStretch(Node& node, Stretch stretch, const Extent& begin,
                                      const Extent& end) {
  const Extent count = Greatest(end - begin, 0, node.ranges());
  if (stretch.kind == Stretch::Kind::kCut) {
    WHET_ASSIGN_OR_RETURN(stretch.tensor, Pieces(node, stretch, begin, end));
    WHET_ASSIGN_OR_RETURN(stretch.sizes, Narrowed(node, stretch.sizes, 0, begin, count));
  } else {
    WHET_ASSIGN_OR_RETURN(stretch.tensor,
                          Narrowed(node, stretch.tensor, stretch.axis, begin, count));
  }
  stretch.count = count;
  return stretch;
}

absl::StatusOr<Tensor> StackStretch(Node& node, const Stretch& stretch, int axis) {
  const Tensor& tensor = stretch.tensor;
  if (stretch.kind == Stretch::Kind::kStacked) return MoveAxis(node, tensor, stretch.axis, axis);
  if (IsOne(stretch)) {
    return Moved(node, "stacked", tensor, WithAxis(tensor.shape, axis, 1),
                 [&](const Indices& at) { return WithoutAxis(at, axis); });
  }
  Extent width = stretch.width.value_or(0);
  if (!stretch.width || !DivideExactly(tensor.shape[stretch.axis], width)) {
    WHET_ASSIGN_OR_RETURN(width, CommonSize(node, stretch.sizes));
  }
  const Shape shape = WithAxis(Replace(tensor.shape, stretch.axis, width), axis, stretch.count);
  return Moved(node, "stacked", tensor, shape, [&](const Indices& at) {
    const Indices inside = WithoutAxis(at, axis);
    return Replace(inside, stretch.axis, at[axis] * width + inside[stretch.axis]);
  });
}

absl::StatusOr<Tensor> JoinStretch(Node& node, const Stretch& stretch, int axis) {
  if (IsOne(stretch) || (stretch.kind == Stretch::Kind::kCut && stretch.axis == axis)) {
    return stretch.tensor;
  }
  WHET_ASSIGN_OR_RETURN(const Tensor stack, StackStretch(node, stretch, axis));
  const Extent width = stack.shape[axis + 1];
  const Extent divisor = Greatest(width, 1, node.ranges());
  const Shape shape = Replace(WithoutAxis(stack.shape, axis), axis, stretch.count * width);
  return Moved(node, "joined", stack, shape, [&](const Indices& at) {
    return WithAxis(Replace(at, axis, FloorMod(at[axis], divisor)), axis,
                    FloorDiv(at[axis], divisor));
  });
}

absl::StatusOr<Tensor> ExtentsOfStretch(Node& node, const Stretch& stretch, int axis) {
  if (stretch.kind == Stretch::Kind::kCut && stretch.axis == axis) return stretch.sizes;
  return NewStage(node, "sizes", Type::kI64, {stretch.count},
                  [&](const Indices&) { return Number(Type::kI64, ElementShape(stretch)[axis]); });
}

// What `part` gives for each stretch and `axis`, end to end along `along`.
absl::StatusOr<Tensor> ConcatStretches(Node& node, const Sequence& sequence, int axis, int along,
                                       absl::StatusOr<Tensor> (*part)(Node&, const Stretch&, int)) {
  WHET_RETURN_IF_ERROR(ElementRank(sequence).status());
  Inputs parts;
  for (const Stretch& stretch : sequence) {
    WHET_ASSIGN_OR_RETURN(parts.emplace_back(), part(node, stretch, axis));
  }
  if (const std::optional<Tensor>& only = parts[0]; only && parts.size() == 1) return *only;
  return Apply(node, "Concat", parts, {{"axis", int64_t{along}}});
}

}  // namespace

Stretch SlicesOf(const Tensor& tensor, int axis) {
  return {
      .kind = Stretch::Kind::kStacked, .tensor = tensor, .axis = axis, .count = tensor.shape[axis]};
}

Shape ElementShape(const Stretch& stretch) {
  const Shape& shape = stretch.tensor.shape;
  return stretch.kind == Stretch::Kind::kStacked ? WithoutAxis(shape, stretch.axis) : shape;
}

absl::StatusOr<int> ElementRank(const Sequence& sequence) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  if (sequence.empty()) return BadInput("the sequence is empty");
  const size_t rank = ElementShape(sequence[0]).size();
  for (const Stretch& stretch : sequence) {
    if (stretch.tensor.type != sequence[0].tensor.type) {
      return BadInput("the elements of the sequence differ in type");
    }
    if (ElementShape(stretch).size() != rank) {
      return Irregular("the elements of the sequence differ in rank");
    }
  }
  return static_cast<int>(rank);
}

absl::StatusOr<Extent> LengthOf(const Sequence& sequence) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  Extent length;
  for (const Stretch& stretch : sequence) length = length + stretch.count;
  return length;
}

absl::StatusOr<Tensor> ElementOf(Node& node, const Sequence& sequence, const Extent& position) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  Extent inside = position;
  for (size_t i = 0; i < sequence.size(); ++i) {
    const Extent after = inside - sequence[i].count;
    if ((i == 0 || ProveNonNegative(inside, node.ranges())) &&
        (i + 1 == sequence.size() || ProveNonNegative(-1 - after, node.ranges()))) {
      return ElementOfStretch(node, sequence[i], inside);
    }
    inside = after;
  }
  if (std::ranges::all_of(sequence, IsOne)) return ChosenElement(node, sequence, position);
  WHET_ASSIGN_OR_RETURN(const Tensor stack, StackElements(node, sequence, 0));
  return ElementOfStretch(node, SlicesOf(stack, 0), position);
}

absl::StatusOr<Sequence> Subsequence(Node& node, const Sequence& sequence, const Extent& begin,
                                     const Extent& end) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  const SymbolRanges& ranges = node.ranges();
  Sequence kept;
  Extent offset;
  for (const Stretch& stretch : sequence) {
    const Extent from = Least(Greatest(begin - offset, 0, ranges), stretch.count, ranges);
    const Extent to = Least(Greatest(end - offset, 0, ranges), stretch.count, ranges);
    offset = offset + stretch.count;
    if (ProveNonNegative(from - to, ranges)) continue;
    if (from == 0 && to == stretch.count) {
      kept.push_back(stretch);
    } else if (IsOne(stretch)) {
      const absl::StatusOr<Tensor> stack = StackElements(node, sequence, 0);
      if (!stack.ok()) return Irregular(stack.status().message());
      return Subsequence(node, {SlicesOf(*stack, 0)}, begin, end);
    } else {
      WHET_ASSIGN_OR_RETURN(kept.emplace_back(), PartOfStretch(node, stretch, from, to));
    }
  }
  return kept;
}

absl::StatusOr<Tensor> StackElements(Node& node, const Sequence& sequence, int axis) {
  return ConcatStretches(node, sequence, axis, axis, StackStretch);
}

absl::StatusOr<Tensor> JoinElements(Node& node, const Sequence& sequence, int axis) {
  return ConcatStretches(node, sequence, axis, axis, JoinStretch);
}

absl::StatusOr<Tensor> ExtentsOfElements(Node& node, const Sequence& sequence, int axis) {
  return ConcatStretches(node, sequence, axis, 0, ExtentsOfStretch);
}

absl::StatusOr<Extent> CommonSize(Node& node, const Tensor& sizes) {
  WHET_ASSIGN_OR_RETURN(const Tensor local, Local(node, sizes));
  const auto extreme = [&](Op op) {
    return ReduceOver(op, local.shape, [&](const Indices& at) { return Read(local, at); });
  };
  WHET_ASSIGN_OR_RETURN(
      const Extent longest,
      SizeOf(node, "longest", Binary(Op::kMax, extreme(Op::kMaxOf), Literal(Type::kI64, 0))));
  WHET_ASSIGN_OR_RETURN(
      const Extent shortest,
      SizeOf(node, "shortest", Binary(Op::kMin, extreme(Op::kMinOf), IndexValue(longest))));
  node.builder().AddCondition({shortest - longest,
                               {{"the shortest element", shortest}, {"the longest", longest}},
                               Cat("must be equal for ", Escaped(node.name()))});
  return longest;
}

}  // namespace whet::importer
