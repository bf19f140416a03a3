// The operators on sequences and optionals.
#include <algorithm>
#include <utility>

#include "compiler/ir/limits.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/control/blocks.h"
#include "compiler/onnx/control/elements.h"
#include "compiler/onnx/control/scope.h"

namespace whet::importer {
namespace {

absl::StatusOr<Values> SequenceResult(Sequence sequence) {
  if (sequence.size() <= kMaxSegments) return Values{std::move(sequence)};
  return Refusal("a sequence may be made of at most ", kMaxSegments, " tensors");
}

// The input at `position`, which is of integers, as the node's own.
absl::StatusOr<Tensor> IntegerInput(const ControlNode& control, int position) {
  WHET_ASSIGN_OR_RETURN(Tensor tensor, control.TensorAt(position));
  if (tensor.type != Type::kI32 && tensor.type != Type::kI64) {
    return BadInput(Quoted(tensor.name), " is ", TypeName(tensor.type), " instead of i32 or i64");
  }
  WHET_ASSIGN_OR_RETURN(tensor, Local(control.node, tensor));
  control.node.ReplaceInput(position, tensor);
  return tensor;
}

// The position that `input` holds, counted from the front. `needed` elements must start there.
absl::StatusOr<Extent> PositionIn(const ControlNode& control, int input, const Extent& length,
                                  int needed) {
  Node& node = control.node;
  WHET_ASSIGN_OR_RETURN(const Tensor tensor, IntegerInput(control, input));
  if (!IsSingle(tensor)) return BadInput("the position must be a scalar");
  WHET_ASSIGN_OR_RETURN(const Shape given, node.Integers(input));
  const Extent& position = given[0];
  WHET_RETURN_IF_ERROR(AtLeast(node, length, Greatest(position + needed, -position, node.ranges()),
                               "the length of the sequence")
                           .status());
  return position + length * Least(Greatest(-position, 0, node.ranges()), 1, node.ranges());
}

// `sequence` with `inserted` in place of the `erased` elements from `position` on.
absl::StatusOr<Values> Spliced(Node& node, const Sequence& sequence, const Extent& position,
                               int erased, const Sequence& inserted) {
  WHET_ASSIGN_OR_RETURN(const Extent length, LengthOf(sequence));
  WHET_ASSIGN_OR_RETURN(Sequence result, Subsequence(node, sequence, 0, position));
  WHET_ASSIGN_OR_RETURN(const Sequence rest,
                        Subsequence(node, sequence, position + erased, length));
  result.insert(result.end(), inserted.begin(), inserted.end());
  result.insert(result.end(), rest.begin(), rest.end());
  return SequenceResult(std::move(result));
}

absl::StatusOr<Values> ImportSequenceConstruct(const ControlNode& control) {
  Sequence sequence(control.inputs.size());
  for (int i = 0; i < std::ssize(sequence); ++i) {
    WHET_ASSIGN_OR_RETURN(sequence[i].tensor, control.TensorAt(i));
  }
  return SequenceResult(std::move(sequence));
}

absl::StatusOr<Values> ImportSequenceInsert(const ControlNode& control) {
  WHET_ASSIGN_OR_RETURN(Sequence sequence, control.SequenceAt(0));
  WHET_ASSIGN_OR_RETURN(const Tensor element, control.TensorAt(1));
  if (!control.node.has_input(2)) {
    sequence.push_back({.tensor = element});
    return SequenceResult(std::move(sequence));
  }
  WHET_ASSIGN_OR_RETURN(const Extent length, LengthOf(sequence));
  WHET_ASSIGN_OR_RETURN(const Extent position, PositionIn(control, 2, length, 0));
  return Spliced(control.node, sequence, position, 0, {{.tensor = element}});
}

absl::StatusOr<Values> ImportSequenceErase(const ControlNode& control) {
  WHET_ASSIGN_OR_RETURN(const Sequence sequence, control.SequenceAt(0));
  WHET_ASSIGN_OR_RETURN(const Extent length, LengthOf(sequence));
  WHET_RETURN_IF_ERROR(AtLeast(control.node, length, 1, "the length of the sequence").status());
  Extent position = length - 1;
  if (control.node.has_input(1)) {
    WHET_ASSIGN_OR_RETURN(position, PositionIn(control, 1, length, 1));
  }
  return Spliced(control.node, sequence, position, 1, {});
}

absl::StatusOr<Values> ImportSequenceAt(const ControlNode& control) {
  WHET_ASSIGN_OR_RETURN(const Sequence sequence, control.SequenceAt(0));
  WHET_ASSIGN_OR_RETURN(const Extent length, LengthOf(sequence));
  WHET_ASSIGN_OR_RETURN(const Extent position, PositionIn(control, 1, length, 1));
  WHET_ASSIGN_OR_RETURN(const Tensor element, ElementOf(control.node, sequence, position));
  return Values{element};
}

absl::StatusOr<Values> ImportSequenceLength(const ControlNode& control) {
  WHET_ASSIGN_OR_RETURN(const Sequence sequence, control.SequenceAt(0));
  WHET_ASSIGN_OR_RETURN(const Extent length, LengthOf(sequence));
  WHET_ASSIGN_OR_RETURN(const Tensor result,
                        NewStage(control.node, "length", Type::kI64, {},
                                 [&](const Indices&) { return Number(Type::kI64, length); }));
  return Values{result};
}

absl::StatusOr<Values> ImportConcatFromSequence(const ControlNode& control) {
  Node& node = control.node;
  WHET_ASSIGN_OR_RETURN(const Sequence sequence, control.SequenceAt(0));
  WHET_ASSIGN_OR_RETURN(const int rank, ElementRank(sequence));
  const bool stacks = node.Flag("new_axis");
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(stacks ? rank + 1 : rank, std::nullopt));
  WHET_ASSIGN_OR_RETURN(const Tensor result,
                        (stacks ? StackElements : JoinElements)(node, sequence, axis));
  return Values{result};
}

absl::StatusOr<Sequence> SplitIntoSlices(Node& node, const Tensor& x, int axis, bool keep_axis) {
  if (!keep_axis) return Sequence{SlicesOf(x, axis)};
  WHET_ASSIGN_OR_RETURN(const Tensor slices,
                        Moved(node, "slices", x, WithAxis(x.shape, axis + 1, 1),
                              [&](const Indices& at) { return WithoutAxis(at, axis + 1); }));
  return Sequence{SlicesOf(slices, axis)};
}

absl::StatusOr<Sequence> SplitByWidth(Node& node, const Tensor& x, int axis, Extent width) {
  if (width == 1) return SplitIntoSlices(node, x, axis, /*keep_axis=*/true);
  if (width.is_constant()) width = std::min(width.constant_term(), kMaxTensorElements);
  const Extent& extent = x.shape[axis];
  const Extent count = Greatest(CeilDiv(extent, width), 0, node.ranges());
  WHET_ASSIGN_OR_RETURN(const Tensor sizes,
                        NewStage(node, "sizes", Type::kI64, {count}, [&](const Indices& at) {
                          return Number(Type::kI64, Min(width, extent - at[0] * width));
                        }));
  return Sequence{{Segment::Kind::kCut, x, axis, count, sizes, width}};
}

absl::StatusOr<Sequence> SplitBySizes(Node& node, const Tensor& x, int axis, const Tensor& given) {
  // PyTorch splits into single rows by a vector of ones.
  if (const Stage* filled = node.builder().Producer(given);
      filled != nullptr && filled->body->op == Op::kLiteral && filled->body->integer > 0) {
    const Extent width = std::min(filled->body->integer, kMaxTensorElements);
    WHET_ASSIGN_OR_RETURN(const Tensor local, Local(node, x));
    WHET_ASSIGN_OR_RETURN(const Tensor whole,
                          Conform(node, local, Replace(x.shape, axis, given.shape[0] * width)));
    return SplitByWidth(node, whole, axis, width);
  }
  WHET_ASSIGN_OR_RETURN(const Tensor sizes,
                        NewStage(node, "sizes", Type::kI64, given.shape,
                                 [&](const Indices& at) { return Read(given, at); }));
  const int64_t count = sizes.shape[0].AsConstant().value_or(0);
  if (count > 0 && count <= kMaxSegments) {
    WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> pieces,
                          ApplyForOutputs(node, "Split", static_cast<int>(count), {x, sizes},
                                          {{"axis", int64_t{axis}}}));
    Sequence list;
    for (const Tensor& piece : pieces) list.push_back({.tensor = piece});
    return list;
  }
  // A size outside the axis counts as one that is too large, so that none cancels or overflows.
  const Extent& extent = x.shape[axis];
  const Expr sum = ReduceOver(Op::kSum, sizes.shape, [&](const Indices& at) {
    const Expr size = Read(sizes, at);
    const Expr too_large = Number(Type::kI64, extent + 1);
    return Select(Binary(Op::kLt, size, Like(size, 0)), too_large,
                  Binary(Op::kMin, size, too_large));
  });
  WHET_ASSIGN_OR_RETURN(const Extent total, SizeOf(node, "total", sum));
  WHET_RETURN_IF_ERROR(Agree(node, total, extent, "the sum of the sizes").status());
  return Sequence{{Segment::Kind::kCut, x, axis, sizes.shape[0], sizes}};
}

absl::StatusOr<Sequence> SplitAsAsked(const ControlNode& control, const Tensor& x, int axis) {
  Node& node = control.node;
  Extent width = 1;
  if (node.has_input(1)) {
    WHET_ASSIGN_OR_RETURN(const Tensor split, IntegerInput(control, 1));
    WHET_RETURN_IF_ERROR(CheckRank(split, 0, 1));
    if (Rank(split) == 1) return SplitBySizes(node, x, axis, split);
    WHET_ASSIGN_OR_RETURN(const Shape given, node.Extents(1));
    WHET_ASSIGN_OR_RETURN(width, AtLeast(node, given[0], 1, "the size of a piece"));
  }
  // The standard ignores keepdims beside a split, but PyTorch's unbind and ONNX Runtime do not.
  if (width == 1) return SplitIntoSlices(node, x, axis, node.Flag("keepdims", true));
  return SplitByWidth(node, x, axis, width);
}

absl::StatusOr<Values> ImportSplitToSequence(const ControlNode& control) {
  WHET_ASSIGN_OR_RETURN(const Tensor x, control.TensorAt(0));
  WHET_ASSIGN_OR_RETURN(const int axis, control.node.Axis(Rank(x), 0));
  WHET_ASSIGN_OR_RETURN(Sequence pieces, SplitAsAsked(control, x, axis));
  return SequenceResult(std::move(pieces));
}

Value OptionalElement(const ControlNode& control) {
  return control.inputs.empty() ? Value() : control.inputs[0];
}

absl::StatusOr<Values> ImportOptional(const ControlNode& control) {
  return Values{OptionalElement(control)};
}

absl::StatusOr<Values> ImportOptionalHasElement(const ControlNode& control) {
  return Values{ScalarOf(control.node, Type::kBool, OptionalElement(control) == Value() ? 0 : 1)};
}

absl::StatusOr<Values> ImportOptionalGetElement(const ControlNode& control) {
  if (OptionalElement(control) == Value()) return BadInput("the optional is empty");
  return control.inputs;
}

}  // namespace

std::vector<ControlOperator> SequenceOperators() {
  return {
      {"ConcatFromSequence", 1, {"axis", "new_axis"}, ImportConcatFromSequence},
      {"Optional", 1, {"type"}, ImportOptional},
      {"OptionalGetElement", 1, {}, ImportOptionalGetElement},
      {"OptionalHasElement", 1, {}, ImportOptionalHasElement},
      {"SequenceAt", 2, {}, ImportSequenceAt},
      {"SequenceConstruct", kMaxNodeArity, {}, ImportSequenceConstruct},
      {"SequenceEmpty", 0, {"dtype"}, ImportSequenceConstruct},
      {"SequenceErase", 2, {}, ImportSequenceErase},
      {"SequenceInsert", 3, {}, ImportSequenceInsert},
      {"SequenceLength", 1, {}, ImportSequenceLength},
      {"SplitToSequence", 2, {"axis", "keepdims"}, ImportSplitToSequence},
  };
}

}  // namespace whet::importer
