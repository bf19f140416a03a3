#include "compiler/graph/concatenation.h"

#include <algorithm>

namespace whet {
namespace {

// Where along `axis` of the stage the tensor starts and ends, if the read takes all of it, in the
// stage's own order, and is shifted along that axis alone.
std::optional<std::pair<int64_t, int64_t>> StretchOf(const Expr& read, const Stage& stage,
                                                     size_t axis) {
  if (read->indices.size() != stage.axes.size()) return std::nullopt;
  for (size_t d = 0; d < stage.axes.size(); ++d) {
    if (d == axis) continue;
    if (read->tensor.shape[d] != stage.tensor.shape[d]) return std::nullopt;
    if (!IsUnit(stage.axes[d]) && read->indices[d] != stage.axes[d]) return std::nullopt;
  }
  const std::optional<int64_t> start = (stage.axes[axis] - read->indices[axis]).AsConstant();
  const std::optional<int64_t> length = read->tensor.shape[axis].AsConstant();
  if (!start || !length || *length == 0) return std::nullopt;
  return std::pair(*start, *start + *length);
}

// The conditions need not be examined. Each read is in bounds only on its own range, so if the
// ranges tile the axis, a verified stage can choose in only one way.
std::optional<Concatenation> ConcatenationAlong(const Stage& stage, const std::vector<Expr>& reads,
                                                size_t axis) {
  const Shape& shape = stage.tensor.shape;
  const auto border = shape.begin() + static_cast<ptrdiff_t>(axis);
  const std::optional<int64_t> inner = ElementCount(Shape(border + 1, shape.end())).AsConstant();
  if (!inner || *inner == 0 || !border->is_constant()) return std::nullopt;
  Concatenation result{.rows = ElementCount(Shape(shape.begin(), border))};
  NameSet seen;
  for (const Expr& read : reads) {
    const auto stretch = StretchOf(read, stage, axis);
    if (!stretch || !seen.insert(read->tensor.name).second) return std::nullopt;
    result.pieces.push_back(
        {read->tensor, stretch->first * *inner, (stretch->second - stretch->first) * *inner});
  }
  std::ranges::sort(result.pieces, {}, &Concatenation::Piece::offset);
  for (const Concatenation::Piece& piece : result.pieces) {
    if (piece.offset != result.row_stride) return std::nullopt;
    result.row_stride += piece.row;
  }
  if (result.row_stride != border->constant_term() * *inner) return std::nullopt;
  return result;
}

}  // namespace

std::optional<Concatenation> AsConcatenation(const Stage& stage) {
  const auto computes = [](const Expr& e) { return e->op != Op::kRead && e->op != Op::kWhen; };
  if (stage.body->op != Op::kWhen || AnyNode(stage.body, computes)) return std::nullopt;
  const std::vector<Expr> reads = Reads(stage.body);
  if (reads.size() < 2) return std::nullopt;
  for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
    if (auto found = ConcatenationAlong(stage, reads, axis)) return found;
  }
  return std::nullopt;
}

NameSet GivenTensors(const Program& program) {
  NameSet given = ConstantTensors(program);
  for (const Operand& operand : program.operands) given.insert(operand.tensor.name);
  return given;
}

bool JoinsComputedTensors(const Stage& stage, const NameSet& given) {
  const std::optional<Concatenation> found = AsConcatenation(stage);
  return found && std::ranges::none_of(found->pieces, [&](const Concatenation::Piece& piece) {
           return given.contains(piece.tensor.name);
         });
}

}  // namespace whet
