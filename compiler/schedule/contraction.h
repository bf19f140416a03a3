// What a stage's reduction looks like, and what a schedule makes of it. The cost model and the
// lowering both ask here, so that they agree.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/program.h"
#include "compiler/schedule/hardware.h"
#include "compiler/schedule/ir_queries.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/sum_of_products.h"

namespace whet {

// The reduction that the register tile accumulates: the first that every element evaluates. Any
// other becomes a plain loop where it is used.
std::optional<Expr> MainReduction(const Expr& body);

// A reduction's variables, outermost first: as written, but with a long one moved to the end.
std::vector<Var> LoopOrder(const Expr& reduction);

bool IsConstantRead(const Program& program, const Expr& expr);

// `body` with `replacement` wherever it had the very node `old`.
Expr ReplaceNode(const Expr& body, const Expr& old, const Expr& replacement);

// Bit i stands for a stage's axis i, and the bits after those for its reduction's variables.
using LoopSet = uint64_t;
inline bool Contains(LoopSet loops, int loop) { return loop >= 0 && ((loops >> loop) & 1) != 0; }

// An unguarded read in the reduction that can be stored in the order of the loops, at about its
// size.
struct Packable {
  Expr read;
  LoopSet loops;
  bool constant;
};

// The term is i32(values) * i32(weights), of types that some target has a DotInstruction for.
struct NarrowProduct {
  Expr values;
  LoopSet value_loops;
  int weights;  // In Contraction::packable.
  int terms;    // That such an instruction adds to each of its sums.
  // The weights are a constant with the fact Operand::mostly_small.
  bool mostly_small;
};

// The factors as a dot product takes them: one of i8 is the weights, constant or not.
std::optional<SumOfProducts> DotFactors(const Expr& sum);

struct Contraction {
  std::optional<Expr> reduction;
  std::vector<Var> loops;  // The stage's axes, then the reduction's variables in LoopOrder.
  int axis_count = 0;
  std::vector<Packable> packable;
  std::optional<NarrowProduct> narrow_product;

  int step_count() const { return static_cast<int>(loops.size()) - axis_count; }
  LoopSet LoopsOf(const std::set<Var>& used) const;

  bool IsPacked(const Packable& operand, const StageSchedule& schedule) const;
  // The instruction by which the innermost reduction loop takes several terms a step, or null.
  const DotInstruction* Dot(const StageSchedule& schedule, const Target& target) const;
  // The terms in one such step, or 1.
  int TermsPerStep(const StageSchedule& schedule, const Target& target) const {
    const DotInstruction* dot = Dot(schedule, target);
    return dot != nullptr ? dot->terms : 1;
  }
  // The packed constant that is read as vectors, which is the one worth prefetching; or null.
  const Packable* Panel(const StageSchedule& schedule) const;
  // Elements of `operand` that a register tile reads in one step of the reduction.
  int64_t TileElements(const Packable& operand, const StageSchedule& schedule) const;
};

Contraction AnalyzeContraction(const Program& program, const Stage& stage);

// One element at a time, in one cache tile, with the loops in their written order.
StageSchedule ScalarSchedule(int axes);

// Lanes of one of the target's vectors. Narrow types are computed in 32 bits.
int NativeLanes(Type type, const Target& target);
// The widest vector, of at most `lanes`, that `extent` fills more than half of.
int LanesFor(const Extent& extent, int lanes);

// Where the vector axis is not the one along which the result is stored, this many neighbouring
// vectors are transposed together. That takes only shuffles within 128 bits, which every CPU has.
inline constexpr int kTransposedVectors = 4;

inline int LanesAlong(const StageSchedule& schedule, int axis) {
  return axis == schedule.vector_axis ? schedule.lanes : 1;
}
// Elements of one register tile along an axis.
inline int64_t TileSize(const StageSchedule& schedule, int axis) {
  return int64_t{schedule.registers[axis]} * LanesAlong(schedule, axis);
}

}  // namespace whet
