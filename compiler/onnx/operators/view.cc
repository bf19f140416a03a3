// Operators that only move elements, to places that follow from shapes and attributes.
#include <algorithm>
#include <cmath>
#include <span>

#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/rearrange.h"

namespace whet::importer {
namespace {

// Beyond the end of any axis. Exporters write "to the end" as the largest i64.
constexpr int64_t kBeyondAnyAxis = int64_t{1} << 48;

// From a position in the result to one in the input.
using IndexMap = std::function<Indices(const Indices&)>;

absl::Status View(Node& node, const Shape& shape, const IndexMap& source, int position = 0) {
  const auto element = [&](const Tensor& x, const Indices& at, const Expr&) {
    return Read(x, source(at));
  };
  return RearrangedResult(node, shape, element, position);
}

absl::Status ReshapeTo(Node& node, const Shape& shape) {
  const Tensor& x = node.input(0);
  if (shape == x.shape) return node.Forward(x);
  return View(node, shape, [&](const Indices& at) { return Reshaped(x.shape, shape, at); });
}

absl::Status ImportReshape(Node& node) {
  const Shape& from = node.input(0).shape;
  WHET_ASSIGN_OR_RETURN(const Shape given, node.Extents(1));
  WHET_RETURN_IF_ERROR(CheckRankLimit(given));
  const bool zero_copies = !node.Flag("allowzero");
  Shape shape = given;
  for (size_t i = 0; i < shape.size() && i < from.size(); ++i) {
    if (zero_copies && shape[i] == 0) shape[i] = from[i];
  }
  if (const auto open = std::ranges::find(shape, Extent(-1)); open != shape.end()) {
    *open = 1;
    *open = DivideExactly(ElementCount(from), ElementCount(shape)).value_or(-1);
  }
  if (ElementCount(shape) != ElementCount(from)) {
    return Mismatch("the element counts of the old and the new shape", from, given);
  }
  return ReshapeTo(node, shape);
}

absl::Status ImportFlatten(Node& node) {
  const Tensor& x = node.input(0);
  int axis = Rank(x);
  if (node.Int("axis", 1) != axis) {
    WHET_ASSIGN_OR_RETURN(axis, node.Axis(Rank(x), 1));
  }
  return ReshapeTo(node, {ElementCount(Part(x.shape, 0, axis)), ElementCount(Part(x.shape, axis))});
}

absl::Status ImportSqueeze(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("axes", 1, 13));
  WHET_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        NormalizeAxes(given.value_or(Shape()), Rank(x)));
  Shape from = x.shape;  // With 1 for each axis that goes.
  Shape shape;
  for (int axis = 0; axis < Rank(x); ++axis) {
    const Extent& extent = x.shape[axis];
    const bool named = std::ranges::count(axes, axis) > 0;
    const bool unit =
        ProveNonNegative(extent - 1, node.ranges()) && ProveNonNegative(1 - extent, node.ranges());
    if (named && !unit) {
      return BadInput("axis ", axis, " of ", Bracketed(x.shape), " is not 1",
                      extent.is_constant() ? "" : " for every size in the range");
    }
    if (axes.empty() && !unit && !extent.is_constant() &&
        !ProveNonNegative(extent - 2, node.ranges())) {
      return BadInput("the rank would depend on whether ", extent.ToString(),
                      " is 1; name the axes, or leave 1 out of the range");
    }
    if (axes.empty() ? unit : named) {
      from[axis] = 1;
    } else {
      shape.push_back(extent);
    }
  }
  if (shape == x.shape) return node.Forward(x);
  return View(node, shape, [&](const Indices& at) { return Reshaped(from, shape, at); });
}

absl::Status ImportUnsqueeze(Node& node) {
  Shape shape = node.input(0).shape;
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("axes", 1, 13));
  if (!given) return BadInput("the axes are missing");
  WHET_ASSIGN_OR_RETURN(std::vector<int> axes,
                        NormalizeAxes(*given, static_cast<int>(shape.size() + given->size())));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return ReshapeTo(node, shape);
}

absl::Status ImportTranspose(Node& node) {
  const Tensor& x = node.input(0);
  std::vector<int> order = AxisRange(0, Rank(x));
  std::ranges::reverse(order);
  if (const auto given = node.Find<std::vector<int64_t>>("perm")) {
    if (std::ssize(*given) != Rank(x)) return BadInput("perm must have ", Rank(x), " axes");
    WHET_ASSIGN_OR_RETURN(order, NormalizeAxes({given->begin(), given->end()}, Rank(x)));
  }
  Shape shape;
  for (const int axis : order) shape.push_back(x.shape[axis]);
  return View(node, shape, [&](const Indices& at) {
    Indices source(at.size());
    for (size_t i = 0; i < at.size(); ++i) source[order[i]] = at[i];
    return source;
  });
}

absl::Status ImportExpand(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Shape given, node.Extents(1));
  WHET_ASSIGN_OR_RETURN(const Shape shape, Broadcast(x.shape, given));
  if (shape == x.shape) return node.Forward(x);
  return View(node, shape, [&](const Indices& at) { return Aligned(x.shape, at); });
}

absl::Status ImportTile(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(Shape shape, node.Extents(1));
  if (shape.size() != x.shape.size()) return BadInput("there must be one repeat for each axis");
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = shape[i] * x.shape[i];
  return View(node, shape, [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = FloorMod(at[i], x.shape[i]);
    return at;
  });
}

// Where a slice's start or end lies on an axis of `extent`, between `lowest` and `highest`.
absl::StatusOr<Index> SliceBound(Index given, const Extent& extent, const Index& lowest,
                                 const Index& highest, const SymbolRanges& ranges) {
  if (given.is_constant())
    given = std::clamp(given.constant_term(), -kBeyondAnyAxis, kBeyondAnyAxis);
  if (!ProveNonNegative(given, ranges)) {
    if (!ProveNonNegative(-1 - given, ranges)) {
      return BadInput("the bound ", given.ToString(), " counts from the front for some sizes and ",
                      "from the back for others; narrow the range with --dim");
    }
    given = given + extent;
  }
  return Least(Greatest(given, lowest, ranges), highest, ranges);
}

absl::Status ImportSlice(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const auto starts, node.List("starts", 1, 10));
  WHET_ASSIGN_OR_RETURN(const auto ends, node.List("ends", 2, 10));
  WHET_ASSIGN_OR_RETURN(const auto given_axes, node.List("axes", 3, 10));
  WHET_ASSIGN_OR_RETURN(const auto given_steps, node.List("steps", 4, 10));
  if (!starts || !ends) return BadInput("the starts or the ends are missing");
  const std::vector<int> front = AxisRange(0, static_cast<int>(starts->size()));
  WHET_ASSIGN_OR_RETURN(
      const std::vector<int> axes,
      NormalizeAxes(given_axes.value_or(Shape(front.begin(), front.end())), Rank(x)));
  const Shape steps = given_steps.value_or(Shape(axes.size(), 1));
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size()) {
    return BadInput("starts, ends, axes and steps must have one length");
  }

  Shape shape = x.shape;
  Indices firsts(shape.size(), 0);
  Indices strides(shape.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step =
        std::clamp(steps[i].AsConstant().value_or(0), -kBeyondAnyAxis, kBeyondAnyAxis);
    if (step == 0) return BadInput("a step must be a constant other than 0");
    const int sign = step > 0 ? 1 : -1;
    const Extent& extent = x.shape[axes[i]];
    const Index last = step > 0 ? extent : extent - 1;
    WHET_ASSIGN_OR_RETURN(const Index start,
                          SliceBound((*starts)[i], extent, 0, last, node.ranges()));
    WHET_ASSIGN_OR_RETURN(const Index end,
                          SliceBound((*ends)[i], extent, step > 0 ? 0 : -1, last, node.ranges()));
    shape[axes[i]] = Greatest(CeilDiv((end - start) * sign, step * sign), 0, node.ranges());
    firsts[axes[i]] = start;
    strides[axes[i]] = step;
  }
  return View(node, shape, [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = firsts[i] + at[i] * strides[i];
    return at;
  });
}

absl::Status ImportSplit(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), 0));
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("split", 1, 13));
  const int count = node.output_count();
  const Extent& extent = x.shape[axis];
  Shape sizes = given.value_or(Shape());
  if (sizes.empty()) {
    const Extent size = CeilDiv(extent, count);
    sizes.assign(count, size);
    if (node.opset() >= 18) sizes.back() = extent - size * (count - 1);
  }
  Extent total;
  for (const Extent& size : sizes) total = total + size;
  if (node.Int("num_outputs", count) != count || std::ssize(sizes) != count || total != extent) {
    return BadInput("cannot split ", extent.ToString(), " into ", count, " parts of sizes ",
                    Bracketed(sizes));
  }
  Index first;
  for (int i = 0; i < count; ++i) {
    WHET_RETURN_IF_ERROR(View(
        node, Replace(x.shape, axis, sizes[i]),
        [&](const Indices& at) { return Replace(at, axis, first + at[axis]); }, i));
    first = first + sizes[i];
  }
  return absl::OkStatus();
}

// The element at `at` of `parts` laid end to end, by bisection.
Expr Concatenated(std::span<const Tensor> parts, int axis, const Indices& at) {
  if (parts.size() == 1) return Read(parts[0], at);
  const size_t half = parts.size() / 2;
  Extent length;
  for (const Tensor& part : parts.first(half)) length = length + part.shape[axis];
  return When({length - 1 - at[axis]}, Concatenated(parts.first(half), axis, at),
              Concatenated(parts.subspan(half), axis, Replace(at, axis, at[axis] - length)));
}

absl::Status ImportConcat(Node& node) {
  const Tensor& first = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(first), std::nullopt));
  Shape shape = Replace(first.shape, axis, 0);
  std::vector<Tensor> parts;
  for (const Tensor& part : node.inputs()) {
    if (Rank(part) != Rank(first) || Replace(part.shape, axis, shape[axis]) != shape) {
      return Mismatch("the shapes to concatenate", first.shape, part.shape);
    }
    shape[axis] = shape[axis] + part.shape[axis];
    if (part.shape[axis] != 0) parts.push_back(part);
  }
  if (parts.size() == 1) return node.Forward(parts[0]);
  return node.Result(first.type, shape,
                     [&](const Indices& at) { return Concatenated(parts, axis, at); });
}

// Where `index`, which may lie outside [0, extent), takes its value from.
Index PaddingSource(std::string_view mode, const Index& index, const Extent& extent) {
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

absl::Status ImportPad(Node& node) {
  const Tensor& x = node.input(0);
  const std::string_view mode = node.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  WHET_ASSIGN_OR_RETURN(const Expr fill, PadValue(node));
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> pads, node.List("pads", 1, 11));
  std::vector<int> axes = AxisRange(0, Rank(x));
  if (node.has_input(3)) {
    WHET_ASSIGN_OR_RETURN(const Shape given, node.Extents(3));
    WHET_ASSIGN_OR_RETURN(axes, NormalizeAxes(given, Rank(x)));
  }
  if (!pads || pads->size() != 2 * axes.size()) return BadInput("it needs two pads for each axis");
  Shape shape = x.shape;
  Shape before(shape.size());
  Shape after(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = (*pads)[i];
    after[axes[i]] = (*pads)[axes.size() + i];
    shape[axes[i]] = shape[axes[i]] + before[axes[i]] + after[axes[i]];
    if (mode != "constant" && shape[axes[i]] != x.shape[axes[i]] &&
        !ProveNonNegative(x.shape[axes[i]] - 1, node.ranges())) {
      return BadInput("axis ", axes[i], " may be empty, which leaves nothing to pad it with");
    }
  }
  const IndexMap source = [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) {
      at[i] = at[i] - before[i];
      if (mode == "constant" || (before[i] == 0 && after[i] == 0)) continue;
      // Negative pads crop first.
      const Index first = Greatest(-before[i], 0, node.ranges());
      const Extent kept = x.shape[i] - first - Greatest(-after[i], 0, node.ranges());
      at[i] = first + PaddingSource(mode, at[i] - first, kept);
    }
    return at;
  };
  if (mode != "constant") return View(node, shape, source);
  const auto padded = [&](const Tensor& from, const Indices& at, const Expr& value) {
    return PaddedRead(from, source(at), value);
  };
  if (IsLiteral(fill, 0) && !std::signbit(fill->real)) return RearrangedResult(node, shape, padded);
  return node.Result(x.type, shape, [&](const Indices& at) { return padded(x, at, fill); });
}

absl::Status ImportTrilu(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  const int sign = node.Flag("upper", true) ? 1 : -1;
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("k", 1, 0));
  if (given && given->size() != 1) return BadInput("k must be a scalar");
  Index diagonal = given ? (*given)[0] : 0;
  if (diagonal.is_constant())
    diagonal = std::clamp(diagonal.constant_term(), -kBeyondAnyAxis, kBeyondAnyAxis);
  return RearrangedResult(node, x.shape,
                          [&](const Tensor& from, const Indices& at, const Expr& zero) {
                            const Index above = at[Rank(x) - 1] - at[Rank(x) - 2] - diagonal;
                            return When({above * sign}, Read(from, at), zero);
                          });
}

absl::StatusOr<int64_t> BlockSize(Node& node) {
  WHET_RETURN_IF_ERROR(CheckRank(node.input(0), 4, 4));
  const int64_t size = node.Int("blocksize", 0);
  if (size < 1) return BadInput("blocksize must be positive");
  return size;
}

absl::Status ImportDepthToSpace(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Extent block, BlockSize(node));
  const bool block_first = node.Choice("mode", {"DCR", "CRD"}) == "DCR";
  const Shape& from = node.input(0).shape;
  const std::optional<Extent> channels = DivideExactly(from[1], block * block);
  if (!channels) return BadInput("the channels do not divide into blocks");
  return View(node, {from[0], *channels, from[2] * block, from[3] * block}, [&](const Indices& at) {
    const Index place = FloorMod(at[2], block) * block + FloorMod(at[3], block);
    return Indices{at[0], block_first ? place * *channels + at[1] : at[1] * block * block + place,
                   FloorDiv(at[2], block), FloorDiv(at[3], block)};
  });
}

absl::Status ImportSpaceToDepth(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Extent block, BlockSize(node));
  const bool block_first = node.Choice("mode", {"DCR", "CRD"}) == "DCR";
  const Shape& from = node.input(0).shape;
  const std::optional<Extent> height = DivideExactly(from[2], block);
  const std::optional<Extent> width = DivideExactly(from[3], block);
  if (!height || !width) return BadInput("the height and width do not divide into blocks");
  return View(node, {from[0], from[1] * block * block, *height, *width}, [&](const Indices& at) {
    Indices parts =
        Unflatten(at[1], block_first ? Shape{block, block, from[1]} : Shape{from[1], block, block});
    if (block_first) std::ranges::rotate(parts, parts.begin() + 2);
    return Indices{at[0], parts[0], at[2] * block + parts[1], at[3] * block + parts[2]};
  });
}

}  // namespace

std::vector<Operator> ViewOperators() {
  return {
      {"Concat", "A*", ImportConcat},   {"DepthToSpace", "a", ImportDepthToSpace},
      {"Expand", "ai", ImportExpand},   {"Flatten", "a", ImportFlatten},
      {"Pad", "A|iAi", ImportPad},      {"Reshape", "ai", ImportReshape},
      {"Slice", "a|iiii", ImportSlice}, {"SpaceToDepth", "a", ImportSpaceToDepth},
      {"Split", "a|i", ImportSplit},    {"Squeeze", "a|i", ImportSqueeze},
      {"Tile", "ai", ImportTile},       {"Transpose", "a", ImportTranspose},
      {"Trilu", "a|i", ImportTrilu},    {"Unsqueeze", "a|i", ImportUnsqueeze},
  };
}

}  // namespace whet::importer
