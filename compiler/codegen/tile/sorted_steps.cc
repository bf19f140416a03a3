#include "compiler/codegen/tile/sorted_steps.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "compiler/codegen/tile/dot_product.h"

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
    Value* offsets = LoadVector(-1);
    for (size_t sum = 0; sum < tile_.sums.size(); ++sum) AddTo(sum, offsets);
    Value* paired_end = HeaderByte(sorted_.run_length);
    Value* plain_end = HeaderByte(sorted_.run_length + 1);
    Value* flipped_end = HeaderByte(sorted_.run_length + 2);
    Loop(b_.getInt64(0), paired_end, kSortedStepsPerTurn,
         [&](const Index& row) { AddPartners(row); });
    Loop(paired_end, plain_end, 1, [&](const Index& row) { AddAlone(row, /*flip=*/false); });
    Loop(plain_end, flipped_end, 1, [&](const Index& row) { AddAlone(row, /*flip=*/true); });
    Loop(flipped_end, b_.getInt64(sorted_.run_length), 1,
         [&](const Index& row) { AddWidened(row); });
  }

 private:
  struct Row {
    Index step;
    Value* weights;
  };

  void Loop(Value* begin, Value* end, int rows_in_turn,
            absl::FunctionRef<void(const Index&)> turn) {
    b_.For(begin, end, rows_in_turn, [&](Value* i) {
      const Var row("row", sorted_.run_length);
      b_.Define(row, i);
      tile_.start_turn();
      turn(row);
    });
  }

  Value* HeaderByte(const Index& position) {
    Value* address = b_.Advance(rows_, position - sorted_.header_rows() * sorted_.row_bytes, 1);
    return b_.CreateZExt(b_.CreateLoad(b_.getInt8Ty(), address), b_.getInt64Ty());
  }

  Value* LoadVector(const Index& row) {
    return b_.CreateAlignedLoad(Words(), b_.Advance(rows_, row * sorted_.row_bytes, 1),
                                llvm::Align(1));
  }

  Row LoadRow(const Index& row) {
    const Var step("step", sorted_.run_length);
    b_.Define(step, HeaderByte(row));
    return {first_step_ + step, LoadVector(row)};
  }

  Value* Values(size_t sum, const Row& row) {
    // This fence is no instruction. It keeps LLVM from gathering the loads of all the sums.
    b_.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
    return b_.Broadcast(tile_.values(sum, row.step), dot_.lanes);
  }

  llvm::Type* Words() { return WithLanes(b_.getInt32Ty(), dot_.lanes); }

  Value* MultiplyPairs(Value* values, Value* weights) {
    llvm::Type* bytes = WithLanes(b_.getInt8Ty(), 4 * dot_.lanes);
    const llvm::Intrinsic::ID multiply = dot_.lanes == 16
                                             ? llvm::Intrinsic::x86_avx512_pmaddubs_w_512
                                             : llvm::Intrinsic::x86_avx2_pmadd_ub_sw;
    return b_.CreateIntrinsic(multiply, {},
                              {b_.CreateBitCast(values, bytes), b_.CreateBitCast(weights, bytes)});
  }

  Value* Widen(Value* pairs) {
    return b_.CreateIntrinsic(Words(), llvm::Function::lookupIntrinsicID(dot_.intrinsic),
                              {pairs, llvm::ConstantInt::get(pairs->getType(), 1)});
  }

  // `value`, by no instruction, but only once `earlier` has been computed.
  Value* After(Value* earlier, Value* value) {
    auto* type = llvm::FunctionType::get(value->getType(), {value->getType(), Words()}, false);
    return b_.CreateCall(llvm::InlineAsm::get(type, "", "=v,0,v", false), {value, earlier});
  }

  void AddTo(size_t sum, Value* term) {
    b_.CreateStore(b_.CreateAdd(b_.Get(tile_.sums[sum]), term), tile_.sums[sum]);
  }

  // Each sum is finished during the next one, since Zen 3 shares its ports out better when three
  // multiplications are followed by two additions.
  void AddPartners(const Index& row) {
    const Row first = LoadRow(row);
    const Row second = LoadRow(row + 1);
    Value* pending = nullptr;
    for (size_t sum = 0; sum < tile_.sums.size(); ++sum) {
      Value* left = MultiplyPairs(Values(sum, first), first.weights);
      Value* right = MultiplyPairs(Values(sum, second), second.weights);
      Value* widened = pending != nullptr ? Widen(pending) : nullptr;
      pending = b_.CreateAdd(widened != nullptr ? After(widened, left) : left, right);
      if (widened != nullptr) AddTo(sum - 1, widened);
    }
    AddTo(tile_.sums.size() - 1, Widen(pending));
  }

  void AddAlone(const Index& row, bool flip) {
    const Row loaded = LoadRow(row);
    for (size_t sum = 0; sum < tile_.sums.size(); ++sum) {
      Value* values = Values(sum, loaded);
      if (flip) {
        values = b_.CreateBitCast(values, WithLanes(b_.getInt16Ty(), 2 * dot_.lanes));
        values = b_.CreateXor(values, 0xff00);
      }
      AddTo(sum, Widen(MultiplyPairs(values, loaded.weights)));
    }
  }

  void AddWidened(const Index& row) {
    const Row loaded = LoadRow(row);
    for (size_t sum = 0; sum < tile_.sums.size(); ++sum) {
      Value* values = Values(sum, loaded);
      b_.CreateStore(EmitDotProduct(b_, dot_, b_.Get(tile_.sums[sum]), values, loaded.weights),
                     tile_.sums[sum]);
    }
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
