#include "compiler/ir/expr.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/index_bounds.h"
#include "proto/status.h"

namespace whet {
namespace {

void VisitOnce(const Expr& expr, const std::function<void(const Expr&)>& visit,
               absl::flat_hash_set<const ExprNode*>& seen) {
  if (!seen.insert(expr.get()).second) return;
  for (const Expr& operand : expr->operands) VisitOnce(operand, visit, seen);
  visit(expr);
}

bool SameNodes(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  return std::ranges::equal(a, b, {}, &Expr::get, &Expr::get);
}

}  // namespace

bool Accepts(Op op, Type type) {
  if (IsHalfFloat(type)) return false;
  if (IsBitwise(op)) return IsInteger(type);
  if (op == Op::kNot || op == Op::kAnd || op == Op::kOr) return type == Type::kBool;
  if ((op >= Op::kFloor && op <= Op::kCos) || (op >= Op::kMinimum && op <= Op::kPow) ||
      op == Op::kMaximumOf || op == Op::kMinimumOf) {
    return IsFloat(type);
  }
  if (op == Op::kEq || op == Op::kMin || op == Op::kMax || op == Op::kMinOf || op == Op::kMaxOf) {
    return true;
  }
  return type != Type::kBool;
}

Expr::Expr(ExprNode node) : node_(std::make_shared<const ExprNode>(std::move(node))) {}

Expr Literal(Type type, double value) {
  if (type == Type::kBool) return IntegerLiteral(type, value != 0 ? 1 : 0);
  if (!IsFloat(type)) return IntegerLiteral(type, SaturateReal(type, value));
  return Expr({.op = Op::kLiteral, .type = type, .real = RoundReal(type, value)});
}

Expr IntegerLiteral(Type type, int64_t value) {
  if (IsFloat(type)) return Literal(type, RoundInteger(Type::kI64, type, value));
  if (type == Type::kBool) value = value != 0 ? 1 : 0;
  return Expr({.op = Op::kLiteral, .type = type, .integer = WrapInteger(type, value)});
}

Expr IndexValue(Index index) {
  return Expr({.op = Op::kIndex, .type = Type::kI64, .indices = {std::move(index)}});
}

Expr Read(Tensor tensor, std::vector<Index> indices) {
  WHET_CHECK(indices.size() == tensor.shape.size(), "wrong rank in a read of ", tensor.name);
  const Type type = tensor.type;
  return Expr(
      {.op = Op::kRead, .type = type, .indices = std::move(indices), .tensor = std::move(tensor)});
}

Expr PaddedRead(const Tensor& tensor, const std::vector<Index>& indices, Expr fill) {
  const Expr read = Read(tensor, indices);
  std::vector<Index> inside;
  for (size_t i = 0; i < indices.size(); ++i) {
    inside.push_back(indices[i]);
    inside.push_back(tensor.shape[i] - 1 - indices[i]);
  }
  return When(std::move(inside), read, std::move(fill));
}

Expr Cast(Type type, Expr value) {
  if (value->type == type) return value;
  if (value->op == Op::kLiteral) {
    if (IsFloat(value->type)) return Literal(type, value->real);
    if (IsFloat(type)) return Literal(type, RoundInteger(value->type, type, value->integer));
    return IntegerLiteral(type, value->integer);
  }
  return Expr({.op = Op::kCast, .type = type, .operands = {std::move(value)}});
}

Expr Select(Expr condition, Expr if_true, Expr if_false) {
  WHET_CHECK(condition->type == Type::kBool && if_true->type == if_false->type, "in a select");
  const Type type = if_true->type;
  return Expr({.op = Op::kSelect,
               .type = type,
               .operands = {std::move(condition), std::move(if_true), std::move(if_false)}});
}

Expr When(std::vector<Index> non_negative, Expr if_true, Expr if_false) {
  WHET_CHECK(if_true->type == if_false->type, "in a when");
  std::vector<Index> open;
  for (Index& condition : non_negative) {
    if (ProveNonNegative(condition) || std::ranges::count(open, condition) > 0) continue;
    if (ProveNonNegative(-1 - condition)) return if_false;
    open.push_back(std::move(condition));
  }
  if (open.empty()) return if_true;
  const Type type = if_true->type;
  return Expr({.op = Op::kWhen,
               .type = type,
               .operands = {std::move(if_true), std::move(if_false)},
               .indices = std::move(open)});
}

Expr Lookup(Var var, Expr position, Expr body) {
  WHET_CHECK(IsInteger(position->type), "a lookup's position must be an integer");
  const Type type = body->type;
  return Expr({.op = Op::kLookup,
               .type = type,
               .operands = {std::move(position), std::move(body)},
               .vars = {std::move(var)}});
}

Expr Reduce(Op op, std::vector<Var> vars, Expr body) {
  const Type type = body->type;
  WHET_CHECK(IsReduction(op) && Accepts(op, type), "a reduction of ", TypeName(type));
  if (vars.empty()) return body;
  return Expr({.op = op, .type = type, .operands = {std::move(body)}, .vars = std::move(vars)});
}

Expr Unary(Op op, Expr a) {
  const Type type = a->type;
  WHET_CHECK(IsUnary(op) && Accepts(op, type), "operator ", static_cast<int>(op), " on ",
             TypeName(type));
  return Expr({.op = op, .type = type, .operands = {std::move(a)}});
}

Expr Binary(Op op, Expr a, Expr b) {
  WHET_CHECK(IsBinary(op) && a->type == b->type && Accepts(op, a->type), "operator ",
             static_cast<int>(op), " on ", TypeName(a->type), " and ", TypeName(b->type));
  const Type type = op == Op::kEq || op == Op::kLt || op == Op::kLe ? Type::kBool : a->type;
  return Expr({.op = op, .type = type, .operands = {std::move(a), std::move(b)}});
}

Expr Identity(Op reduction, Type type) {
  if (reduction == Op::kSum) return Literal(type, 0);
  if (reduction == Op::kProduct) return Literal(type, 1);
  const bool lowest = TakesHighest(reduction);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (type == Type::kBool) return IntegerLiteral(type, lowest ? 0 : 1);
  return Literal(type, lowest ? -kInfinity : kInfinity);
}

Op Combiner(Op reduction) {
  if (reduction == Op::kSum) return Op::kAdd;
  if (reduction == Op::kProduct) return Op::kMul;
  if (reduction == Op::kMaximumOf) return Op::kMaximum;
  if (reduction == Op::kMinimumOf) return Op::kMinimum;
  return reduction == Op::kMaxOf ? Op::kMax : Op::kMin;
}

Op KeepingNan(Op op, Type type) {
  if (!IsFloat(type)) return op;
  if (op == Op::kMaxOf) return Op::kMaximumOf;
  if (op == Op::kMinOf) return Op::kMinimumOf;
  if (op == Op::kMax) return Op::kMaximum;
  return op == Op::kMin ? Op::kMinimum : op;
}

bool IsLiteral(const Expr& expr, double value) {
  if (expr->op != Op::kLiteral) return false;
  if (IsFloat(expr->type)) return expr->real == value;
  return RoundInteger(expr->type, Type::kF64, expr->integer) == value;
}

bool IsSumOfProducts(const Expr& expr) {
  return expr->op == Op::kSum && expr->operands[0]->op == Op::kMul;
}

void Visit(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  absl::flat_hash_set<const ExprNode*> seen;
  VisitOnce(expr, visit, seen);
}

Expr Rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rewrite) {
  absl::flat_hash_map<const ExprNode*, Expr> done;
  Visit(expr, [&](const Expr& node) {
    std::vector<Expr> operands;
    operands.reserve(node->operands.size());
    for (const Expr& operand : node->operands) operands.push_back(done.at(operand.get()));
    done.emplace(node.get(), rewrite(WithOperands(node, std::move(operands))));
  });
  return done.at(expr.get());
}

Expr WithOperands(const Expr& expr, std::vector<Expr> operands) {
  if (SameNodes(expr->operands, operands)) return expr;
  ExprNode node = *expr;
  node.operands = std::move(operands);
  return Expr(std::move(node));
}

Expr Substitute(const Expr& expr, const Substitution& substitution) {
  Substitution all = substitution;
  std::set<Var> bound;  // Ordered, so that the fresh variables keep the order of the old.
  Visit(expr, [&](const Expr& node) { bound.insert(node->vars.begin(), node->vars.end()); });
  std::map<Var, Var> fresh;
  for (const Var& var : bound) {
    const Var copy(var.name(), Substitute(var.extent(), substitution));
    fresh.emplace(var, copy);
    all.vars[var] = copy;
  }
  // Not Rewrite: what a node becomes must not be substituted a second time.
  absl::flat_hash_map<const ExprNode*, Expr> done;
  Visit(expr, [&](const Expr& old) {
    ExprNode node = *old;
    for (Expr& operand : node.operands) operand = done.at(operand.get());
    for (Index& index : node.indices) index = Substitute(index, all);
    for (Var& var : node.vars) var = fresh.at(var);
    if (!all.symbols.empty()) {
      for (Extent& extent : node.tensor.shape) extent = Substitute(extent, all);
    }
    if (node.vars.empty() && SameNodes(node.operands, old->operands) &&
        node.indices == old->indices && node.tensor == old->tensor) {
      done.emplace(old.get(), old);
    } else if (node.op == Op::kWhen) {
      done.emplace(old.get(), When(node.indices, node.operands[0], node.operands[1]));
    } else {
      done.emplace(old.get(), Expr(std::move(node)));
    }
  });
  return done.at(expr.get());
}

std::set<Var> FreeVars(const Expr& expr) {
  absl::flat_hash_map<const ExprNode*, std::set<Var>> free;
  Visit(expr, [&](const Expr& node) {
    std::set<Var> vars;
    for (const Index& index : node->indices) index.CollectVars(vars);
    for (const Expr& operand : node->operands) {
      const std::set<Var>& inner = free.at(operand.get());
      vars.insert(inner.begin(), inner.end());
    }
    for (const Var& var : node->vars) vars.erase(var);
    if (node->op == Op::kLookup) {  // The position is outside the variable's scope.
      const std::set<Var>& outer = free.at(node->operands[0].get());
      vars.insert(outer.begin(), outer.end());
    }
    free.emplace(node.get(), std::move(vars));
  });
  return free.at(expr.get());
}

std::vector<Expr> Reads(const Expr& expr) {
  std::vector<Expr> reads;
  Visit(expr, [&](const Expr& node) {
    if (node->op == Op::kRead) reads.push_back(node);
  });
  return reads;
}

}  // namespace whet
