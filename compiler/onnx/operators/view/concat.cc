// Concat. The time to compile a kernel grows faster than its number of guards, where those depend
// on symbols. So many pieces whose shapes are not fixed are joined a few at a time, which costs a
// copy for each level of the tree.
#include <algorithm>
#include <span>

#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/view/view.h"

namespace whet::importer {
namespace {

constexpr size_t kMostRaggedPieces = 32;   // In one stage, if their lengths are not all fixed.
constexpr size_t kMostRangedPieces = 256;  // If only other extents are not.
constexpr size_t kPiecesInGroup = 16;

Extent TotalLength(std::span<const Tensor> pieces, int axis) {
  Extent length;
  for (const Tensor& piece : pieces) length = length + piece.shape[axis];
  return length;
}

// The element at `at` of `pieces` laid end to end, by bisection.
Expr Concatenated(std::span<const Tensor> pieces, int axis, const Indices& at) {
  if (pieces.size() == 1) return Read(pieces[0], at);
  const size_t half = pieces.size() / 2;
  const Extent length = TotalLength(pieces.first(half), axis);
  return When({length - 1 - at[axis]}, Concatenated(pieces.first(half), axis, at),
              Concatenated(pieces.subspan(half), axis, Replace(at, axis, at[axis] - length)));
}

// A stage for a group of pieces, whose length has at most one term.
Tensor JoinedGroup(Node& node, std::span<const Tensor> pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  const Extent total = TotalLength(pieces, axis);
  const Extent length = total.terms().size() > 1
                            ? SymbolFor(node.builder(), node.PartName("length"), total, total)
                            : Greatest(total, 0, node.ranges());
  const Type type = pieces[0].type;
  return node.Stage("group", type, Replace(pieces[0].shape, axis, length), [&](const Indices& at) {
    return When({total - 1 - at[axis]}, Concatenated(pieces, axis, at), Literal(type, 0));
  });
}

std::vector<Tensor> JoinedInGroups(Node& node, std::span<const Tensor> pieces, int axis) {
  std::vector<Tensor> groups;
  for (size_t i = 0; i < pieces.size(); i += kPiecesInGroup) {
    groups.push_back(
        JoinedGroup(node, pieces.subspan(i, std::min(kPiecesInGroup, pieces.size() - i)), axis));
  }
  return groups;
}

bool FitsInOneStage(std::span<const Tensor> pieces, int axis) {
  if (pieces.size() <= 1) return true;
  const Extent length = TotalLength(pieces, axis);
  if (!length.is_constant()) return pieces.size() <= kMostRaggedPieces && IsTractable(length);
  return pieces.size() <= kMostRangedPieces ||
         std::ranges::all_of(pieces[0].shape, &Extent::is_constant);
}

// An empty tensor of a fixed shape may stand for "nothing yet". ONNX Runtime ignores its extents.
bool StandsForNothing(const Shape& shape, int axis) {
  return shape[axis] == 0 && std::ranges::all_of(shape, &Extent::is_constant);
}

// The extents on which the inputs must agree, with 0 for `axis`.
absl::StatusOr<Shape> CrossSection(Node& node, int axis) {
  const Shape& first = node.input(0).shape;
  Shape shape = Replace(first, axis, 0);
  bool is_settled = false;
  for (const Tensor& piece : node.inputs()) {
    if (piece.shape.size() != first.size()) {
      return BadInput("the shapes to concatenate differ in rank: ", Bracketed(first), " and ",
                      Bracketed(piece.shape));
    }
    if (StandsForNothing(piece.shape, axis)) continue;
    if (!is_settled) shape = Replace(piece.shape, axis, 0);
    is_settled = true;
    for (int i = 0; i < Rank(piece); ++i) {
      if (i == axis || piece.shape[i] == shape[i]) continue;
      WHET_ASSIGN_OR_RETURN(shape[i], Agree(node, shape[i], piece.shape[i],
                                            Cat("axis ", i, " of ", Quoted(node.input(0).name))));
    }
  }
  return shape;
}

}  // namespace

absl::Status ImportConcat(Node& node) {
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(node.input(0)), std::nullopt));
  WHET_ASSIGN_OR_RETURN(const Shape shape, CrossSection(node, axis));
  std::vector<Tensor> pieces;
  for (const Tensor& piece : node.inputs()) {
    if (piece.shape[axis] == 0) continue;
    WHET_ASSIGN_OR_RETURN(pieces.emplace_back(),
                          Conform(node, piece, Replace(shape, axis, piece.shape[axis])));
  }
  while (!FitsInOneStage(pieces, axis)) pieces = JoinedInGroups(node, pieces, axis);
  if (pieces.size() == 1) return node.Forward(pieces[0]);
  return node.Result(node.input(0).type,
                     PlainlyNonNegative(node, Replace(shape, axis, TotalLength(pieces, axis))),
                     [&](const Indices& at) { return Concatenated(pieces, axis, at); });
}

}  // namespace whet::importer
