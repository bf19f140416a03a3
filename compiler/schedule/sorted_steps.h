// Exact sums of u8 times i8 by a multiply that saturates.
//
// Without VNNI, x86 multiplies pairs of bytes quickly but keeps each pair's sum in an i16. That is
// exact for all values if the positive weights in the sum add up to at most 128, and so do the
// negative ones. Most trained weights leave room even for the pairs of two steps in one i16, which
// then take one widening between them. Where a pair is too large, flipping its second term mostly
// helps: a * w is (255 - a) * -w + 255 * w. On Zen 3 a step costs
//
//   0.85 cycles with a partner, 1.05 alone, 1.25 flipped, and 1.7 with its bytes widened first,
//
// against 1.25 for operands that were widened ahead and take twice the memory.
//
// So prepack finds partners and sorts the steps into those four kinds, and the kernel has a loop
// for each. This is right for any weights, and takes some 5% more room than they do. It stops
// paying where most steps are of the last two kinds, so it is used for Operand::mostly_small alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/schedule/contraction.h"

namespace whet {

// Whether a CPU whose best dot product is `dot` has that multiply. The first x86-64 ones lack it.
inline bool SaturatesPairs(const DotInstruction& dot) {
  return dot.emitter == DotInstruction::Emitter::kWidenedPairs && dot.feature != nullptr;
}

// The innermost loop of a reduction is cut into runs, each of which is sorted by itself. A run is
// stored as rows of one vector of weights. Its header has one byte for each of the rows after it,
// with that row's step, counted from the start of the run. Three more bytes say where each kind but
// the last ends; partners are side by side. The header's last row has what flipping takes from
// each lane's sum, as an i32.
struct SortedSteps {
  int64_t steps;  // Rows that make up the last run are zero, and name a step that exists.
  int64_t runs;
  int64_t run_length;  // Even.
  int64_t row_bytes;

  int64_t header_rows() const { return (run_length + 3 + row_bytes - 1) / row_bytes + 1; }
  int64_t run_bytes() const { return (header_rows() + run_length) * row_bytes; }
};

// Nothing unless the register tile has one vector of such weights, which its inner loop takes
// whole and a step at a time.
std::optional<SortedSteps> SortedStepsOf(const Contraction& contraction,
                                         const StageSchedule& schedule, const Target& target);

// On average over the four kinds, for trained weights, with its share of starting the loops.
DotInstruction::Cost CostOfSortedStep(const DotInstruction& dot, const SortedSteps& sorted);

struct SortedWeights {
  std::vector<Stage> stages;  // The last has the runs.
  Expr read;                  // Of the place that a weight would have if no step had moved.
};

// `packed` reads weights whose last dimensions are the run, the step, the lane and the term.
SortedWeights SortWeights(const SortedSteps& sorted, const Expr& packed, const std::string& name);

}  // namespace whet
