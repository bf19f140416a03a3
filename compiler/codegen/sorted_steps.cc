#include "compiler/codegen/sorted_steps.h"

#include <llvm/IR/IntrinsicsX86.h>

#include "compiler/codegen/dot_product.h"

namespace whet {
namespace {

class SortedRunEmitter {
 public:
  SortedRunEmitter(Builder& b, const DotInstruction& dot, const SortedSteps& sorted,
                   const SortedTile& tile, const Var& run)
      : b_(b),
        dot_(dot),
        sorted_(sorted),
        tile_(tile),
        first_step_(run * sorted.run_length),
        rows_(b.Advance(tile.weights, run * sorted.run_bytes(), 1)) {}

  void Run() {
    Value* with_partners = HeaderByte(sorted_.run_length);
    Value* narrow = HeaderByte(sorted_.run_length + 1);
    Loop(b_.getInt64(0), with_partners, kSortedStepsPerTurn, /*widen=*/false);
    Loop(with_partners, narrow, 1, /*widen=*/false);
    Loop(narrow, b_.getInt64(sorted_.run_length), 1, /*widen=*/true);
  }

 private:
  struct Row {
    Index step;
    Value* weights;
  };

  Value* HeaderByte(const Index& position) {
    Value* address = b_.Advance(rows_, position - sorted_.header_rows() * sorted_.row_bytes, 1);
    return b_.CreateZExt(b_.CreateLoad(b_.getInt8Ty(), address), b_.getInt64Ty());
  }

  Row LoadRow(const Index& row) {
    const Var step("step", sorted_.run_length);
    b_.Define(step, HeaderByte(row));
    Value* address = b_.Advance(rows_, row * sorted_.row_bytes, 1);
    return {first_step_ + step,
            b_.CreateAlignedLoad(WithLanes(b_.getInt32Ty(), dot_.lanes), address, llvm::Align(1))};
  }

  Value* Values(size_t sum, const Row& row) {
    return b_.Broadcast(tile_.values(sum, row.step), dot_.lanes);
  }

  Value* SumOfPairs(size_t sum, const std::vector<Row>& rows) {
    llvm::Type* bytes = WithLanes(b_.getInt8Ty(), 4 * dot_.lanes);
    llvm::Type* pairs = WithLanes(b_.getInt16Ty(), 2 * dot_.lanes);
    const llvm::Intrinsic::ID multiply = dot_.lanes == 16
                                             ? llvm::Intrinsic::x86_avx512_pmaddubs_w_512
                                             : llvm::Intrinsic::x86_avx2_pmadd_ub_sw;
    Value* total = nullptr;
    for (const Row& row : rows) {
      Value* values = b_.CreateBitCast(Values(sum, row), bytes);
      Value* products =
          b_.CreateIntrinsic(pairs, multiply, {values, b_.CreateBitCast(row.weights, bytes)});
      total = total == nullptr ? products : b_.CreateAdd(total, products);
    }
    return b_.CreateIntrinsic(rows[0].weights->getType(),
                              llvm::Function::lookupIntrinsicID(dot_.intrinsic),
                              {total, llvm::ConstantInt::get(pairs, 1)});
  }

  void Loop(Value* begin, Value* end, int rows_in_turn, bool widen) {
    b_.For(begin, end, rows_in_turn, [&](Value* i) {
      const Var first("row", sorted_.run_length);
      b_.Define(first, i);
      tile_.start_turn();
      std::vector<Row> rows;
      rows.reserve(rows_in_turn);
      for (int row = 0; row < rows_in_turn; ++row) rows.push_back(LoadRow(first + row));
      for (size_t sum = 0; sum < tile_.sums.size(); ++sum) {
        // This fence is no instruction. It keeps LLVM from gathering the loads of all the sums.
        b_.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
        Value* before = b_.Get(tile_.sums[sum]);
        Value* after = widen
                           ? EmitDotProduct(b_, dot_, before, Values(sum, rows[0]), rows[0].weights)
                           : b_.CreateAdd(before, SumOfPairs(sum, rows));
        b_.CreateStore(after, tile_.sums[sum]);
      }
    });
  }

  Builder& b_;
  const DotInstruction& dot_;
  const SortedSteps& sorted_;
  const SortedTile& tile_;
  const Index first_step_;
  Value* rows_;
};

}  // namespace

void EmitSortedSteps(Builder& b, const DotInstruction& dot, const SortedSteps& sorted,
                     const SortedTile& tile) {
  b.For(b.getInt64(0), b.getInt64(sorted.runs), 1, [&](Value* i) {
    const Var run("run", sorted.runs);
    b.Define(run, i);
    SortedRunEmitter(b, dot, sorted, tile, run).Run();
  });
}

}  // namespace whet
