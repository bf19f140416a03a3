#include "compiler/onnx/control/elements.h"

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/control/blocks.h"

namespace whet::importer {
namespace {

bool IsOne(const Segment& segment) { return segment.kind == Segment::Kind::kOne; }

absl::Status CheckReadable(const Sequence& sequence) {
  if (std::ranges::count(sequence, Segment::Kind::kEarlier, &Segment::kind) == 0) {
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
absl::StatusOr<Extent> StartOfPiece(Node& node, const Segment& cut, const Extent& position) {
  if (position == 0) return 0;
  if (cut.width) return Least(position * *cut.width, cut.tensor.shape[cut.axis], node.ranges());
  WHET_ASSIGN_OR_RETURN(const Tensor sizes, Local(node, cut.sizes));
  return SizeOf(node, "start", ReduceOver(Op::kSum, sizes.shape, [&](const Indices& at) {
                  return When({position - 1 - at[0]}, Read(sizes, at), Literal(Type::kI64, 0));
                }));
}

// The pieces of a cut from `begin` up to `end`, as one tensor.
absl::StatusOr<Tensor> Pieces(Node& node, const Segment& cut, const Extent& begin,
                              const Extent& end) {
  if (cut.width && DivideExactly(cut.tensor.shape[cut.axis], *cut.width)) {
    return Narrowed(node, cut.tensor, cut.axis, begin * *cut.width,
                    Greatest(end - begin, 0, node.ranges()) * *cut.width);
  }
  WHET_ASSIGN_OR_RETURN(const Extent start, StartOfPiece(node, cut, begin));
  WHET_ASSIGN_OR_RETURN(const Extent stop, StartOfPiece(node, cut, end));
  return Narrowed(node, cut.tensor, cut.axis, start, Greatest(stop - start, 0, node.ranges()));
}

absl::StatusOr<Tensor> ElementOfSegment(Node& node, const Segment& segment,
                                        const Extent& position) {
  if (IsOne(segment)) return segment.tensor;
  if (segment.kind == Segment::Kind::kCut) return Pieces(node, segment, position, position + 1);
  return Moved(node, "element", segment.tensor, ElementShape(segment),
               [&](const Indices& at) { return WithAxis(at, segment.axis, position); });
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
  for (const Segment& segment : list) {
    WHET_ASSIGN_OR_RETURN(tensors.emplace_back(), Local(node, segment.tensor));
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
absl::StatusOr<Segment> PartOfSegment(Node& node, Segment segment, const Extent& begin,
                                      const Extent& end) {
  const Extent count = Greatest(end - begin, 0, node.ranges());
  if (segment.kind == Segment::Kind::kCut) {
    WHET_ASSIGN_OR_RETURN(segment.tensor, Pieces(node, segment, begin, end));
    WHET_ASSIGN_OR_RETURN(segment.sizes, Narrowed(node, segment.sizes, 0, begin, count));
  } else {
    WHET_ASSIGN_OR_RETURN(segment.tensor,
                          Narrowed(node, segment.tensor, segment.axis, begin, count));
  }
  segment.count = count;
  return segment;
}

absl::StatusOr<Tensor> StackSegment(Node& node, const Segment& segment, int axis) {
  const Tensor& tensor = segment.tensor;
  if (segment.kind == Segment::Kind::kStacked) return MoveAxis(node, tensor, segment.axis, axis);
  if (IsOne(segment)) {
    return Moved(node, "stacked", tensor, WithAxis(tensor.shape, axis, 1),
                 [&](const Indices& at) { return WithoutAxis(at, axis); });
  }
  Extent width = segment.width.value_or(0);
  if (!segment.width || !DivideExactly(tensor.shape[segment.axis], width)) {
    WHET_ASSIGN_OR_RETURN(width, CommonSize(node, segment.sizes));
  }
  const Shape shape = WithAxis(Replace(tensor.shape, segment.axis, width), axis, segment.count);
  return Moved(node, "stacked", tensor, shape, [&](const Indices& at) {
    const Indices inside = WithoutAxis(at, axis);
    return Replace(inside, segment.axis, at[axis] * width + inside[segment.axis]);
  });
}

absl::StatusOr<Tensor> JoinSegment(Node& node, const Segment& segment, int axis) {
  if (IsOne(segment) || (segment.kind == Segment::Kind::kCut && segment.axis == axis)) {
    return segment.tensor;
  }
  WHET_ASSIGN_OR_RETURN(const Tensor stack, StackSegment(node, segment, axis));
  const Extent width = stack.shape[axis + 1];
  const Extent divisor = Greatest(width, 1, node.ranges());
  const Shape shape = Replace(WithoutAxis(stack.shape, axis), axis, segment.count * width);
  return Moved(node, "joined", stack, shape, [&](const Indices& at) {
    return WithAxis(Replace(at, axis, FloorMod(at[axis], divisor)), axis,
                    FloorDiv(at[axis], divisor));
  });
}

absl::StatusOr<Tensor> ExtentsOfSegment(Node& node, const Segment& segment, int axis) {
  if (segment.kind == Segment::Kind::kCut && segment.axis == axis) return segment.sizes;
  return NewStage(node, "sizes", Type::kI64, {segment.count},
                  [&](const Indices&) { return Number(Type::kI64, ElementShape(segment)[axis]); });
}

// What `part` gives for each segment and `axis`, end to end along `along`.
absl::StatusOr<Tensor> ConcatSegments(Node& node, const Sequence& sequence, int axis, int along,
                                      absl::StatusOr<Tensor> (*part)(Node&, const Segment&, int)) {
  WHET_RETURN_IF_ERROR(ElementRank(sequence).status());
  Inputs parts;
  for (const Segment& segment : sequence) {
    WHET_ASSIGN_OR_RETURN(parts.emplace_back(), part(node, segment, axis));
  }
  if (const std::optional<Tensor>& only = parts[0]; only && parts.size() == 1) return *only;
  return Apply(node, "Concat", parts, {{"axis", int64_t{along}}});
}

}  // namespace

Segment SlicesOf(const Tensor& tensor, int axis) {
  return {
      .kind = Segment::Kind::kStacked, .tensor = tensor, .axis = axis, .count = tensor.shape[axis]};
}

Shape ElementShape(const Segment& segment) {
  const Shape& shape = segment.tensor.shape;
  return segment.kind == Segment::Kind::kStacked ? WithoutAxis(shape, segment.axis) : shape;
}

absl::StatusOr<int> ElementRank(const Sequence& sequence) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  if (sequence.empty()) return BadInput("the sequence is empty");
  const size_t rank = ElementShape(sequence[0]).size();
  for (const Segment& segment : sequence) {
    if (segment.tensor.type != sequence[0].tensor.type) {
      return BadInput("the elements of the sequence differ in type");
    }
    if (ElementShape(segment).size() != rank) {
      return Irregular("the elements of the sequence differ in rank");
    }
  }
  return static_cast<int>(rank);
}

absl::StatusOr<Extent> LengthOf(const Sequence& sequence) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  Extent length;
  for (const Segment& segment : sequence) length = length + segment.count;
  return length;
}

absl::StatusOr<Tensor> ElementOf(Node& node, const Sequence& sequence, const Extent& position) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  Extent inside = position;
  for (size_t i = 0; i < sequence.size(); ++i) {
    const Extent after = inside - sequence[i].count;
    if ((i == 0 || ProveNonNegative(inside, node.ranges())) &&
        (i + 1 == sequence.size() || ProveNonNegative(-1 - after, node.ranges()))) {
      return ElementOfSegment(node, sequence[i], inside);
    }
    inside = after;
  }
  if (std::ranges::all_of(sequence, IsOne)) return ChosenElement(node, sequence, position);
  WHET_ASSIGN_OR_RETURN(const Tensor stack, StackElements(node, sequence, 0));
  return ElementOfSegment(node, SlicesOf(stack, 0), position);
}

absl::StatusOr<Sequence> Subsequence(Node& node, const Sequence& sequence, const Extent& begin,
                                     const Extent& end) {
  WHET_RETURN_IF_ERROR(CheckReadable(sequence));
  const SymbolRanges& ranges = node.ranges();
  Sequence kept;
  Extent offset;
  for (const Segment& segment : sequence) {
    const Extent from = Least(Greatest(begin - offset, 0, ranges), segment.count, ranges);
    const Extent to = Least(Greatest(end - offset, 0, ranges), segment.count, ranges);
    offset = offset + segment.count;
    if (ProveNonNegative(from - to, ranges)) continue;
    if (from == 0 && to == segment.count) {
      kept.push_back(segment);
    } else if (IsOne(segment)) {
      const absl::StatusOr<Tensor> stack = StackElements(node, sequence, 0);
      if (!stack.ok()) return Irregular(stack.status().message());
      return Subsequence(node, {SlicesOf(*stack, 0)}, begin, end);
    } else {
      WHET_ASSIGN_OR_RETURN(kept.emplace_back(), PartOfSegment(node, segment, from, to));
    }
  }
  return kept;
}

absl::StatusOr<Tensor> StackElements(Node& node, const Sequence& sequence, int axis) {
  return ConcatSegments(node, sequence, axis, axis, StackSegment);
}

absl::StatusOr<Tensor> JoinElements(Node& node, const Sequence& sequence, int axis) {
  return ConcatSegments(node, sequence, axis, axis, JoinSegment);
}

absl::StatusOr<Tensor> ExtentsOfElements(Node& node, const Sequence& sequence, int axis) {
  return ConcatSegments(node, sequence, axis, 0, ExtentsOfSegment);
}

absl::StatusOr<Extent> CommonSize(Node& node, const Tensor& sizes) {
  WHET_ASSIGN_OR_RETURN(const Tensor local, Local(node, sizes));
  const auto extreme = [&](Op op) {
    return ReduceOver(op, local.shape, [&](const Indices& at) { return Read(local, at); });
  };
  WHET_ASSIGN_OR_RETURN(
      Extent longest,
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
