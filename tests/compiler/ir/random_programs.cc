#include "tests/compiler/ir/random_programs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "proto/status.h"

namespace whet {
namespace {

int64_t RoundedDown(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

int64_t AtomAt(const Atom& atom, const Point& point) {
  if (atom.kind == Atom::Kind::kVar) return point.vars.at(atom.id);
  if (atom.kind == Atom::Kind::kSymbol) return point.sizes.at(atom.name);
  const int64_t a = ValueAt(atom.a, point);
  const int64_t b = ValueAt(atom.b, point);
  if (atom.kind == Atom::Kind::kMin) return std::min(a, b);
  if (atom.kind == Atom::Kind::kMax) return std::max(a, b);
  WHET_CHECK(b > 0, "the divisor ", atom.b.ToString());
  return atom.kind == Atom::Kind::kDiv ? RoundedDown(a, b) : a - b * RoundedDown(a, b);
}

Formula Plain(const Index& index) {
  return {index, [=](const Point& point) { return ValueAt(index, point); }, index.ToString()};
}

Formula Combine(char op, const Formula& a, const Formula& b) {
  const auto make = [&](const Index& index, int64_t (*f)(int64_t, int64_t)) {
    return Formula{index, [f, x = a.value, y = b.value](const Point& p) { return f(x(p), y(p)); },
                   Cat("(", a.text, " ", std::string(1, op), " ", b.text, ")")};
  };
  using N = int64_t;
  switch (op) {
    case '+':
      return make(a.index + b.index, [](N x, N y) { return x + y; });
    case '-':
      return make(a.index - b.index, [](N x, N y) { return x - y; });
    case '*':
      return make(a.index * b.index, [](N x, N y) { return x * y; });
    case '/':
      return make(FloorDiv(a.index, b.index), RoundedDown);
    case '%':
      return make(FloorMod(a.index, b.index), [](N x, N y) { return x - y * RoundedDown(x, y); });
    case '<':
      return make(Min(a.index, b.index), [](N x, N y) { return std::min(x, y); });
    default:
      return make(Max(a.index, b.index), [](N x, N y) { return std::max(x, y); });
  }
}

std::vector<Type> AllTypes() {
  std::vector<Type> types(kTypeCount);
  for (int i = 0; i < kTypeCount; ++i) types[i] = static_cast<Type>(i);
  return types;
}

// Literals stand for values, since making one rounds or wraps to its type.
Expr ApplyReal(Op op, Type type, double a, double b) {
  const std::map<Op, double> results = {{Op::kNeg, -a},
                                        {Op::kAbs, std::abs(a)},
                                        {Op::kFloor, floor(a)},
                                        {Op::kCeil, ceil(a)},
                                        {Op::kRound, rint(a)},
                                        {Op::kSqrt, sqrt(a)},
                                        {Op::kExp, exp(a)},
                                        {Op::kExpm1, expm1(a)},
                                        {Op::kLog, log(a)},
                                        {Op::kLog1p, log1p(a)},
                                        {Op::kTanh, tanh(a)},
                                        {Op::kAtan, atan(a)},
                                        {Op::kTan, tan(a)},
                                        {Op::kErf, erf(a)},
                                        {Op::kErfc, erfc(a)},
                                        {Op::kSin, sin(a)},
                                        {Op::kCos, cos(a)},
                                        {Op::kAdd, a + b},
                                        {Op::kSub, a - b},
                                        {Op::kMul, a * b},
                                        {Op::kDiv, a / b},
                                        {Op::kRem, fmod(a, b)},
                                        {Op::kMin, b < a ? b : a},
                                        {Op::kMax, a < b ? b : a},
                                        {Op::kMinimum, b < a || std::isnan(b) ? b : a},
                                        {Op::kMaximum, a < b || std::isnan(b) ? b : a},
                                        {Op::kPow, pow(a, b)},
                                        {Op::kEq, a == b},
                                        {Op::kLt, a < b},
                                        {Op::kLe, a <= b}};
  return Literal(type, results.at(op));
}

Expr ApplyInteger(Op op, Type type, __int128_t a, __int128_t b) {
  const int width = 8 * ByteSize(type);
  const bool shifts = b >= 0 && b < width;
  const __uint128_t bits = a & ((__int128_t{1} << width) - 1);
  const std::map<Op, __int128_t> results = {{Op::kNeg, -a},
                                            {Op::kAbs, a < 0 ? -a : a},
                                            {Op::kNot, a == 0},
                                            {Op::kAdd, a + b},
                                            {Op::kSub, a - b},
                                            {Op::kMul, static_cast<__uint128_t>(a) * b},
                                            {Op::kDiv, b == 0 ? 0 : a / b},
                                            {Op::kRem, b == 0 ? 0 : a % b},
                                            {Op::kMin, std::min(a, b)},
                                            {Op::kMax, std::max(a, b)},
                                            {Op::kEq, a == b},
                                            {Op::kLt, a < b},
                                            {Op::kLe, a <= b},
                                            {Op::kAnd, a & b},
                                            {Op::kOr, a | b},
                                            {Op::kBitAnd, a & b},
                                            {Op::kBitOr, a | b},
                                            {Op::kBitXor, a ^ b},
                                            {Op::kShiftLeft, shifts ? bits << b : 0},
                                            {Op::kShiftRight, shifts ? bits >> b : 0}};
  return IntegerLiteral(type, static_cast<int64_t>(results.at(op)));
}

__int128_t WholeValueOf(const Expr& literal) {
  if (literal->type == Type::kU64) return static_cast<uint64_t>(literal->integer);
  return literal->integer;
}

Expr Apply(Op op, Type type, const Expr& a, const Expr& b) {
  return IsFloat(a->type) ? ApplyReal(op, type, a->real, b->real)
                          : ApplyInteger(op, type, WholeValueOf(a), WholeValueOf(b));
}

Expr ReadAt(const ExprNode& read, const Array& array, const Point& point) {
  int64_t offset = 0;
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const int64_t index = ValueAt(read.indices[d], point);
    WHET_CHECK(index >= 0 && index < array.shape()[d], "a read leaves ", read.tensor.name);
    offset = offset * array.shape()[d] + index;
  }
  return IsFloat(read.type) ? Literal(read.type, array.GetReal(offset))
                            : IntegerLiteral(read.type, array.GetInteger(offset));
}

Expr ElementOf(const Expr& expr, const Arrays& tensors, const Point& point) {
  const auto operand = [&](size_t i) { return ElementOf(expr->operands[i], tensors, point); };
  const Op op = expr->op;
  if (op == Op::kLiteral) return expr;
  if (op == Op::kIndex) return IntegerLiteral(Type::kI64, ValueAt(expr->indices[0], point));
  if (op == Op::kRead) return ReadAt(*expr, tensors.at(expr->tensor.name), point);
  if (op == Op::kCast) return Cast(expr->type, operand(0));
  if (op == Op::kSelect) return operand(operand(0)->integer != 0 ? 1 : 2);
  if (op == Op::kWhen) {
    const auto holds = [&](const Index& index) { return ValueAt(index, point) >= 0; };
    return operand(std::ranges::all_of(expr->indices, holds) ? 0 : 1);
  }
  if (op == Op::kLookup) {
    Point inner = point;
    inner.vars[expr->vars[0].id()] = operand(0)->integer;
    return ElementOf(expr->operands[1], tensors, inner);
  }
  if (!IsReduction(op)) return Apply(op, expr->type, operand(0), operand(IsUnary(op) ? 0 : 1));
  const Type wide = IsFloat(expr->type) ? Type::kF64 : expr->type;
  Expr total = Identity(op, wide);
  ForEachPoint(expr->vars, point, [&](const Point& inner) {
    total = Apply(Combiner(op), wide, total, ElementOf(expr->operands[0], tensors, inner));
  });
  return Cast(expr->type, total);
}

}  // namespace

int64_t ValueAt(const Index& index, const Point& point) {
  int64_t sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& atom : term.factors) product *= AtomAt(*atom, point);
    sum += product;
  }
  return sum;
}

void ForEachPoint(std::span<const Var> vars, Point point,
                  const std::function<void(const Point&)>& visit) {
  if (vars.empty()) return visit(point);
  for (int64_t i = 0; i < ValueAt(vars[0].extent(), point); ++i) {
    point.vars[vars[0].id()] = i;
    ForEachPoint(vars.subspan(1), point, visit);
  }
}

Formula RandomSource::MakeFormula(const std::vector<Var>& vars,
                                  const std::vector<std::string>& symbols, int depth) {
  const auto positive = [&] {
    if (symbols.empty() || Between(0, 2) > 0) return Plain(OneOf<int>({1, 2, 2, 3, 4, 4, 6, 8}));
    return Plain(Index::Symbol(OneOf(symbols)) * Between(1, 2) + OneOf<int>({0, 0, 1}));
  };
  if (depth == 0) {
    const int64_t choice = Between(0, 5);
    if (choice == 0) return positive();
    return Plain(choice == 1 || vars.empty() ? Index(Between(-5, 9)) : Index(OneOf(vars)));
  }
  const Formula a = MakeFormula(vars, symbols, depth - 1);
  const char op = OneOf<char>({'+', '+', '+', '-', '*', '*', '/', '/', '%', '%', '<', '>'});
  const bool scaling = op == '/' || op == '%' || (op == '*' && Between(0, 5) > 0);
  return Combine(
      op, a,
      scaling ? positive() : MakeFormula(vars, symbols, static_cast<int>(Between(0, depth - 1))));
}

// Made in either order, so that ids do not follow the text.
std::vector<Var> RandomSource::MakeVars(const Shape& extents) {
  const bool backwards = Between(0, 1) == 0;
  std::vector<Var> vars;
  for (size_t i = 0; i < extents.size(); ++i) {
    const auto name = OneOf<std::string>({"i", "i", "i_1", "k", "N", "t1", "a b", "inf", "where"});
    vars.emplace_back(name, extents[backwards ? extents.size() - 1 - i : i]);
  }
  if (backwards) std::ranges::reverse(vars);
  return vars;
}

Shape RandomSource::MakeShape(int64_t lowest_rank) {
  Shape shape(Between(lowest_rank, 2));
  const Index n = Index::Symbol("N");
  for (Extent& extent : shape) extent = OneOf<Extent>({1, 2, 3, 4, n, n + 1});
  return shape;
}

Expr RandomSource::MakeLeaf(const std::vector<Var>& vars, Type type) {
  using Limits = std::numeric_limits<double>;
  const int64_t choice = Between(0, 7);
  if (choice == 0) {
    return Literal(type, OneOf<double>({0, -0.0, 1, -2, 0.1, 1e-42, 3e38, 65504, -1e19,
                                        Limits::infinity(), Limits::quiet_NaN()}));
  }
  if (choice == 1) return Cast(type, IndexValue(MakeFormula(vars, {"N"}, 2).index));
  const Tensor tensor = OneOf(tensors_);
  std::vector<Index> indices;
  for (const Extent& extent : tensor.shape) {
    const Index index = MakeFormula(vars, {"N"}, static_cast<int>(Between(0, 2))).index;
    indices.push_back(choice < 5 ? FloorMod(index, extent) : index);
  }
  return Cast(type, choice < 5 ? Read(tensor, indices)
                               : PaddedRead(tensor, indices, Literal(tensor.type, 7)));
}

Expr RandomSource::MakeBinder(std::vector<Var> vars, Type type, int depth) {
  const Op op = OneOf<Op>({Op::kLookup, Op::kSum, Op::kProduct, Op::kMaxOf, Op::kMinOf});
  const Expr position = Cast(Type::kI32, MakeExpr(vars, Type::kBool, 0));
  const std::vector<Var> bound = MakeVars(op == Op::kLookup ? Shape{2} : MakeShape(1));
  vars.insert(vars.end(), bound.begin(), bound.end());
  const std::vector<Expr> outside = in_scope_;
  const Expr body = MakeExpr(vars, type, depth);
  in_scope_ = outside;
  if (op == Op::kLookup) return Lookup(bound[0], position, body);
  if (!Accepts(op, type)) return MakeExpr({vars.begin(), vars.end() - std::ssize(bound)}, type, 0);
  // The evaluator may fuse a sum with a product under it, which the naive one does not.
  Expr reduction =
      Reduce(op, bound,
             body->op == Op::kMul || body->op == Op::kSum ? Binary(Op::kMin, body, body) : body);
  if (Between(0, 3) > 0) return reduction;
  return Binary(Op::kMax, reduction, Reduce(Op::kMaxOf, bound, body));
}

Expr RandomSource::MakeFresh(const std::vector<Var>& vars, Type type, int depth) {
  if (depth == 0) return MakeLeaf(vars, type);
  const auto below = [&](Type wanted) { return MakeExpr(vars, wanted, depth - 1); };
  const int64_t choice = Between(0, 9);
  if (choice < 2) return MakeBinder(vars, type, depth - 1);
  if (choice < 4) {
    const Expr a = below(type);
    const Expr b = below(type);
    if (choice == 2) return Select(below(Type::kBool), a, b);
    return When({MakeFormula(vars, {"N"}, 2).index, MakeFormula(vars, {"N"}, 1).index}, a, b);
  }
  const auto op = static_cast<Op>(Between(static_cast<int>(choice < 6 ? Op::kNeg : Op::kAdd),
                                          static_cast<int>(Op::kShiftRight)));
  Type operands = type;
  while (!Accepts(op, operands)) operands = OneOf(AllTypes());
  const Expr a = below(operands);
  return Cast(type, IsUnary(op) ? Unary(op, a) : Binary(op, a, below(operands)));
}

Expr RandomSource::MakeExpr(const std::vector<Var>& vars, Type type, int depth) {
  if (!in_scope_.empty() && Between(0, 5) == 0) return Cast(type, OneOf(in_scope_));
  const Expr fresh = MakeFresh(vars, type, depth);
  return in_scope_.emplace_back(fresh);
}

Program RandomSource::MakeProgram() {
  Program program;
  tensors_.clear();
  for (const char* name : {"input", "nan", "/a \"b\"\\\n\xC3\xA9", "i"}) {
    tensors_.push_back({name, OneOf(AllTypes()), MakeShape(0)});
    program.operands.push_back({.tensor = tensors_.back(), .constant = Between(0, 1) == 0});
    if (Between(0, 3) == 0) program.operands.back().values = {-0.1, 1e30};
  }
  for (const char* name : {"", "output", "Y"}) {
    const Tensor tensor{name, OneOf(AllTypes()), MakeShape(0)};
    const std::vector<Var> axes = MakeVars(tensor.shape);
    in_scope_.clear();
    program.stages.push_back({tensor, axes, MakeExpr(axes, tensor.type, 3)});
    tensors_.push_back(tensor);
  }
  program.outputs = OneOf<std::vector<std::string>>({{"Y"}, {"", "Y"}, {"Y", "output", ""}});
  return program;
}

Arrays RandomSource::MakeOperands(const Program& program, const Sizes& sizes) {
  Arrays arrays;
  for (const Operand& operand : program.operands) {
    Array array(operand.tensor.type, Evaluate(operand.tensor.shape, sizes));
    const int64_t lowest = ByteSize(array.type()) > 1 && !IsSigned(array.type()) ? 0 : -9;
    for (int64_t i = 0; i < array.size(); ++i) array.SetInteger(i, Between(lowest, 9));
    arrays.emplace(operand.tensor.name, array);
  }
  return arrays;
}

Arrays EvaluateNaively(const Program& program, Arrays tensors, const Sizes& sizes) {
  for (const Stage& stage : program.stages) {
    Array array(stage.tensor.type, Evaluate(stage.tensor.shape, sizes));
    int64_t offset = 0;
    ForEachPoint(stage.axes, {.sizes = sizes}, [&](const Point& point) {
      const Expr value = ElementOf(stage.body, tensors, point);
      if (IsFloat(array.type())) {
        array.SetReal(offset++, value->real);
      } else {
        array.SetInteger(offset++, value->integer);
      }
    });
    tensors.emplace(stage.tensor.name, array);
  }
  std::erase_if(tensors, [&](const auto& entry) { return !program.IsOutput(entry.first); });
  return tensors;
}

testing::AssertionResult SameArrays(const Arrays& actual, const Arrays& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "other outputs";
  for (const auto& [name, want] : expected) {
    const Array& got = actual.at(name);
    if (got.type() != want.type() || got.shape() != want.shape()) {
      return testing::AssertionFailure() << name << " has another type or shape";
    }
    for (int64_t i = 0; i < want.size(); ++i) {
      const double x = got.GetReal(i);
      const double y = want.GetReal(i);
      if (IsFloat(want.type()) ? x == y || (std::isnan(x) && std::isnan(y))
                               : got.GetInteger(i) == want.GetInteger(i)) {
        continue;
      }
      return testing::AssertionFailure() << name << "[" << i << "] is " << x << ", not " << y;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace whet
