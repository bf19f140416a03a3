// Keeps the error of a paired inner product in proportion to the terms that it sums.
//
// A pair adds data to weights, so both are first scaled to one root mean square: the columns by
// powers of two in prepack, and the rows at run time. The rounding error is then in proportion to
// the product of the two norms, and to the surplus, which passes through the accumulator. That is
// wrong for a result whose terms are far smaller: one where the large values meet small weights.
//
// With both root mean squares at 1, and for any t, the mean magnitude of the terms is at least
//
//   t * mean(|a|) - sqrt(mean(max(t - |b|, 0)^2))
//
// however the values and weights meet. One part of that belongs to the row and one to the column,
// as with the surplus. So each row gets a margin and each column a need, and a register tile takes
// pairs only if its least margin is no less than its greatest need. Any other tile takes plain
// terms, from the unscaled data and the same weights.
#pragma once

#include <string>
#include <vector>

#include "compiler/schedule/implementations/implementation.h"

namespace whet {

// Where a tile passes, its error is at most so many times that of a plain sum.
inline constexpr double kPairedErrorGrowth = 64;

// Stages for prepack. A column is a position in all but the first dimension of the weights.
struct PairedColumns {
  enum Fact : uint8_t { kUnit, kSurplus, kNeed, kFactCount };

  // The last is the scaled weights. Times their column's unit they are exactly the original ones.
  std::vector<Stage> scaling;
  // These follow `scaling`. The last is [fact, column...].
  std::vector<Stage> facts;
};

// `weights` is f32, with a fixed shape of [terms, column...]. The names of all stages start with
// its name.
PairedColumns ScaleColumns(const Program& program, const Stage& weights);

// What is computed at run time. The expressions are reads, in terms of the stage's axes.
struct PairedRows {
  Stage sums;     // [kind, row...]
  Stage factors;  // [kind, row...]
  Expr scale;     // For the data.
  Expr surplus;
  Expr unit;  // What turns a sum over the scaled data into one over the original.
  Expr margin;
};

PairedRows ScaleRows(const Program& program, const Stage& stage, const Pairing& pairing);

}  // namespace whet
