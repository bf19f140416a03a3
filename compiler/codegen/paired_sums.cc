#include "compiler/codegen/paired_sums.h"

#include <llvm/IR/InlineAsm.h>

#include <algorithm>
#include <array>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/memory.h"
#include "compiler/schedule/pairing.h"

namespace whet {

PairedSums::PairedSums(Builder& builder, ElementEmitter& emitter, const Nest& nest,
                       std::vector<llvm::AllocaInst*> sums, absl::FunctionRef<void(size_t)> move_to)
    : b_(builder),
      emitter_(emitter),
      nest_(nest),
      terms_(*nest.paired),
      sums_(std::move(sums)),
      move_to_(move_to),
      weight_offset_(b_.Variable(b_.getInt64Ty())) {
  std::vector<std::vector<Index>> positions;
  for (size_t i = 0; i < sums_.size(); ++i) {
    move_to_(i);
    std::vector<Index> position;
    for (const Index& index : terms_.margin->indices)
      position.push_back(emitter_.AtPosition(index));
    const auto row = std::ranges::find(positions, position) - positions.begin();
    if (row == std::ssize(positions)) positions.push_back(std::move(position));
    rows_.resize(positions.size());
    rows_[row].push_back(i);
  }
}

Value* PairedSums::Passes() {
  const auto extreme = [&](Op op, const Expr& expr) {
    std::vector<Value*> seen;
    Value* result = nullptr;
    for (size_t i = 0; i < sums_.size(); ++i) {
      move_to_(i);
      Value* value = emitter_.Emit(expr);
      if (std::ranges::count(seen, value) > 0) continue;
      seen.push_back(value);
      result = result == nullptr ? value : EmitBinary(b_, op, Type::kF32, result, value);
    }
    return b_.Broadcast(result, nest_.schedule.lanes);
  };
  Value* margin = extreme(Op::kMin, terms_.margin);
  return b_.CreateAndReduce(b_.CreateFCmpOGE(margin, extreme(Op::kMax, terms_.need)));
}

Value* PairedSums::LoadValue(size_t row, int term) {
  Value* address = b_.CreatePtrAdd(b_.CreatePtrAdd(values_[row], value_offset_),
                                   b_.getInt64(term * terms_.value_step_bytes));
  return b_.Broadcast(LoadAdjacent(b_, address, Type::kF32, 1, nullptr), nest_.schedule.lanes);
}

Value* PairedSums::LoadWeights(size_t column, int term) {
  Value* address = b_.CreatePtrAdd(b_.CreatePtrAdd(weights_[column], b_.Get(weight_offset_)),
                                   b_.getInt64(term * nest_.panel->step_bytes));
  return LoadAdjacent(b_, address, Type::kF32, nest_.schedule.lanes, nullptr);
}

// The tile just fits the registers in the order in which it is emitted. LLVM would move
// multiply-adds, and let them overwrite a factor, and then spill. It does neither to assembly.
void PairedSums::AddProduct(size_t row, size_t column, Value* left, Value* right) {
  llvm::AllocaInst* sum = sums_[rows_[row][column]];
  llvm::Type* type = left->getType();
  const std::array operands = {left, right, b_.Get(sum)};
  if (!b_.target().Has("fma") || nest_.schedule.lanes != NativeLanes(Type::kF32, b_.target())) {
    b_.CreateStore(b_.CreateIntrinsic(llvm::Intrinsic::fma, type, operands), sum);
    return;
  }
  auto* instruction = llvm::InlineAsm::get(llvm::FunctionType::get(type, {type, type, type}, false),
                                           "vfmadd231ps $2, $1, $0", "=v,v,v,0", true);
  b_.CreateStore(b_.CreateCall(instruction, operands), sum);
}

void PairedSums::AddPair(int first) {
  std::vector<std::array<Value*, 2>> weights;
  for (size_t row = 0; row < rows_.size(); ++row) {
    Value* value = LoadValue(row, first);
    Value* next_value = LoadValue(row, first + 1);
    for (size_t column = 0; column < weights_.size(); ++column) {
      if (row == 0) weights.push_back({LoadWeights(column, first), LoadWeights(column, first + 1)});
      Value* left = b_.CreateFAdd(value, weights[column][1]);
      AddProduct(row, column, left, b_.CreateFAdd(next_value, weights[column][0]));
    }
  }
}

void PairedSums::AddChainedPair(int first) {
  std::vector<std::array<Value*, 2>> factors(weights_.size());
  for (size_t row = 0; row < rows_.size(); ++row) {
    for (const int side : {0, 1}) {
      Value* value = LoadValue(row, first + side);
      for (size_t column = 0; column < factors.size(); ++column) {
        Value*& factor = factors[column][side];
        factor = b_.CreateFAdd(value, row == 0 ? LoadWeights(column, first + 1 - side) : factor);
      }
    }
    for (size_t column = 0; column < factors.size(); ++column) {
      AddProduct(row, column, factors[column][0], factors[column][1]);
    }
  }
}

void PairedSums::AddTerm(int term) {
  std::vector<Value*> weights;
  for (size_t row = 0; row < rows_.size(); ++row) {
    Value* value = LoadValue(row, term);
    for (size_t column = 0; column < weights_.size(); ++column) {
      if (row == 0) weights.push_back(LoadWeights(column, term));
      AddProduct(row, column, value, weights[column]);
    }
  }
}

// The loop is bound by the number of its instructions, so it counts in bytes.
void PairedSums::EmitLoop(const Index& begin, const Index& end, int step,
                          absl::FunctionRef<void()> start) {
  const int64_t bytes = terms_.value_step_bytes;
  b_.For(b_.Emit(begin * bytes), b_.Emit((end - step + 1) * bytes), step * bytes, [&](Value* i) {
    value_offset_ = i;
    start();
    for (int first = 0; first < step; first += kPairedGroup) {
      terms_.chained ? AddChainedPair(first) : AddPair(first);
      for (int term = first + 2; term < first + kPairedGroup; ++term) AddTerm(term);
    }
    Value* moved = b_.getInt64(step * nest_.panel->step_bytes);
    b_.CreateStore(b_.CreateAdd(b_.Get(weight_offset_), moved), weight_offset_);
  });
}

void PairedSums::Accumulate(absl::FunctionRef<void()> prefetch) {
  emitter_.Bind(nest_.steps[0].var, 0);
  for (const std::vector<size_t>& row : rows_) {
    move_to_(row[0]);
    values_.push_back(emitter_.AddressOf(terms_.value));
  }
  for (const size_t sum : rows_[0]) {
    move_to_(sum);
    weights_.push_back(emitter_.AddressOf(nest_.panel->read));
  }
  b_.CreateStore(b_.getInt64(0), weight_offset_);

  const int block = nest_.schedule.block;
  const int unroll = nest_.schedule.unroll;
  const Index count = emitter_.AtPosition(nest_.steps[0].count);
  const int64_t last_count = block > 0 ? (terms_.count - 1) % block + 1 : terms_.count;
  EmitLoop(0, count, unroll, prefetch);
  if (block % unroll > 0 || last_count % unroll >= kPairedGroup) {
    EmitLoop(FloorDiv(count, unroll) * unroll, count, kPairedGroup, [] {});
  }
  const Index after_last =
      nest_.block ? emitter_.AtPosition(*nest_.block) + 1 - nest_.block->extent() : 0;
  b_.If(b_.AllNonNegative(std::array{after_last}), [&] {
    const int left = static_cast<int>(last_count % kPairedGroup);
    value_offset_ = b_.getInt64((last_count - left) * terms_.value_step_bytes);
    for (int term = 0; term < left; ++term) AddTerm(term);
    Correct();
  });
}

void PairedSums::Correct() {
  const auto vector = [&](const Expr& read) {
    return b_.Broadcast(emitter_.Emit(read), nest_.schedule.lanes);
  };
  for (size_t i = 0; i < sums_.size(); ++i) {
    move_to_(i);
    Value* sum = b_.CreateFSub(b_.Get(sums_[i]), vector(terms_.row_surplus));
    sum = b_.CreateFSub(sum, vector(terms_.column_surplus));
    b_.CreateStore(b_.CreateFMul(sum, vector(terms_.unit)), sums_[i]);
  }
}

}  // namespace whet
