// Paired inner products (Winograd, "A New Algorithm for Inner Product", 1968):
//
//   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
//
// The last two terms are the surplus. One belongs to the row and one to the column, so in a matrix
// product they cost next to nothing, and two additions take the place of one multiply-add. Some
// cores have adders that a plain product leaves idle. A pair and then a plain term keep both kinds
// of unit equally busy, and take three terms in the time of two, as far as the loads keep up.
//
// A tile holds two of each weight, and two sums of a weight and a value. With 16 registers that
// leaves room for only 4 rows of 2 vectors, whose loads then set the pace. So a tile of three rows
// is chained: it adds the first row's values to the weights in place, and then the differences from
// row to row. That fits 3 vectors.
//
// The price is a scaled copy of the rows, a smaller register tile, and a few operations for each
// result. So it stops paying with short sums, few columns, or so few rows that fetching the weights
// sets the pace.
#pragma once

#include <optional>

#include "compiler/schedule/contraction.h"

namespace whet {

// The terms of a sum are taken in groups of so many: a pair, and then plain ones. Those after the
// last whole group are plain too.
inline constexpr int kPairedGroup = 3;

// A register tile with fewer accumulators gains nothing from pairs, and takes none.
inline constexpr int kFewestPairedSums = 6;

inline constexpr int kChainedRows = 3;

// StageSchedule::block for so many terms, as pairs take it: in whole groups and whole vectors of 8.
inline int PairedBlock(int block, int64_t terms) {
  constexpr int kUnit = 8 * kPairedGroup;
  const int rounded = (block + kUnit - 1) / kUnit * kUnit;
  return rounded < terms ? rounded : 0;
}

// Says that a stage's main reduction, a sum over one variable of data times constant weights, may
// be taken in pairs. The stage itself stays the plain sum, which is what a tile computes if it
// fails the test of implementations/paired_guard.h.
struct Pairing {
  std::string weights;  // The constant's name.
  // Of the column, in terms of the stage's axes.
  Expr surplus;
  Expr need;
  Tensor members;  // [i, term] is 1 if the term is among the first i + 1 of a pair, and else 0.
};

// The factors of a reduction that has `pairing`, as written or after inlining.
inline SumOfProducts PairedFactors(const Expr& sum, const Pairing& pairing) {
  return *AsSumOfProducts(sum,
                          [&](const Expr& each) { return each->tensor.name == pairing.weights; });
}

// The axes along which only the data move, and those along which only the weights do.
struct PairedAxes {
  PairedAxes(const Contraction& contraction, const Pairing& pairing) {
    const SumOfProducts factors = PairedFactors(*contraction.reduction, pairing);
    const LoopSet data = contraction.LoopsOf(FreeVars(factors.data));
    const LoopSet weights = contraction.LoopsOf(FreeVars(factors.weights));
    rows = data & ~weights;
    columns = weights & ~data;
  }

  // Whether the schedule's whole register tiles take pairs. Otherwise all its sums are plain.
  bool ArePairedBy(const StageSchedule& schedule) const {
    const int height = Registers(schedule, rows);
    const int width = Registers(schedule, columns);
    return Contains(columns, schedule.vector_axis) && schedule.window == 0 && height > 1 &&
           height * width >= kFewestPairedSums &&
           height * width == Registers(schedule, ~LoopSet{0});
  }
  bool AreChainedBy(const StageSchedule& schedule) const {
    return Registers(schedule, rows) == kChainedRows;
  }

  LoopSet rows;
  LoopSet columns;

 private:
  static int Registers(const StageSchedule& schedule, LoopSet axes) {
    int count = 1;
    for (int axis = 0; axis < std::ssize(schedule.registers); ++axis) {
      if (Contains(axes, axis)) count *= schedule.registers[axis];
    }
    return count;
  }
};

}  // namespace whet
