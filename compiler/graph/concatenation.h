#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/graph/analysis.h"
#include "compiler/ir/program.h"

namespace whet {

// A stage that only concatenates whole tensors, in a way that is the same at all sizes: the stage
// is rows of `row_stride` elements, and each piece fills the same range of every row.
struct Concatenation {
  struct Piece {
    Tensor tensor;
    int64_t offset = 0;
    int64_t row = 0;
  };

  std::vector<Piece> pieces;  // Two or more, distinct, in order.
  Extent rows;
  int64_t row_stride = 0;
};

// Requires a verified stage.
std::optional<Concatenation> AsConcatenation(const Stage& stage);

// The tensors that exist before a run does anything: operands and constants.
NameSet GivenTensors(const Program& program);

// Whether the stage concatenates tensors that are all computed in each run, so that their producers
// could write straight into it. Fusion leaves such a stage to the planner.
bool JoinsComputedTensors(const Stage& stage, const NameSet& given);

}  // namespace whet
