// Operators that put elements in places that their attributes or inputs give.
#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/ir/limits.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/operators/sampling/sampling.h"
#include "compiler/onnx/operators/window.h"

namespace whet::importer {
namespace {

// The windows that Col2Im adds into an image of this size.
absl::StatusOr<Window> ReadBlocks(Node& node, const Shape& image) {
  WHET_ASSIGN_OR_RETURN(Shape kernel, node.Extents(2));
  if (image.empty() || kernel.size() != image.size()) {
    return BadInput("image_shape and block_shape must have one length, which is not 0");
  }
  for (Extent& extent : kernel) {
    WHET_ASSIGN_OR_RETURN(extent, AtLeast(node, extent, 1, "the size of a block"));
  }
  return ReadWindow(node, image, kernel, /*ceil_mode=*/false);
}

// Along one axis, the taps of blocks that may fall on a position. Either the blocks that reach it
// are counted or a block's taps, whichever are fewer: patches that do not overlap have one term.
struct BlockOverlap {
  BlockOverlap(const Window& blocks, int along, const SymbolRanges& ranges)
      : stride(blocks.strides[along]),
        dilation(blocks.dilations[along]),
        before(blocks.before[along]),
        terms(CeilDiv(blocks.Span(along), stride)),
        by_block(dilation == 1 || ProveNonNegative(blocks.kernel[along] - terms, ranges)) {
    if (!by_block) terms = blocks.kernel[along];
  }

  struct Term {
    Index tap;  // This and the block may be out of range.
    Index block;
    Index rest;  // They fall on the position if this is 0.
  };
  Term At(const Index& position, const Index& term) const {
    const Index padded = position + before;
    if (!by_block) {
      const Index start = padded - term * dilation;
      return {term, FloorDiv(start, stride), FloorMod(start, stride)};
    }
    const Index within = FloorMod(padded, stride) + term * stride;
    return {FloorDiv(within, dilation), FloorDiv(padded, stride) - term,
            FloorMod(within, dilation)};
  }

  Extent stride;
  Extent dilation;
  Extent before;
  Extent terms;
  bool by_block;
};

Tensor InOneRow(Node& node, const Tensor& tensor) {
  const Shape row = {ElementCount(tensor.shape)};
  return node.Stage("row", tensor.type, row, [&](const Indices& at) {
    return Read(tensor, Reshaped(tensor.shape, row, at));
  });
}

absl::StatusOr<Shape> UnpooledShape(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Window window, ReadWindowAttributes(node, Rank(x) - 2, std::nullopt));
  if (node.has_input(2)) {
    WHET_ASSIGN_OR_RETURN(Shape given, node.Extents(2));
    if (given.size() != x.shape.size())
      return BadInput("output_shape must have ", Rank(x), " elements");
    return given;
  }
  Shape shape = Part(x.shape, 0, 2);
  for (int i = 0; i < Rank(x) - 2; ++i) {
    const Extent padded = (x.shape[2 + i] - 1) * window.strides[i] + window.Span(i);
    WHET_ASSIGN_OR_RETURN(
        shape.emplace_back(),
        AtLeast(node, padded - window.before[i] - window.after[i], 0, "the unpooled size"));
  }
  return shape;
}

}  // namespace

absl::Status ImportCol2Im(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3, 3));
  WHET_ASSIGN_OR_RETURN(const Shape image, node.Extents(1));
  WHET_RETURN_IF_ERROR(CheckRankLimit(Join(image, image)));
  WHET_ASSIGN_OR_RETURN(const Window blocks, ReadBlocks(node, image));
  const Extent taps = ElementCount(blocks.kernel);
  WHET_ASSIGN_OR_RETURN(const Extent channels,
                        Quotient(node, x.shape[1], taps, "the rows of the input"));
  WHET_ASSIGN_OR_RETURN(
      const Tensor matrix,
      Conform(node, x, {x.shape[0], channels * taps, ElementCount(blocks.output)}));
  const Shape split = Join(Join({x.shape[0], channels}, blocks.kernel), blocks.output);
  const Tensor columns = node.Stage("columns", x.type, split, [&](const Indices& at) {
    return Read(matrix, Reshaped(matrix.shape, split, at));
  });
  std::vector<BlockOverlap> overlaps;
  Shape terms;
  for (int i = 0; i < std::ssize(image); ++i) {
    terms.push_back(overlaps.emplace_back(blocks, i, node.ranges()).terms);
  }
  return node.Result(x.type, Join({x.shape[0], channels}, image), [&](const Indices& at) {
    return ReduceOver(Op::kSum, terms, [&](const Indices& term) {
      Indices tap;
      Indices block;
      Indices falls;
      for (size_t i = 0; i < overlaps.size(); ++i) {
        const BlockOverlap::Term found = overlaps[i].At(at[2 + i], term[i]);
        tap.push_back(found.tap);
        block.push_back(found.block);
        falls.push_back(-found.rest);
      }
      const Expr zero = Literal(x.type, 0);
      const Expr element = PaddedRead(columns, Join(Join(Part(at, 0, 2), tap), block), zero);
      return Cast(Computed(x.type), When(falls, element, zero));
    });
  });
}

absl::Status ImportMaxUnpool(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3));
  WHET_ASSIGN_OR_RETURN(const Tensor positions, Conform(node, node.input(1), x.shape));
  WHET_ASSIGN_OR_RETURN(const Shape shape, UnpooledShape(node));
  const Shape row = {ElementCount(shape)};
  const Tensor zeros =
      node.Stage("zeros", x.type, row, [&](const Indices&) { return Literal(x.type, 0); });
  WHET_ASSIGN_OR_RETURN(
      const Tensor scattered,
      Apply(node, "ScatterElements", {zeros, InOneRow(node, positions), InOneRow(node, x)}));
  return node.Result(x.type, shape,
                     [&](const Indices& at) { return Read(scattered, Reshaped(row, shape, at)); });
}

absl::Status ImportCenterCropPad(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Shape sizes, node.Extents(1));
  std::vector<int> axes = AxisRange(0, Rank(x));
  if (const auto given = node.Find<std::vector<int64_t>>("axes")) {
    WHET_ASSIGN_OR_RETURN(axes, NormalizeAxes(Shape(given->begin(), given->end()), Rank(x)));
  }
  if (sizes.size() != axes.size()) return BadInput("shape must have ", axes.size(), " elements");
  Shape shape = x.shape;
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  const auto margin = [&](const Extent& outer, const Extent& inner) {
    return FloorDiv(Greatest(outer - inner, 0, node.ranges()), 2);
  };
  return RearrangedResult(node, shape, [&](const Tensor& from, Indices at, const Expr& zero) {
    for (const int i : axes)
      at[i] = at[i] + margin(x.shape[i], shape[i]) - margin(shape[i], x.shape[i]);
    return PaddedRead(from, at, zero);
  });
}

absl::Status ImportEyeLike(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2, 2));
  Type type = x.type;
  if (const std::optional<int64_t> code = node.Find<int64_t>("dtype")) {
    WHET_ASSIGN_OR_RETURN(type, ElementType(*code));
  }
  const int64_t k = std::clamp(node.Int("k", 0), -kMaxTensorElements, kMaxTensorElements);
  return node.Result(type, x.shape, [&](const Indices& at) {
    return When({at[1] - at[0] - k, k + at[0] - at[1]}, Literal(type, 1), Literal(type, 0));
  });
}

absl::Status ImportOneHot(Node& node) {
  const Tensor& positions = node.input(0);
  if (!IsSingle(node.input(1))) return BadInput("depth must have one element");
  const Tensor whole =
      node.Stage("depth", Type::kI64, {1}, [&](const Indices&) { return Load(node.input(1), {}); });
  WHET_RETURN_IF_ERROR(node.failure());
  node.ReplaceInput(1, whole);
  WHET_ASSIGN_OR_RETURN(const Shape depth, node.Extents(1));
  WHET_ASSIGN_OR_RETURN(const Tensor values, Conform(node, node.input(2), {2}));
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(positions) + 1, -1));
  const Shape shape =
      Join(Join(Part(positions.shape, 0, axis), depth), Part(positions.shape, axis));
  const bool wraps = node.opset() >= 11 && IsSigned(positions.type);
  return node.Result(values.type, shape, [&](const Indices& at) {
    const Expr hot = Cast(Type::kI64, Read(positions, Join(Part(at, 0, axis), Part(at, axis + 1))));
    const auto is = [&](const Index& index) {
      return Binary(Op::kEq, hot, Number(Type::kI64, index));
    };
    const Expr here = wraps ? Binary(Op::kOr, is(at[axis]), is(at[axis] - depth[0])) : is(at[axis]);
    return Select(here, Read(values, {1}), Read(values, {0}));
  });
}

absl::Status ImportReverseSequence(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  const int64_t time = node.Int("time_axis", 0);
  if ((time != 0 && time != 1) || node.Int("batch_axis", 1) != 1 - time) {
    return BadInput("one of time_axis and batch_axis must be 0, and the other 1");
  }
  const Extent& steps = x.shape[time];
  WHET_ASSIGN_OR_RETURN(const Tensor lengths, Conform(node, node.input(1), {x.shape[1 - time]}));
  const int64_t least = NumericBounds(steps, node.ranges()).lowest;
  node.builder().LimitValues(node.input(1), {0, static_cast<double>(least)});
  return RearrangedResult(node, x.shape, [&](const Tensor& from, const Indices& at, const Expr&) {
    const Expr length = Cast(Type::kI64, Read(lengths, {at[1 - time]}));
    const Expr step = Number(Type::kI64, at[time]);
    // A length that is negative or too large leads outside the axis, which fails the run.
    const Expr reversed = Binary(Op::kLt, Cast(Type::kU64, step), Cast(Type::kU64, length));
    const Var source("t", steps);
    return Lookup(source, Select(reversed, length - Like(length, 1) - step, step),
                  Read(from, Replace(at, static_cast<int>(time), source)));
  });
}

}  // namespace whet::importer
