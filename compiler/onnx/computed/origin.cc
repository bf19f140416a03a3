#include "compiler/onnx/computed/origin.h"

#include <algorithm>

#include "compiler/onnx/computed/value_bounds.h"

namespace whet::importer {
namespace {

bool KeepsWholeNumbers(Type from, Type to, bool small) {
  if (to == Type::kI64) return from != Type::kU64;
  if (to == Type::kI32) return small || ByteSize(from) < ByteSize(to);
  return small && (to == Type::kF32 || to == Type::kF64) && !IsFloat(from) && from != Type::kU64;
}

std::optional<Expr> ChosenByGuard(const Builder& builder, const Expr& when) {
  for (const Index& condition : when->indices) {
    if (ProveNonNegative(-1 - condition, builder.ranges())) return when->operands[1];
    if (!ProveNonNegative(condition, builder.ranges())) return std::nullopt;
  }
  return when->operands[0];
}

std::optional<Expr> ChosenByValue(const Builder& builder, const Expr& choice) {
  const Range range = ValueBounds(builder, choice->operands[0]);
  if (range.lowest != range.highest) return std::nullopt;
  if (choice->op == Op::kSelect) return choice->operands[range.lowest == 0 ? 2 : 1];
  const Var& var = choice->vars[0];
  if (range.lowest < 0 || !ProveNonNegative(var.extent() - 1 - range.lowest, builder.ranges())) {
    return std::nullopt;
  }
  return Substitute(choice->operands[1], {.vars = {{var, range.lowest}}});
}

// What `e` takes its value from, if it does nothing else.
std::optional<Expr> CopiedFrom(const Builder& builder, const Expr& e, bool small) {
  if (e->op == Op::kWhen) return ChosenByGuard(builder, e);
  if (e->op == Op::kSelect || e->op == Op::kLookup) return ChosenByValue(builder, e);
  if (e->op == Op::kCast && KeepsWholeNumbers(e->operands[0]->type, e->type, small)) {
    return e->operands[0];
  }
  if (e->op != Op::kRead) return std::nullopt;
  if (const std::optional<Tensor> outer = builder.Uncaptured(e->tensor)) {
    return Read(*outer, e->indices);
  }
  const Stage* producer = builder.Producer(e->tensor);
  return producer != nullptr ? std::optional(ElementAt(*producer, e->indices)) : std::nullopt;
}

}  // namespace

bool IsInsideTensor(const Builder& builder, const Expr& read) {
  const auto inside = [&](const Index& index, const Extent& extent) {
    return IsTractable(index) && ProveNonNegative(index, builder.ranges()) &&
           ProveNonNegative(extent - 1 - index, builder.ranges());
  };
  return std::ranges::equal(read->indices, read->tensor.shape, inside);
}

std::optional<Expr> OriginOf(const Builder& builder, const Expr& read, bool small) {
  Expr origin = read;
  bool whole = false;
  for (std::optional<Expr> step = read; step; step = CopiedFrom(builder, *step, small)) {
    whole = whole || !IsFloat((*step)->type);
    if ((*step)->op != Op::kRead) continue;
    if (!IsInsideTensor(builder, *step)) break;
    origin = *step;
  }
  return whole ? std::optional(origin) : std::nullopt;
}

}  // namespace whet::importer
