// The table, and the operators that need no file of their own.
#include "compiler/onnx/operators/view/view.h"

#include <algorithm>
#include <set>

#include "compiler/ir/limits.h"
#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/rearrange.h"

namespace whet::importer {
namespace {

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
  return MovedResult(node, shape, [&](const Indices& at) {
    Indices source(at.size());
    for (size_t i = 0; i < at.size(); ++i) source[order[i]] = at[i];
    return source;
  });
}

absl::Status ImportExpand(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Shape given, ReadFactors(node, 1));
  // The given shape broadcasts as that of a tensor would.
  std::vector<Tensor> both = {node.input(0),
                              node.Stage("target", Type::kBool, given,
                                         [](const Indices&) { return Literal(Type::kBool, 0); })};
  WHET_RETURN_IF_ERROR(node.failure());
  WHET_ASSIGN_OR_RETURN(const Shape shape, BroadcastTogether(node, both));
  const Tensor& x = both[0];
  if (shape == x.shape) return node.Forward(x);
  node.ReplaceInput(0, x);
  return MovedResult(node, shape, [&](const Indices& at) { return Aligned(x.shape, at); });
}

absl::Status ImportTile(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(Shape shape, ReadFactors(node, 1));
  if (shape.size() != x.shape.size()) return BadInput("there must be one repeat for each axis");
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = shape[i] * x.shape[i];
  const IndexMap source = [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = FloorMod(at[i], x.shape[i]);
    return at;
  };
  const Shape plain = PlainlyNonNegative(node, shape);
  return MovedResult(node, plain, source, plain == shape ? Inside::kAlways : Inside::kByConditions);
}

absl::Status ImportTrilu(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  const int sign = node.Flag("upper", true) ? 1 : -1;
  Index diagonal;
  if (node.has_input(1)) {
    WHET_ASSIGN_OR_RETURN(const Shape given,
                          ElementsAsExtents(node.builder(), node.input(1), Reading::kClamped));
    if (given.size() != 1) return BadInput("k must be a scalar");
    diagonal = WithinReach(given[0]);
  }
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
  WHET_ASSIGN_OR_RETURN(const Extent channels,
                        Quotient(node, from[1], block * block, "the number of channels"));
  return MovedResult(
      node, {from[0], channels, from[2] * block, from[3] * block}, [&](const Indices& at) {
        const Index place = FloorMod(at[2], block) * block + FloorMod(at[3], block);
        return Indices{at[0],
                       block_first ? place * channels + at[1] : at[1] * block * block + place,
                       FloorDiv(at[2], block), FloorDiv(at[3], block)};
      });
}

absl::Status ImportSpaceToDepth(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Extent block, BlockSize(node));
  const bool block_first = node.Choice("mode", {"DCR", "CRD"}) == "DCR";
  const Shape& from = node.input(0).shape;
  WHET_ASSIGN_OR_RETURN(const Extent height, Quotient(node, from[2], block, "the height"));
  WHET_ASSIGN_OR_RETURN(const Extent width, Quotient(node, from[3], block, "the width"));
  return MovedResult(
      node, {from[0], from[1] * block * block, height, width}, [&](const Indices& at) {
        Indices parts = Unflatten(
            at[1], block_first ? Shape{block, block, from[1]} : Shape{from[1], block, block});
        if (block_first) std::ranges::rotate(parts, parts.begin() + 2);
        return Indices{at[0], parts[0], at[2] * block + parts[1], at[3] * block + parts[2]};
      });
}

}  // namespace

Shape PlainlyNonNegative(const Node& node, Shape shape) {
  for (Extent& extent : shape) extent = Greatest(extent, 0, node.ranges());
  return shape;
}

bool IsFreeExtent(const Node& node, const Extent& extent) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  return std::ranges::any_of(symbols, [&](const std::string& symbol) {
    const Dimension& dimension = node.builder().dimensions().at(symbol);
    return dimension.range.open() || dimension.capped || dimension.definition ||
           node.builder().IsComputed(Index::Symbol(symbol));
  });
}

Index WithinReach(const Index& position) {
  constexpr int64_t kBeyondAnyAxis = int64_t{1} << 48;
  if (!position.is_constant()) return position;
  return std::clamp(position.constant_term(), -kBeyondAnyAxis, kBeyondAnyAxis);
}

absl::StatusOr<Shape> ReadSizes(Node& node, int position) {
  WHET_ASSIGN_OR_RETURN(Shape sizes, node.Extents(position));
  const std::string name = Quoted(node.description().inputs[position]);
  for (size_t i = 0; i < sizes.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(sizes[i], AtLeast(node, sizes[i], 0, Cat("element ", i, " of ", name)));
  }
  return sizes;
}

absl::StatusOr<Shape> ReadFactors(Node& node, int position) {
  WHET_ASSIGN_OR_RETURN(Shape sizes, ReadSizes(node, position));
  const Extent count = ElementCount(sizes);
  if (node.builder().IsComputed(count) && IsTractable(count) &&
      std::ranges::count_if(sizes, [](const Extent& size) { return size != 1; }) > 1 &&
      NumericBounds(count, node.ranges()).highest > kMaxTensorElements) {
    node.builder().AddCondition(
        {kMaxTensorElements - count,
         {{Cat("the product of ", Quoted(node.description().inputs[position])), count}},
         Cat("must be at most 2^40 for ", Escaped(node.name()))});
  }
  return sizes;
}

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
