// The inner loops of a register tile whose weights are stored as schedule/sorted_steps.h says.
#pragma once

#include <vector>

#include "compiler/codegen/builder.h"
#include "compiler/schedule/sorted_steps.h"

namespace whet {

// Steps that a turn of those loops takes, at most.
inline constexpr int kSortedStepsPerTurn = 2;

struct SortedTile {
  Value* weights;  // The first row after the first header.
  std::vector<llvm::AllocaInst*> sums;
  // The four bytes that a sum multiplies in a step, as an i32.
  absl::FunctionRef<Value*(size_t sum, const Index& step)> values;
  absl::FunctionRef<void()> start_turn;
};

void EmitSortedSteps(Builder& b, const DotInstruction& dot, const SortedSteps& sorted,
                     const SortedTile& tile);

}  // namespace whet
