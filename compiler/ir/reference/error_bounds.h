// How far from the reference a correct result may be.
//
// Compiled code may round in other ways than the reference does, and may differ in nothing else. So
// the evaluator can carry a bound beside each value. Operands are exact. Each operation passes on
// the errors of its own operands, and adds this much, in epsilons of its type:
//
//   a + b, a - b     4 * (|a| + |b|)
//   * / sqrt         4 * |result|
//   exp, log, ...    16 * |result|
//   sum of terms t   growth * (8 + sqrt(m) / 2) * sum(|t|)  +  m / 2 * |sum(t)|
//
// m is the number of terms, up to the longest run that may be added without compensation, which is
// 5120 products or 128 other terms. `growth` applies to sums of products. What is added to such a
// sum may be its starting value, and is allowed m / 2 more.
//
// Hence a value does not disturb the results that do not read it, and terms that are all zero give
// zero. An infinity or a NaN has no error, and a comparison, a floor or a cast to an integer has
// one only on the edge of its threshold. On the way to those, whole numbers that give a whole
// number are exact: floor((40 + 1) / 41) is 1.
//
// Terms whose factor is the zero of padding may be left out, so their product with a weight that is
// not finite has no bound.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"

namespace whet {

struct BoundedOutputs {
  Arrays values;
  // Floats, shaped like the values. An output that must be exact has no entry. Infinity means that
  // rounding could give anything, even NaN, as where a divisor may be zero or a sum may overflow.
  Arrays errors;
};

// As Evaluate, for a program without symbols. `growth` is an implementation's (Space::ErrorGrowth).
absl::StatusOr<BoundedOutputs> EvaluateWithErrors(const Program& program, const Arrays& operands,
                                                  double growth = 1);

}  // namespace whet
