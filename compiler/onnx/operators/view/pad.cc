#include <cmath>

#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/operators/view/view.h"

namespace whet::importer {
namespace {

// Of one axis. Negative pads crop it first.
struct Margins {
  Extent before;
  Extent after;
};

// The elements of an axis that cropping leaves.
struct Uncropped {
  Index first;
  Extent count;
  bool mirrors_once = false;  // No margin is so wide that its reflection is reflected again.
};

Uncropped Crop(const Node& node, const Extent& extent, const Margins& margins) {
  const Index first = PositivePart(node.builder(), -margins.before);
  return {first, extent - first - PositivePart(node.builder(), -margins.after)};
}

// Where `index`, which may lie outside the part, takes its value from.
Index PaddingSource(std::string_view mode, const Index& index, const Uncropped& part) {
  const Extent& extent = part.count;
  if (part.mirrors_once) return Max(Min(Max(index, -index), 2 * (extent - 1) - index), 0);
  if (mode == "wrap") return FloorMod(index, extent);
  if (mode == "edge") return Max(Min(index, extent - 1), 0);
  const Extent period = Max(2 * (extent - 1), 1);
  const Index phase = FloorMod(index, period);
  return Max(Min(Min(phase, period - phase), extent - 1), 0);
}

absl::StatusOr<Expr> PadValue(Node& node) {
  const Type type = node.input(0).type;
  if (!node.has_input(2)) return Literal(type, node.opset() < 11 ? node.Real("value", 0) : 0);
  const Tensor& value = node.input(2);
  if (!IsSingle(value)) return BadInput("the constant value must be a scalar");
  // An 8-bit value is a zero point.
  const auto known = ByteSize(type) > 1 ? node.builder().KnownSingle(value) : std::nullopt;
  return known.value_or(Read(value, Aligned(value.shape, {})));
}

absl::StatusOr<std::vector<Margins>> ReadMargins(Node& node) {
  const int rank = Rank(node.input(0));
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> pads, node.List("pads", 1, 11));
  std::vector<int> axes = AxisRange(0, rank);
  if (node.has_input(3)) {
    WHET_ASSIGN_OR_RETURN(const Shape given, node.Integers(3));
    WHET_ASSIGN_OR_RETURN(axes, NormalizeAxes(given, rank));
  }
  if (!pads || pads->size() != 2 * axes.size()) return BadInput("it needs two pads for each axis");
  std::vector<Margins> margins(rank);
  for (size_t i = 0; i < axes.size(); ++i)
    margins[axes[i]] = {(*pads)[i], (*pads)[axes.size() + i]};
  return margins;
}

// Padding to a multiple gives n + (-n) % 7, or n + n % 2. Written as 7 * ((n + 6) / 7), the sum
// shows that the axis can be cut into windows.
Extent AsMultiple(const Extent& sum) {
  for (const Index::Term& term : sum.terms()) {
    const Atom& rest = *term.factors[0];
    if (rest.kind != Atom::Kind::kMod || Index(term) != Index(term.factors[0])) continue;
    const Extent unpadded = sum - Index(term);
    if (rest.b.is_constant() && FloorMod(unpadded + rest.a, rest.b) == 0) {
      return rest.b * CeilDiv(unpadded, rest.b);
    }
  }
  return sum;
}

absl::StatusOr<Extent> PaddedExtent(Node& node, int axis, const Margins& margins) {
  const Extent sum = AsMultiple(node.input(0).shape[axis] + margins.before + margins.after);
  WHET_ASSIGN_OR_RETURN(Extent extent, AtLeast(node, sum, 0, Cat("axis ", axis, " with its pads")));
  if (extent == sum || !node.builder().IsComputed(extent)) return extent;
  return SymbolFor(node.builder(), node.PartName(Cat("extent", axis)), extent, extent);
}

// Repeated reflection takes a division for each element, which is slow unless the axis has a fixed
// length. So a free axis must be longer than its margins, as in PyTorch and ONNX Runtime.
absl::Status MirrorOnceIfPossible(Node& node, int axis, const Margins& margins, Uncropped& part) {
  const Extent widest = Max(margins.before, margins.after);
  if (part.count.is_constant() || widest.AsConstant().value_or(0) <= 0) return absl::OkStatus();
  if (IsFreeExtent(node, part.count)) {
    WHET_ASSIGN_OR_RETURN(
        part.count, AtLeast(node, part.count, widest + 1, Cat("what axis ", axis, " reflects")));
  }
  part.mirrors_once = ProveNonNegative(part.count - 1 - widest, node.ranges());
  return absl::OkStatus();
}

// The modes that fill the margins with the input's own elements.
absl::Status PadWithElements(Node& node, std::string_view mode, const Shape& shape,
                             const std::vector<Margins>& margins) {
  const Tensor& x = node.input(0);
  Inside inside = Inside::kAlways;
  std::vector<std::optional<Uncropped>> kept(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (margins[i].before == 0 && margins[i].after == 0) continue;
    Uncropped& part = kept[i].emplace(Crop(node, x.shape[i], margins[i]));
    if (mode == "reflect") {
      const Extent count = part.count;
      WHET_RETURN_IF_ERROR(MirrorOnceIfPossible(node, static_cast<int>(i), margins[i], part));
      if (part.count != count) inside = Inside::kByConditions;
    }
    if (ProveNonNegative(part.count - 1, node.ranges())) continue;
    // An axis that stays empty needs nothing to be padded with.
    WHET_RETURN_IF_ERROR(AtLeast(node, part.count, Least(shape[i], 1, node.ranges()),
                                 Cat("what axis ", i, " is padded with"))
                             .status());
    part.count = Max(part.count, 1);
    inside = Inside::kByConditions;
  }
  const IndexMap source = [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) {
      if (!kept[i]) continue;
      const Uncropped& part = *kept[i];
      at[i] = part.first + PaddingSource(mode, at[i] - margins[i].before - part.first, part);
    }
    return at;
  };
  return MovedResult(node, shape, source, inside);
}

}  // namespace

absl::Status ImportPad(Node& node) {
  const Tensor& x = node.input(0);
  const std::string_view mode = node.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  WHET_ASSIGN_OR_RETURN(const Expr fill, PadValue(node));
  WHET_ASSIGN_OR_RETURN(const std::vector<Margins> margins, ReadMargins(node));
  Shape shape;
  for (int axis = 0; axis < Rank(x); ++axis) {
    WHET_ASSIGN_OR_RETURN(shape.emplace_back(), PaddedExtent(node, axis, margins[axis]));
  }
  if (mode != "constant") return PadWithElements(node, mode, shape, margins);
  const auto padded = [&](const Tensor& from, Indices at, const Expr& value) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] - margins[i].before;
    return PaddedRead(from, at, value);
  };
  if (IsLiteral(fill, 0) && !std::signbit(fill->real)) return RearrangedResult(node, shape, padded);
  return node.Result(x.type, shape, [&](const Indices& at) { return padded(x, at, fill); });
}

}  // namespace whet::importer
