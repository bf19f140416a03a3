// Code that keeps long float sums from drifting; schedule/long_sums.h says which those are.
//
// After each run of terms an accumulator is added to a total in memory, and goes on from what that
// addition rounded away (Kahan's summation). The inner loop and its registers stay as they were.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "compiler/codegen/builder.h"
#include "compiler/schedule/long_sums.h"

namespace whet {

// Several sums that share their loops. At sizes where they are short, the code does nothing.
class CompensatedSums {
 public:
  // The accumulators of one sum, which take its terms in turn. All are of one type.
  using Chains = std::vector<llvm::AllocaInst*>;

  // The loops take at most `trips` turns, outermost first, and a turn of the last adds
  // `terms_per_turn` to each sum. `totals` has room for an accumulator for each sum; if it is null
  // they are kept on the stack.
  CompensatedSums(Builder& builder, const SumRuns& runs, std::vector<Chains> sums,
                  const Shape& trips, int64_t terms_per_turn, Value* totals = nullptr);

  // Comes before the first term.
  void Start();
  // Calls `turns` for ranges [begin, end) that make up the `count` turns of loop `loop`.
  void InRuns(size_t loop, const Index& count,
              absl::FunctionRef<void(Value* begin, Value* end)> turns);
  // In place of InRuns for a loop that is emitted elsewhere: comes at the end of each turn.
  void EndTurn(size_t loop, const Index& turn);
  // Comes after the last term. Each sum is then the sum of its accumulators.
  void Finish();

 private:
  llvm::Type* type() const { return sums_[0][0]->getAllocatedType(); }
  Value* LoadTotal(size_t sum);
  void StoreTotal(size_t sum, Value* total);
  void EndRun();

  Builder& b_;
  std::vector<Chains> sums_;
  Value* totals_;
  Value* is_long_;
  size_t cut_loop_;  // The one that is cut into runs.
  int64_t turns_per_run_;
};

}  // namespace whet
