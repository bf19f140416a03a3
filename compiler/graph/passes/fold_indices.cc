#include "compiler/graph/passes/fold_indices.h"

#include <algorithm>
#include <optional>

#include "compiler/schedule/ir_queries.h"

namespace whet {
namespace {

// Well inside what an Index can hold, so that a product of two neither saturates nor wraps.
constexpr int64_t kLargestFoldedValue = int64_t{1} << 30;

// A run limits the sizes of its tensors, so an open range adds nothing to how large an index is.
SymbolRanges WithoutOpenEnds(SymbolRanges ranges) {
  for (auto& [symbol, range] : ranges) {
    if (range.open()) range.highest = std::max<int64_t>(range.lowest, 1);
  }
  return ranges;
}

std::optional<Index> AsIndex(const Expr& expr, const SymbolRanges& ranges) {
  if (expr->type != Type::kI64 || (expr->op != Op::kIndex && expr->op != Op::kLiteral)) {
    return std::nullopt;
  }
  const Index index = expr->op == Op::kIndex ? expr->indices[0] : Index(expr->integer);
  const Range range = NumericBounds(index, WithoutOpenEnds(ranges));
  const bool small = range.lowest >= -kLargestFoldedValue && range.highest <= kLargestFoldedValue;
  return small && index.terms().size() <= 4 ? std::optional(index) : std::nullopt;
}

Expr FoldArithmetic(const Expr& node, const Index& a, const Index& b, const SymbolRanges& ranges) {
  const Op op = node->op;
  if (op == Op::kAdd) return IndexValue(a + b);
  if (op == Op::kSub) return IndexValue(a - b);
  if (op == Op::kMul && (VarsOf({a}).empty() || VarsOf({b}).empty())) return IndexValue(a * b);
  if (op == Op::kLt || op == Op::kLe) {
    const Index margin = b - a - (op == Op::kLt ? 1 : 0);
    if (ProveNonNegative(margin, ranges)) return Literal(Type::kBool, 1);
    if (ProveNonNegative(-1 - margin, ranges)) return Literal(Type::kBool, 0);
  }
  return node;
}

Expr FoldLookup(const Expr& node, const SymbolRanges& ranges) {
  const Var& var = node->vars[0];
  const std::optional<Index> position = AsIndex(node->operands[0], ranges);
  if (!position || !ProveNonNegative(*position, ranges) ||
      !ProveNonNegative(var.extent() - 1 - *position, ranges)) {
    return node;
  }
  return Substitute(node->operands[1], {.vars = {{var, *position}}});
}

Expr FoldIndexNode(const Expr& node, const SymbolRanges& ranges) {
  const std::vector<Expr>& operands = node->operands;
  if (node->op == Op::kLookup) return FoldLookup(node, ranges);
  if (node->op == Op::kSelect && operands[0]->op == Op::kLiteral) {
    return operands[IsLiteral(operands[0], 1) ? 1 : 2];
  }
  if (node->op == Op::kAnd || node->op == Op::kOr) {
    const double neutral = node->op == Op::kAnd ? 1 : 0;
    if (IsLiteral(operands[0], neutral)) return operands[1];
    if (IsLiteral(operands[1], neutral)) return operands[0];
  }
  if (!IsBinary(node->op)) return node;
  const std::optional<Index> a = AsIndex(operands[0], ranges);
  const std::optional<Index> b = AsIndex(operands[1], ranges);
  return a && b ? FoldArithmetic(node, *a, *b, ranges) : node;
}

}  // namespace

Expr FoldIndexValues(const Expr& expr, const SymbolRanges& ranges) {
  return Rewrite(expr, [&](const Expr& node) { return FoldIndexNode(node, ranges); });
}

}  // namespace whet
