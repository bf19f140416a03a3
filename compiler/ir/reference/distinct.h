// Finds the positions at which a stage is sure to give the same results, so that one of each kind
// is enough to evaluate. Part of the reference evaluator.
//
// A stage's body sees its position only through the elements that it reads, the outcomes of its
// guards, and indices that it uses as values. Two positions are of a kind if all of those are
// equal, which is judged by a 64-bit hash. Nothing is assumed about the operands: if they do not
// repeat, no two positions are of a kind.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir/program.h"
#include "compiler/ir/reference/interpreter.h"
#include "compiler/ir/reference/positions.h"

namespace whet::reference {

struct DistinctPositions {
  // The stage's results, given those at the points of `axes`.
  Array Expand(const Array& distinct, const std::vector<int64_t>& shape) const;

  Selection selection;         // One position of each kind.
  std::vector<Var> axes;       // That of `selection`, and then the stage's channels.
  PositionDims dims;           // Of the stage.
  std::vector<int64_t> kinds;  // Of each position, as a value of the selection's axis.
};

// Nothing unless that saves most of the work. `dims` are the stage's, from FindPositionDims.
std::optional<DistinctPositions> FindDistinctPositions(const Environment& environment,
                                                       const Stage& stage, PositionDims dims);

}  // namespace whet::reference
