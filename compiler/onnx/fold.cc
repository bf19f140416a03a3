#include "compiler/onnx/fold.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/onnx/shapes.h"

namespace whet::importer {
namespace {

constexpr int64_t kMostFoldedElements = 128;
constexpr int kMostFoldingSteps = 8192;
constexpr int kMaxReadDepth = 8;
constexpr int64_t kLargestDenominator = 1024;

using Folded = std::optional<Expr>;

// Sizes pass through floats on their way to a Resize, as in floor(float(height) * 0.5).
struct Ratio {
  Index numerator;
  int64_t denominator = 1;
};

std::optional<Ratio> RatioOfReal(double value) {
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (scaled == std::floor(scaled) && std::abs(scaled) < 0x1p53) {
      return Ratio{static_cast<int64_t>(scaled), denominator};
    }
  }
  return std::nullopt;
}

// The inverse of FromRatio.
std::optional<Ratio> AsRatio(const Expr& known) {
  if (known->op == Op::kLiteral) {
    if (known->type == Type::kU64 && known->integer < 0) return std::nullopt;
    return IsFloat(known->type) ? RatioOfReal(known->real) : Ratio{known->integer};
  }
  if (known->op == Op::kIndex) return Ratio{known->indices[0]};
  std::optional<Ratio> ratio = AsRatio(known->operands[0]);
  if (ratio && known->op == Op::kDiv) {
    ratio->denominator = static_cast<int64_t>(known->operands[1]->real);
  }
  return ratio;
}

Folded FromRatio(Type type, const Ratio& ratio) {
  const bool wide = ByteSize(type) >= 4;
  if (!wide || !IsTractable(ratio.numerator) || ratio.denominator > kLargestDenominator) {
    return std::nullopt;
  }
  if (!IsSigned(type) && !ProveNonNegative(ratio.numerator)) return std::nullopt;
  if (ratio.denominator == 1) return Number(type, ratio.numerator);
  const auto denominator = static_cast<double>(ratio.denominator);
  if (ratio.numerator.is_constant()) {
    return Literal(type, static_cast<double>(ratio.numerator.constant_term()) / denominator);
  }
  return Number(type, ratio.numerator) / Literal(type, denominator);
}

Expr BoolLiteral(bool value) { return IntegerLiteral(Type::kBool, value ? 1 : 0); }

// The operators that mean the same for integers and floats.
template <typename T>
Folded FoldOrdering(Op op, const Expr& a, const Expr& b, T x, T y) {
  switch (op) {
    case Op::kMin:
      return y < x ? b : a;
    case Op::kMax:
      return x < y ? b : a;
    case Op::kEq:
      return BoolLiteral(x == y);
    case Op::kLt:
      return BoolLiteral(x < y);
    case Op::kLe:
      return BoolLiteral(x <= y);
    default:
      return std::nullopt;
  }
}

// In these three, `b` repeats `a` for a unary operator.
Folded FoldReals(Op op, const Expr& a, const Expr& b) {
  const double x = a->real;
  const double y = b->real;
  switch (op) {
    case Op::kNeg:
      return Like(a, -x);
    case Op::kAbs:
      return Like(a, std::abs(x));
    case Op::kFloor:
      return Like(a, std::floor(x));
    case Op::kCeil:
      return Like(a, std::ceil(x));
    case Op::kRound:
      return Like(a, std::nearbyint(x));
    case Op::kSqrt:
      return Like(a, std::sqrt(x));
    case Op::kAdd:
      return Like(a, x + y);
    case Op::kSub:
      return Like(a, x - y);
    case Op::kMul:
      return Like(a, x * y);
    case Op::kDiv:
      return Like(a, x / y);
    case Op::kRem:
      return Like(a, std::fmod(x, y));
    case Op::kPow:
      return Like(a, std::pow(x, y));
    case Op::kMinimum:
      return y < x || std::isnan(y) ? b : a;
    case Op::kMaximum:
      return x < y || std::isnan(y) ? b : a;
    default:
      return FoldOrdering(op, a, b, x, y);
  }
}

Folded FoldIntegers(Op op, const Expr& a, const Expr& b) {
  const int64_t x = a->integer;
  const int64_t y = b->integer;
  const auto u = static_cast<uint64_t>(x);
  const auto v = static_cast<uint64_t>(y);
  const bool is_signed = IsSigned(a->type);
  const auto width = static_cast<uint64_t>(8) * ByteSize(a->type);
  const auto wrap = [&](uint64_t bits) {
    return IntegerLiteral(a->type, static_cast<int64_t>(bits));
  };
  switch (op) {
    case Op::kNeg:
      return wrap(-u);
    case Op::kAbs:
      return wrap(x < 0 && is_signed ? -u : u);
    case Op::kNot:
      return BoolLiteral(x == 0);
    case Op::kAnd:
    case Op::kBitAnd:
      return wrap(u & v);
    case Op::kOr:
    case Op::kBitOr:
      return wrap(u | v);
    case Op::kBitXor:
      return wrap(u ^ v);
    case Op::kShiftLeft:
      return wrap(v < width ? u << v : 0);
    case Op::kShiftRight:
      return wrap(v < width ? (u & (UINT64_MAX >> (64 - width))) >> v : 0);
    case Op::kAdd:
      return wrap(u + v);
    case Op::kSub:
      return wrap(u - v);
    case Op::kMul:
      return wrap(u * v);
    case Op::kDiv:
      if (!is_signed) return wrap(v == 0 ? 0 : u / v);
      return y == 0 || y == -1 ? wrap(u * v) : wrap(x / y);
    case Op::kRem:
      if (!is_signed) return wrap(v == 0 ? 0 : u % v);
      return y == 0 || y == -1 ? wrap(0) : wrap(x % y);
    default:
      return is_signed ? FoldOrdering(op, a, b, x, y) : FoldOrdering(op, a, b, u, v);
  }
}

// Whether `a op b` for a comparison, given b - a.
Folded FoldComparison(Op op, const Index& gap, const SymbolRanges& ranges) {
  const auto holds = [&](const Index& index) { return ProveNonNegative(index, ranges); };
  if (op == Op::kEq) {
    if (gap == 0) return BoolLiteral(true);
    return holds(gap - 1) || holds(-gap - 1) ? Folded(BoolLiteral(false)) : std::nullopt;
  }
  const Index slack = op == Op::kLt ? gap - 1 : gap;
  if (holds(slack)) return BoolLiteral(true);
  return holds(-slack - 1) ? Folded(BoolLiteral(false)) : std::nullopt;
}

// Integers truncate, and give 0 where they divide by 0.
Folded DivideIntegers(Op op, Type type, const Index& x, const Index& y,
                      const SymbolRanges& ranges) {
  if (!ProveNonNegative(y, ranges)) return std::nullopt;
  const Index defined = Least(y, 1, ranges);
  if (const std::optional<Extent> exact = DivideExactly(x, y)) {
    return FromRatio(type, {op == Op::kDiv ? *exact * defined : 0});
  }
  const auto divide = [&](const Index& dividend) {
    return (op == Op::kDiv ? FloorDiv : FloorMod)(Greatest(dividend, 0, ranges),
                                                  Greatest(y, 1, ranges));
  };
  const Index below = ProveNonNegative(x, ranges) ? 0 : divide(-x);
  return FromRatio(type, {(divide(x) - below) * defined});
}

Folded DivideSymbols(Op op, Type type, const Index& x, const Index& y, const SymbolRanges& ranges) {
  if (!IsFloat(type)) return DivideIntegers(op, type, x, y, ranges);
  if (!ProveNonNegative(y - 1, ranges)) return std::nullopt;
  if (const std::optional<Extent> exact = DivideExactly(x, y)) {
    return FromRatio(type, {op == Op::kDiv ? *exact : 0});
  }
  if (op == Op::kRem || !y.is_constant()) return std::nullopt;
  return FromRatio(type, {x, y.constant_term()});
}

// A float such as n / 3 has been rounded. That makes no difference to the floor of a result that is
// whole only if n / 3 was exact. But n / 49 * 49 can be just under n.
bool MayMissAWholeNumber(Op op, const Ratio& a, const Ratio& b) {
  const auto is_exact = [](const Ratio& r) { return std::has_single_bit<uint64_t>(r.denominator); };
  const auto only_shifts = [](const Ratio& r) {
    return std::has_single_bit<uint64_t>(std::abs(r.numerator.AsConstant().value_or(0)));
  };
  if (!IsBinary(op) || (is_exact(a) && is_exact(b))) return false;
  if (!is_exact(a) && !is_exact(b)) return op >= Op::kAdd && op <= Op::kRem;
  if (op == Op::kMul) return !only_shifts(is_exact(a) ? a : b);
  return (op == Op::kDiv || op == Op::kRem) && !is_exact(b);
}

Folded FoldSymbols(Op op, const Expr& a, const Expr& b, const SymbolRanges& ranges) {
  const std::optional<Ratio> left = AsRatio(a);
  const std::optional<Ratio> right = AsRatio(b);
  if (!left || !right || left->numerator.overflowed() || right->numerator.overflowed()) {
    return std::nullopt;
  }
  if (MayMissAWholeNumber(op, *left, *right)) return std::nullopt;
  const Type type = a->type;
  const auto& [numerator, denominator] = *left;
  const int64_t common = denominator * right->denominator;
  const Index x = numerator * right->denominator;
  const Index y = right->numerator * denominator;
  switch (op) {
    case Op::kNeg:
      return FromRatio(type, {-numerator, denominator});
    case Op::kAbs:
      return FromRatio(type, {Greatest(numerator, -numerator, ranges), denominator});
    case Op::kFloor:
      return FromRatio(type, {FloorDiv(numerator, denominator)});
    case Op::kCeil:
      return FromRatio(type, {CeilDiv(numerator, denominator)});
    case Op::kAdd:
      return FromRatio(type, {x + y, common});
    case Op::kSub:
      return FromRatio(type, {x - y, common});
    case Op::kMul:
      return FromRatio(type, {numerator * right->numerator, common});
    case Op::kDiv:
    case Op::kRem:
      return DivideSymbols(op, type, x, y, ranges);
    case Op::kMin:
    case Op::kMinimum:
      return FromRatio(type, {Least(x, y, ranges), common});
    case Op::kMax:
    case Op::kMaximum:
      return FromRatio(type, {Greatest(x, y, ranges), common});
    case Op::kEq:
    case Op::kLt:
    case Op::kLe:
      return FoldComparison(op, y - x, ranges);
    default:
      return std::nullopt;
  }
}

class Folder {
 public:
  Folder(const ElementDefinition& definition, const SymbolRanges& ranges)
      : definition_(definition), ranges_(ranges) {}

  // Appends the value of `body` at every position of `vars`.
  bool FoldAll(std::span<const Var> vars, const Expr& body, std::vector<Expr>& values) {
    if (vars.empty()) {
      const Folded value = Fold(body);
      if (value) values.push_back(*value);
      return value.has_value();
    }
    const std::optional<int64_t> extent = vars[0].extent().AsConstant();
    if (!extent) return false;
    for (int64_t i = 0; i < *extent; ++i) {
      position_.vars[vars[0]] = i;
      if (!FoldAll(vars.subspan(1), body, values)) return false;
    }
    return true;
  }

  Folded Fold(const Expr& expr) {
    if (--steps_left_ < 0) return std::nullopt;
    if (expr->op == Op::kLiteral) return expr;
    if (expr->op == Op::kIndex) return FromRatio(expr->type, {AtCurrentPosition(expr->indices[0])});
    if (expr->op == Op::kRead) return FoldRead(expr);
    if (expr->op == Op::kWhen) return FoldWhen(expr);
    if (IsReduction(expr->op)) return FoldReduction(expr);
    const Folded a = Fold(expr->operands[0]);
    if (!a) return std::nullopt;
    if (expr->op == Op::kCast) return Convert(expr->type, *a);
    if (expr->op == Op::kSelect) return Fold(expr->operands[IsLiteral(*a, 0) ? 2 : 1]);
    if (expr->op == Op::kLookup) return FoldLookup(expr, *a);
    const Folded b = IsUnary(expr->op) ? a : Fold(expr->operands[1]);
    return b ? Apply(expr->op, *a, *b) : std::nullopt;
  }

 private:
  Index AtCurrentPosition(const Index& index) const { return Substitute(index, position_); }

  Folded Apply(Op op, const Expr& a, const Expr& b) const {
    if (a->op != Op::kLiteral || b->op != Op::kLiteral) return FoldSymbols(op, a, b, ranges_);
    return IsFloat(a->type) ? FoldReals(op, a, b) : FoldIntegers(op, a, b);
  }

  Folded Convert(Type type, const Expr& value) const {
    if (value->op == Op::kLiteral) return Cast(type, value);
    const std::optional<Ratio> ratio = AsRatio(value);
    if (!ratio) return std::nullopt;
    if (IsFloat(type) || ratio->denominator == 1) return FromRatio(type, *ratio);
    return DivideSymbols(Op::kDiv, type, ratio->numerator, ratio->denominator, ranges_);
  }

  Folded FoldRead(const Expr& read) {
    Indices at;
    for (const Index& index : read->indices) at.push_back(AtCurrentPosition(index));
    if (depth_ == kMaxReadDepth || !std::ranges::all_of(at, IsTractable)) return std::nullopt;
    const Folded element = definition_(read->tensor, at);
    if (!element) return std::nullopt;
    ++depth_;
    Folded value = Fold(*element);
    --depth_;
    return value;
  }

  Folded FoldWhen(const Expr& when) {
    for (const Index& condition : when->indices) {
      const Folded holds = FoldComparison(Op::kLe, AtCurrentPosition(condition), ranges_);
      if (!holds) return std::nullopt;
      if (IsLiteral(*holds, 0)) return Fold(when->operands[1]);
    }
    return Fold(when->operands[0]);
  }

  Folded FoldLookup(const Expr& lookup, const Expr& position) {
    const Var& var = lookup->vars[0];
    if (position->op != Op::kLiteral || position->integer < 0 ||
        position->integer >= var.extent().AsConstant().value_or(0)) {
      return std::nullopt;
    }
    position_.vars[var] = position->integer;
    return Fold(lookup->operands[1]);
  }

  Folded FoldReduction(const Expr& reduction) {
    std::vector<Expr> terms;
    if (!FoldAll(reduction->vars, reduction->operands[0], terms)) return std::nullopt;
    if (terms.empty()) return Identity(reduction->op, reduction->type);
    Folded total = terms[0];
    for (size_t i = 1; total && i < terms.size(); ++i) {
      total = Apply(Combiner(reduction->op), *total, terms[i]);
    }
    return total;
  }

  const ElementDefinition& definition_;
  const SymbolRanges& ranges_;
  Substitution position_;
  int steps_left_ = kMostFoldingSteps;
  int depth_ = 0;
};

}  // namespace

std::optional<std::vector<Expr>> FoldStage(const Stage& stage, const ElementDefinition& definition,
                                           const SymbolRanges& ranges) {
  std::vector<Expr> elements;
  const std::optional<int64_t> count = ElementCount(stage.tensor.shape).AsConstant();
  if (!count || *count > kMostFoldedElements) return std::nullopt;
  if (*count > 0 && !Folder(definition, ranges).FoldAll(stage.axes, stage.body, elements)) {
    return std::nullopt;
  }
  return elements;
}

std::optional<Expr> FoldElement(const Expr& element, const ElementDefinition& definition,
                                const SymbolRanges& ranges) {
  return Folder(definition, ranges).Fold(element);
}

std::optional<Extent> AsExtent(const Expr& element) {
  const std::optional<Ratio> ratio = AsRatio(element);
  if (!ratio || ratio->denominator != 1) return std::nullopt;
  return ratio->numerator;
}

std::optional<Extent> ScaleExtent(const Extent& extent, double factor) {
  const std::optional<Ratio> ratio = RatioOfReal(factor);
  if (!ratio) return std::nullopt;
  return FloorDiv(extent * ratio->numerator, ratio->denominator);
}

}  // namespace whet::importer
