// How each operator propagates errors, for n values at once. Part of the reference evaluator.
#pragma once

#include <array>
#include <cmath>
#include <limits>

#include "compiler/ir/reference/lanes.h"
#include "compiler/ir/reference/rounding.h"

namespace whet::reference {

// The largest `n` that the functions here accept.
inline constexpr int kMaxLanes = 256;
// The error of a value that could be anything. A value that is not finite has this error or none.
inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();

inline double FiniteMagnitude(double x) { return std::abs(x) < kUnbounded ? std::abs(x) : 0; }

struct BoundedLanes {
  Lanes values;
  double* errors = nullptr;  // Null if the values are exact.
};

// These fill out.errors, once out.values have been computed.

// For a cast, or a unary or binary operator. With one operand, `b` is `a`.
void BoundOperator(const Rounding& rounding, BoundedLanes a, BoundedLanes b, BoundedLanes out,
                   int n);
void BoundSelect(BoundedLanes condition, BoundedLanes a, BoundedLanes b, BoundedLanes out, int n);
void BoundLookup(BoundedLanes position, BoundedLanes body, BoundedLanes out, int n);

// Accumulates the error bound of a reduction, one term at a time.
class ReductionBound {
 public:
  explicit ReductionBound(const Rounding& rounding) : rounding_(rounding) {}

  void Start(int n);
  void Add(BoundedLanes term, int n);
  void Finish(BoundedLanes out, int n) const;

 private:
  using Row = std::array<double, kMaxLanes>;

  double ProductError(int lane, double value) const;

  Rounding rounding_;
  Row errors_;  // The sum of the terms' errors.
  // Of a sum: the magnitudes, and the fractional parts. Of a product: its greatest magnitude, and
  // that of any part of it. Of a maximum or a minimum: the lowest and the highest that it can be.
  Row first_;
  Row second_;
};

// The error of the sum `value`. `spread` adds up each term's error and rounding.of_left times its
// magnitude, if that is finite. `whole` says that all terms are exact whole numbers.
double SumError(const Rounding& rounding, double value, double spread, bool whole);

}  // namespace whet::reference
