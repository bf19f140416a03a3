// Most operators are monotonic in each operand, apart from a pole or a jump. So the results at the
// ends of the operands' ranges enclose all others, and infinities and NaN need no rules of their
// own.
#include "compiler/ir/reference/error_lanes.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace whet::reference {
namespace {

using Reals = std::array<double, kMaxLanes>;

constexpr Reals kNoErrors = {};

Lanes RealLanes(double* reals) { return {.type = Type::kF64, .reals = reals}; }

// Lanes of any type as doubles, with errors even if they have none.
struct Ranges {
  Ranges(BoundedLanes lanes, int n)
      : exact(lanes.errors == nullptr),
        values(IsFloat(lanes.values.type) ? lanes.values.reals : converted.data()),
        errors(exact ? kNoErrors.data() : lanes.errors) {
    if (!IsFloat(lanes.values.type)) CastLanes(lanes.values, RealLanes(values), n);
  }
  Ranges(const Ranges&) = delete;
  Ranges& operator=(const Ranges&) = delete;

  // The directions in which the values may be off.
  std::span<const double> Signs() const {
    static constexpr std::array kSigns = {-1.0, 1.0};
    return std::span(kSigns).first(exact ? 1 : 2);
  }

  Lanes End(double sign, Reals& scratch, int n) const {
    if (exact) return RealLanes(values);
    for (int i = 0; i < n; ++i) scratch[i] = values[i] + sign * errors[i];
    return RealLanes(scratch.data());
  }

  Reals converted;
  bool exact;
  double* values;
  const double* errors;
};

double LargestFloat(Type type) {
  return type == Type::kF64 ? std::numeric_limits<double>::max()
                            : std::numeric_limits<float>::max();
}

// The distance between two NaNs is 0, and that between a NaN and a number is unbounded.
double Distance(double a, double b) {
  const double distance = std::abs(a - b);
  if (!std::isnan(distance)) return distance;
  return std::isnan(a) == std::isnan(b) ? 0 : kUnbounded;
}

// An integer that may have wrapped, or is too large for a double, could be anything.
double IntegerError(Type type, double lowest, double value, double highest) {
  constexpr double kLargestExact = 0x1p53;
  const bool fits = lowest >= std::max<double>(LowestInteger(type), -kLargestExact) &&
                    highest <= std::min<double>(HighestInteger(type), kLargestExact);
  return fits ? std::max(value - lowest, highest - value) : kUnbounded;
}

// `b` is null for a comparison with zero.
void BoundComparison(const Ranges& a, const Ranges* b, double* errors, int n) {
  for (int i = 0; i < n; ++i) {
    const double error = a.errors[i] + (b != nullptr ? b->errors[i] : 0);
    const double gap = std::abs(a.values[i] - (b != nullptr ? b->values[i] : 0));
    // x == x asks only whether x is NaN.
    const bool close = error > 0 && gap <= error && (b == nullptr || a.values != b->values);
    errors[i] = close || error == kUnbounded ? 1 : 0;
  }
}

// The operator on doubles. Only a cast from a float rounds or saturates.
void ApplyToEnds(const Rounding& rounding, Type from, Lanes a, Lanes b, Reals& out, int n) {
  if (IsUnary(rounding.op)) return UnaryLanes(rounding.op, a, RealLanes(out.data()), n);
  if (IsBinary(rounding.op)) return BinaryLanes(rounding.op, a, b, RealLanes(out.data()), n);
  if (!IsFloat(from) && !IsFloat(rounding.type)) return CastLanes(a, RealLanes(out.data()), n);
  std::array<int64_t, kMaxLanes> integers;
  const Lanes cast = {rounding.type, out.data(), integers.data()};
  CastLanes(a, cast, n);
  CastLanes(cast, RealLanes(out.data()), n);
}

// The range of the results before the operator's own rounding. If they may be either numbers or
// NaN, the range is unbounded.
struct Enclosure {
  Reals lowest;
  Reals highest;
};

WHET_FOR_EACH_CPU void Widen(Enclosure& __restrict range, const double* ends, const double* values,
                             int n) {
  for (int i = 0; i < n; ++i) {
    const double end = ends[i];
    const double lowest = range.lowest[i];
    const double highest = range.highest[i];
    const bool alike = std::isnan(end) == std::isnan(values[i]);
    range.lowest[i] = alike ? std::min(lowest, end) : -kUnbounded;
    range.highest[i] = alike ? std::max(highest, end) : kUnbounded;
  }
}

void Enclose(const Rounding& rounding, Type from, const Ranges& a, const Ranges& b,
             const Ranges& result, Enclosure& range, int n) {
  const bool periodic = rounding.op == Op::kSin || rounding.op == Op::kCos;
  for (int i = 0; i < n; ++i) {
    const double reach = periodic ? a.errors[i] : 0;
    range.lowest[i] = result.values[i] - reach;
    range.highest[i] = result.values[i] + reach;
  }
  if (periodic || (a.exact && b.exact)) return;
  Reals a_scratch;
  Reals b_scratch;
  Reals ends;
  for (const double a_sign : a.Signs()) {
    const Lanes a_end = a.End(a_sign, a_scratch, n);
    for (const double b_sign : b.Signs().first(IsBinary(rounding.op) ? b.Signs().size() : 1)) {
      const Lanes b_end = IsBinary(rounding.op) ? b.End(b_sign, b_scratch, n) : a_end;
      ApplyToEnds(rounding, from, a_end, b_end, ends, n);
      Widen(range, ends.data(), result.values, n);
    }
  }
}

WHET_FOR_EACH_CPU void BoundFloats(const Rounding rounding, const Ranges& a, const Ranges& b,
                                   const double* values, const Enclosure& range,
                                   double* __restrict errors, int n) {
  const double largest = LargestFloat(rounding.type);
  for (int i = 0; i < n; ++i) {
    const double x = FiniteMagnitude(a.values[i]);
    const double y = FiniteMagnitude(b.values[i]);
    const double value = values[i];
    const double size =
        std::max(FiniteMagnitude(range.lowest[i]), FiniteMagnitude(range.highest[i]));
    const bool from_zero = size + std::min(x, y) == 0;
    const double slack = rounding.of_left * x + rounding.of_right * y + rounding.of_result * size +
                         (from_zero ? 0 : rounding.underflow);
    const double lowest = range.lowest[i] - slack;
    const double highest = range.highest[i] + slack;
    const double finite = std::max(-lowest, highest) > largest
                              ? kUnbounded
                              : std::max(value - lowest, highest - value);
    const double infinite = std::max(lowest, -highest) > largest ? 0 : kUnbounded;
    const double nan = lowest < highest ? kUnbounded : 0;
    const double error = std::isnan(value) ? nan : std::isinf(value) ? infinite : finite;
    errors[i] = a.errors[i] + b.errors[i] == kUnbounded ? kUnbounded : error;
  }
}

bool HasPoleOrJump(Op op, double x, double x_error, double y, double y_error) {
  if (op == Op::kPow) return x_error > 0 && std::abs(x) <= x_error;
  if (op == Op::kTan) {  // It rises between its poles.
    return x_error > 1 || std::tan(x - x_error) > std::tan(x + x_error);
  }
  if (y_error > 0 && std::abs(y) <= y_error) return true;
  return op == Op::kRem && x_error + y_error > 0 &&
         std::trunc((std::abs(x) - x_error) / (std::abs(y) + y_error)) <
             std::trunc((std::abs(x) + x_error) / (std::abs(y) - y_error));
}

bool IsWhole(double x, double limit) { return std::abs(x) < limit && x == std::floor(x); }

}  // namespace

void BoundOperator(const Rounding& rounding, BoundedLanes a_lanes, BoundedLanes b_lanes,
                   BoundedLanes out, int n) {
  const Op op = rounding.op;
  const Type from = a_lanes.values.type;
  const Ranges a(a_lanes, n);
  const Ranges b(b_lanes, n);
  if (op == Op::kEq || op == Op::kLt || op == Op::kLe) return BoundComparison(a, &b, out.errors, n);
  if (op == Op::kCast && rounding.type == Type::kBool) {
    return BoundComparison(a, nullptr, out.errors, n);
  }
  const bool divides = op == Op::kDiv || op == Op::kRem;
  if (rounding.type == Type::kBool || (divides && !IsFloat(from)) || IsBitwise(op)) {
    const double most = rounding.type == Type::kBool ? 1 : kUnbounded;
    for (int i = 0; i < n; ++i) out.errors[i] = a.errors[i] + b.errors[i] > 0 ? most : 0;
    return;
  }

  const Ranges result({out.values}, n);
  Enclosure range;
  Enclose(rounding, from, a, b, result, range, n);
  if (!IsFloat(rounding.type)) {
    for (int i = 0; i < n; ++i) {
      const bool certain =
          a.errors[i] + b.errors[i] == 0 || (range.lowest[i] == range.highest[i] && IsFloat(from));
      const double error =
          IntegerError(rounding.type, range.lowest[i], result.values[i], range.highest[i]);
      out.errors[i] = a.errors[i] + b.errors[i] == kUnbounded ? kUnbounded : certain ? 0 : error;
    }
    return;
  }
  BoundFloats(rounding, a, b, result.values, range, out.errors, n);
  for (int i = 0; i < n && (divides || op == Op::kPow || op == Op::kTan); ++i) {
    if (HasPoleOrJump(op, a.values[i], a.errors[i], b.values[i], b.errors[i])) {
      out.errors[i] = kUnbounded;
    }
  }
  for (int i = 0; i < n && rounding.padded; ++i) {
    if (std::isnan(result.values[i]) && (a.values[i] == 0 || b.values[i] == 0)) {
      out.errors[i] = kUnbounded;
    }
  }
  for (int i = 0; i < n && rounding.whole_limit > 0; ++i) {
    if (a.errors[i] + b.errors[i] == 0 && IsWhole(a.values[i], rounding.whole_limit) &&
        IsWhole(b.values[i], rounding.whole_limit) &&
        IsWhole(result.values[i], rounding.whole_limit)) {
      out.errors[i] = 0;
    }
  }
}

void BoundSelect(BoundedLanes condition, BoundedLanes a_lanes, BoundedLanes b_lanes,
                 BoundedLanes out, int n) {
  const double* a_errors = a_lanes.errors != nullptr ? a_lanes.errors : kNoErrors.data();
  const double* b_errors = b_lanes.errors != nullptr ? b_lanes.errors : kNoErrors.data();
  for (int i = 0; i < n; ++i) {
    out.errors[i] = condition.values.integers[i] != 0 ? a_errors[i] : b_errors[i];
  }
  if (condition.errors == nullptr) return;
  const Ranges a(a_lanes, n);
  const Ranges b(b_lanes, n);
  for (int i = 0; i < n; ++i) {
    if (condition.errors[i] == 0) continue;
    out.errors[i] = Distance(a.values[i], b.values[i]) + std::max(a_errors[i], b_errors[i]);
  }
}

void BoundLookup(BoundedLanes position, BoundedLanes body, BoundedLanes out, int n) {
  std::copy_n(body.errors != nullptr ? body.errors : kNoErrors.data(), n, out.errors);
  for (int i = 0; i < n && position.errors != nullptr; ++i) {
    if (position.errors[i] > 0) out.errors[i] = kUnbounded;
  }
}

void ReductionBound::Start(int n) {
  const double identity = Identity(rounding_.op, Type::kF64)->real;
  std::fill_n(errors_.begin(), n, 0);
  std::fill_n(first_.begin(), n, identity);
  std::fill_n(second_.begin(), n, identity);
}

void ReductionBound::Add(BoundedLanes term_lanes, int n) {
  const Ranges term(term_lanes, n);
  for (int i = 0; i < n; ++i) errors_[i] += term.errors[i];
  if (rounding_.op == Op::kSum) {
    for (int i = 0; i < n; ++i) first_[i] += FiniteMagnitude(term.values[i]);
    for (int i = 0; i < n && rounding_.whole_limit > 0; ++i) {
      second_[i] += term.values[i] - std::floor(term.values[i]);
    }
  } else if (rounding_.op == Op::kProduct) {
    for (int i = 0; i < n; ++i) {
      const double size = FiniteMagnitude(term.values[i]) + term.errors[i];
      first_[i] *= size;
      second_[i] *= std::max(size, 1.0);
    }
  } else {
    Reals scratch;
    for (const auto& [sign, total] : {std::pair(-1, first_.data()), {1, second_.data()}}) {
      BinaryLanes(Combiner(rounding_.op), RealLanes(total), term.End(sign, scratch, n),
                  RealLanes(total), n);
    }
  }
}

// In another order, a part of the product may overflow or underflow.
double ReductionBound::ProductError(int lane, double value) const {
  if (!IsFloat(rounding_.type) || std::isnan(value)) return errors_[lane] > 0 ? kUnbounded : 0;
  if (std::isinf(value) || second_[lane] > LargestFloat(rounding_.type) / 2) return kUnbounded;
  return first_[lane] * (1 + rounding_.of_result) - std::abs(value) +
         rounding_.underflow * second_[lane];
}

void ReductionBound::Finish(BoundedLanes out, int n) const {
  const Ranges total({out.values}, n);
  for (int i = 0; i < n; ++i) {
    const double value = total.values[i];
    if (rounding_.op == Op::kSum) {
      out.errors[i] = SumError(rounding_, value, rounding_.of_left * first_[i] + errors_[i],
                               errors_[i] + second_[i] == 0);
    } else if (rounding_.op == Op::kProduct) {
      out.errors[i] = ProductError(i, value);
    } else if (errors_[i] == 0 || errors_[i] == kUnbounded) {
      out.errors[i] = errors_[i];
    } else {
      out.errors[i] = std::max(Distance(first_[i], value), Distance(second_[i], value));
    }
  }
}

double SumError(const Rounding& rounding, double value, double spread, bool whole) {
  if (spread == 0) return 0;
  if (!IsFloat(rounding.type)) {
    return IntegerError(rounding.type, value - spread, value, value + spread);
  }
  if (!(spread < rounding.of_left * LargestFloat(rounding.type))) return kUnbounded;
  if (!std::isfinite(value) || (whole && spread < rounding.of_left * rounding.whole_limit))
    return 0;
  return spread + rounding.of_result * std::abs(value) + rounding.underflow;
}

}  // namespace whet::reference
