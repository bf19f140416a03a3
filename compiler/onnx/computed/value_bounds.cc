#include "compiler/onnx/computed/value_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace whet::importer {
namespace {

constexpr int kMostBoundingSteps = 256;
constexpr double kEndless = std::numeric_limits<double>::infinity();
// Whole numbers are exact up to these.
constexpr double kExactInF32 = 0x1p24;
constexpr double kExactInF64 = 0x1p52;

struct Enclosure {
  double lowest = -kEndless;
  double highest = kEndless;
};

constexpr Enclosure kNotNegative{0, kEndless};

// Moves the ends outwards where they may have been rounded.
Enclosure WithExactEnds(const Enclosure& e, double exact) {
  return {e.lowest < -exact ? -kEndless : std::min(e.lowest, exact),
          e.highest > exact ? kEndless : std::max(e.highest, -exact)};
}

Enclosure Enclose(const Range& range) {
  return WithExactEnds({static_cast<double>(range.lowest), static_cast<double>(range.highest)},
                       kExactInF64);
}

Enclosure AnyValueOf(Type type) {
  if (IsFloat(type) || ByteSize(type) == 8) return {};
  return Enclose({LowestInteger(type), HighestInteger(type)});
}

// What is known of `e` once it has wrapped to an integer type.
Enclosure WrappedTo(Type type, const Enclosure& e) {
  const Enclosure any = AnyValueOf(type);
  const bool fits = e.lowest >= any.lowest && e.highest <= any.highest;
  return fits ? WithExactEnds(e, kExactInF64) : any;
}

Enclosure EitherOf(const Enclosure& a, const Enclosure& b) {
  return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)};
}

Enclosure ProductOf(const Enclosure& a, const Enclosure& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [lowest, highest] =
      std::minmax({times(a.lowest, b.lowest), times(a.lowest, b.highest),
                   times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest};
}

Enclosure TruthOf(bool always, bool never) { return {always ? 1.0 : 0.0, never ? 0.0 : 1.0}; }

Enclosure EncloseCast(Type from, Type to, const Enclosure& e) {
  if (to == Type::kBool) return AnyValueOf(to);
  if (!IsFloat(to) && !IsFloat(from)) return WrappedTo(to, e);
  if (IsHalfFloat(to)) return e.lowest >= 0 ? kNotNegative : Enclosure{};
  if (IsFloat(to)) return WithExactEnds({std::floor(e.lowest), std::ceil(e.highest)}, kExactInF32);
  const Enclosure any = AnyValueOf(to);
  return WithExactEnds({std::clamp(std::trunc(e.lowest), any.lowest, any.highest),
                        std::clamp(std::trunc(e.highest), any.lowest, any.highest)},
                       kExactInF64);
}

// Of floats, only signs survive arithmetic, since it rounds.
Enclosure EncloseReals(Op op, const Enclosure& a, const Enclosure& b) {
  switch (op) {
    case Op::kFloor:
    case Op::kCeil:
    case Op::kRound:
      return {std::floor(a.lowest), std::ceil(a.highest)};
    case Op::kAbs:
    case Op::kExp:
    case Op::kSqrt:
      return kNotNegative;
    case Op::kAdd:
    case Op::kMul:
    case Op::kDiv:
      return a.lowest >= 0 && b.lowest >= 0 ? kNotNegative : Enclosure{};
    default:
      return {};
  }
}

Enclosure EncloseIntegers(Op op, const Enclosure& a, const Enclosure& b) {
  const double size = std::max(-a.lowest, a.highest);
  const double rest = std::max({-b.lowest, b.highest, 1.0}) - 1;
  switch (op) {
    case Op::kNeg:
      return {-a.highest, -a.lowest};
    case Op::kAbs:
      return {0, size};
    case Op::kAdd:
      return {a.lowest + b.lowest, a.highest + b.highest};
    case Op::kSub:
      return {a.lowest - b.highest, a.highest - b.lowest};
    case Op::kMul:
      return ProductOf(a, b);
    case Op::kDiv:
      if (a.lowest < 0 || b.lowest < 0) return {-size, size};
      return {0, std::floor(size / std::max(b.lowest, 1.0))};
    case Op::kRem:
      return {a.lowest < 0 ? -rest : 0, rest};
    case Op::kEq:
      return TruthOf(false, a.highest < b.lowest || b.highest < a.lowest);
    case Op::kLt:
      return TruthOf(a.highest < b.lowest, a.lowest >= b.highest);
    case Op::kLe:
      return TruthOf(a.highest <= b.lowest, a.lowest > b.highest);
    default:
      return {};
  }
}

class Encloser {
 public:
  explicit Encloser(const Builder& builder) : builder_(builder) {}

  Enclosure Of(const Expr& e) {
    // A u64 above the highest i64 has the bits of a negative number.
    if (--steps_left_ < 0 || e->type == Type::kU64) return AnyValueOf(e->type);
    if (e->op == Op::kLiteral) return OfLiteral(e);
    if (e->op == Op::kIndex) return Enclose(NumericBounds(e->indices[0], builder_.ranges()));
    if (e->op == Op::kRead) return OfRead(e);
    if (e->op == Op::kLookup) return Of(e->operands[1]);
    if (IsReduction(e->op)) return OfReduction(e);
    const Enclosure a = Of(e->operands[0]);
    if (e->op == Op::kCast) return EncloseCast(e->operands[0]->type, e->type, a);
    if (e->op == Op::kSelect) {
      if (a.lowest == a.highest) return Of(e->operands[a.lowest == 0 ? 2 : 1]);
      const Enclosure first = Of(e->operands[1]);
      return EitherOf(first, Of(e->operands[2]));
    }
    return OfOperator(e, a, IsUnary(e->op) ? a : Of(e->operands[1]));
  }

 private:
  static Enclosure OfLiteral(const Expr& e) {
    if (!IsFloat(e->type)) return Enclose({e->integer, e->integer});
    return std::isfinite(e->real) ? Enclosure{e->real, e->real} : Enclosure{};
  }

  static Enclosure OfOperator(const Expr& e, const Enclosure& a, const Enclosure& b) {
    if (e->op == Op::kWhen) return EitherOf(a, b);
    if (e->op == Op::kMin || e->op == Op::kMinimum) {
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    }
    if (e->op == Op::kMax || e->op == Op::kMaximum) {
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    }
    if (IsFloat(e->type)) return EncloseReals(e->op, a, b);
    if (IsFloat(e->operands[0]->type)) return AnyValueOf(e->type);
    return WrappedTo(e->type, EncloseIntegers(e->op, a, b));
  }

  Enclosure OfRead(const Expr& read) {
    const Tensor& tensor = read->tensor;
    // Weights may be replaced after compiling.
    if (IsFloat(tensor.type) && builder_.facts(tensor).learned) return {};
    if (!std::ranges::all_of(read->indices, IsTractable)) return AnyValueOf(tensor.type);
    const int64_t offset = Flatten(read->indices, tensor.shape).AsConstant().value_or(-1);
    if (const std::optional<Expr> known = builder_.Known(tensor, offset)) return Of(*known);
    if (const std::optional<Tensor> outer = builder_.Uncaptured(tensor)) {
      return Of(Read(*outer, read->indices));
    }
    const Stage* producer = builder_.Producer(tensor);
    return producer != nullptr ? Of(ElementAt(*producer, read->indices)) : AnyValueOf(tensor.type);
  }

  Enclosure OfReduction(const Expr& e) {
    const Enclosure term = Of(e->operands[0]);
    Extent terms = 1;
    for (const Var& var : e->vars) terms = terms * var.extent();
    const Enclosure count = Enclose(NumericBounds(terms, builder_.ranges()));
    if (TakesHighest(e->op)) return {count.lowest < 1 ? -kEndless : term.lowest, term.highest};
    if (TakesLowest(e->op)) return {term.lowest, count.lowest < 1 ? kEndless : term.highest};
    if (e->op == Op::kSum && !IsFloat(e->type)) return WrappedTo(e->type, ProductOf(term, count));
    const Enclosure result = term.lowest >= 0 ? kNotNegative : Enclosure{};
    return IsFloat(e->type) ? result : WrappedTo(e->type, result);
  }

  const Builder& builder_;
  int steps_left_ = kMostBoundingSteps;
};

}  // namespace

Range ValueBounds(const Builder& builder, const Expr& value) {
  const Enclosure found = Encloser(builder).Of(value);
  const auto whole = [](double end) {
    const auto limit = static_cast<double>(Index::kLimit);
    return static_cast<int64_t>(std::clamp(end, -limit, limit));
  };
  return {whole(found.lowest), whole(found.highest)};
}

}  // namespace whet::importer
