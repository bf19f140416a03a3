// Proves inequalities on indices that follow from other inequalities, such as a guard's conditions.
// Sound, not complete.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "compiler/ir/index.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/time_allowance.h"

namespace whet {

// All proofs by one prover share a budget of work, after which only the easy ones succeed.
class InequalityProver {
 public:
  explicit InequalityProver(SymbolRanges symbols) : symbols_(std::move(symbols)) {}

  // Whether `goal` >= 0 wherever every one of `facts` is >= 0. Every divisor in them must already
  // be known to be positive.
  bool Prove(const Index& goal, std::span<const Index> facts);

  bool exhausted() const { return work_left_ < 0; }

 private:
  SymbolRanges symbols_;
  TimeAllowance time_;
  int64_t work_left_ = 200'000'000;
};

}  // namespace whet
