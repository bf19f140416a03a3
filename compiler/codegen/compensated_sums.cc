#include "compiler/codegen/compensated_sums.h"

#include <algorithm>
#include <utility>

namespace whet {

CompensatedSums::CompensatedSums(Builder& builder, const SumRuns& runs, std::vector<Chains> sums,
                                 const Shape& trips, int64_t terms_per_turn, Value* totals)
    : b_(builder),
      sums_(std::move(sums)),
      totals_(totals),
      is_long_(b_.AllNonNegative(std::array{runs.excess})),
      cut_loop_(trips.size() - 1),
      turns_per_run_(std::max<int64_t>(runs.terms * std::ssize(sums_[0]) / terms_per_turn, 1)) {
  // Loops that fit into one run stay whole.
  for (; cut_loop_ > 0; --cut_loop_) {
    const int64_t turns = trips[cut_loop_].AsConstant().value_or(Index::kLimit);
    if (turns > turns_per_run_) break;
    turns_per_run_ /= std::max<int64_t>(turns, 1);
  }
  if (totals_ != nullptr) return;
  llvm::AllocaInst* storage = b_.Variable(llvm::ArrayType::get(type(), sums_.size()));
  storage->setAlignment(llvm::Align(16));  // More would take a register for realigning the stack.
  totals_ = storage;
}

Value* CompensatedSums::LoadTotal(size_t sum) {
  return b_.CreateAlignedLoad(type(), b_.CreateConstGEP1_64(type(), totals_, sum), llvm::Align(1));
}

void CompensatedSums::StoreTotal(size_t sum, Value* total) {
  b_.CreateAlignedStore(total, b_.CreateConstGEP1_64(type(), totals_, sum), llvm::Align(1));
}

void CompensatedSums::Start() {
  b_.If(is_long_, [&] {
    for (size_t i = 0; i < sums_.size(); ++i) StoreTotal(i, llvm::Constant::getNullValue(type()));
  });
}

void CompensatedSums::InRuns(size_t loop, const Index& count,
                             absl::FunctionRef<void(Value*, Value*)> turns) {
  Value* all = b_.Emit(count);
  if (loop != cut_loop_) return turns(b_.getInt64(0), all);
  // Even without a turn there is a run, for the terms that the caller adds after the loop.
  Value* runs = b_.Emit(Max(CeilDiv(count, turns_per_run_), 1));
  Value* length = b_.Choose(is_long_, b_.getInt64(turns_per_run_), all);
  b_.For(b_.getInt64(0), b_.Choose(is_long_, runs, b_.getInt64(1)), 1, [&](Value* run) {
    Value* begin = b_.CreateMul(run, length);
    Value* end = b_.CreateAdd(begin, length);
    turns(begin, b_.CreateSelect(b_.CreateICmpSLT(end, all), end, all));
    b_.If(is_long_, [&] { EndRun(); });
  });
}

void CompensatedSums::EndTurn(size_t loop, const Index& turn) {
  if (loop != cut_loop_) return;
  Value* ends_run = b_.AllNonNegative(std::array{-FloorMod(turn + 1, turns_per_run_)});
  b_.If(b_.CreateAnd(ends_run, is_long_), [&] { EndRun(); });
}

void CompensatedSums::EndRun() {
  Value* zero = llvm::Constant::getNullValue(type());
  for (size_t i = 0; i < sums_.size(); ++i) {
    const Chains& chains = sums_[i];
    // In pairs, which is exact for equal values.
    for (size_t gap = 1; gap < chains.size(); gap *= 2) {
      for (size_t left = 0; left + gap < chains.size(); left += 2 * gap) {
        Value* right = b_.Get(chains[left + gap]);
        b_.CreateStore(b_.CreateFAdd(b_.Get(chains[left]), right), chains[left]);
        b_.CreateStore(zero, chains[left + gap]);
      }
    }
    Value* run = b_.Get(chains[0]);
    Value* before = LoadTotal(i);
    Value* total = b_.CreateFAdd(before, run);
    StoreTotal(i, total);
    Value* lost = b_.CreateFSub(run, b_.CreateFSub(total, before));
    // An infinite total would leave NaN here, and become NaN with the next run.
    Value* finite = b_.CreateFCmpOLT(b_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, lost),
                                     llvm::ConstantFP::getInfinity(type()));
    b_.CreateStore(b_.CreateSelect(finite, lost, zero), chains[0]);
  }
}

void CompensatedSums::Finish() {
  b_.If(is_long_, [&] {
    for (size_t i = 0; i < sums_.size(); ++i) {
      b_.CreateStore(b_.CreateFAdd(LoadTotal(i), b_.Get(sums_[i][0])), sums_[i][0]);
    }
  });
}

}  // namespace whet
