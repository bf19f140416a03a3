#include "compiler/codegen/tile/paired_sums.h"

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
      move_to_(move_to) {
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

PairedSums::Place PairedSums::PlaceOf(const Expr& read, size_t sum, int64_t step_bytes) {
  move_to_(sum);
  llvm::APInt offset(64, 0);
  Value* start = emitter_.AddressOf(read)->stripAndAccumulateConstantOffsets(
      b_.GetInsertBlock()->getDataLayout(), offset, true);
  const auto cursor = std::ranges::find(cursors_, start, &Cursor::start) - cursors_.begin();
  if (cursor == std::ssize(cursors_)) {
    cursors_.push_back({start, step_bytes, b_.Variable(b_.getPtrTy())});
    b_.CreateStore(start, cursors_.back().pointer);
  }
  return {static_cast<size_t>(cursor), offset.getSExtValue()};
}

Value* PairedSums::Load(const Place& place, int term, int lanes) {
  const Cursor& cursor = cursors_[place.cursor];
  Value* address =
      b_.CreatePtrAdd(b_.Get(cursor.pointer), b_.getInt64(place.offset + term * cursor.step_bytes));
  return b_.Broadcast(LoadAdjacent(b_, address, Type::kF32, lanes, nullptr), nest_.schedule.lanes);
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

void PairedSums::EmitLoop(const Index& count, int step, absl::FunctionRef<void()> start) {
  b_.For(b_.getInt64(0), b_.Emit(FloorDiv(count, step)), 1, [&](Value*) {
    start();
    for (int first = 0; first < step; first += kPairedGroup) {
      terms_.chained ? AddChainedPair(first) : AddPair(first);
      for (int term = first + 2; term < first + kPairedGroup; ++term) AddTerm(term);
    }
    for (const Cursor& cursor : cursors_) {
      Value* bytes = b_.getInt64(step * cursor.step_bytes);
      b_.CreateStore(b_.CreatePtrAdd(b_.Get(cursor.pointer), bytes), cursor.pointer);
    }
  });
}

void PairedSums::Accumulate(absl::FunctionRef<void()> prefetch) {
  emitter_.Bind(nest_.steps[0].var, 0);
  for (const std::vector<size_t>& row : rows_) {
    values_.push_back(PlaceOf(terms_.value, row[0], terms_.value_step_bytes));
  }
  for (const size_t sum : rows_[0]) {
    weights_.push_back(PlaceOf(nest_.panel->read, sum, nest_.panel->step_bytes));
  }

  const int block = nest_.schedule.block;
  // The tile of the last few rows is seldom run, and not worth the time to compile it unrolled.
  const bool has_all_rows = std::ssize(rows_) * ByteSize(Type::kF32) == terms_.value_step_bytes;
  const int unroll = has_all_rows ? nest_.schedule.unroll : kPairedGroup;
  const Index count = emitter_.AtPosition(nest_.steps[0].count);
  const int64_t last_count = block > 0 ? (terms_.count - 1) % block + 1 : terms_.count;
  EmitLoop(count, unroll, prefetch);
  if (block % unroll > 0 || last_count % unroll >= kPairedGroup) {
    EmitLoop(FloorMod(count, unroll), kPairedGroup, [] {});
  }
}

void PairedSums::Finish() {
  const Index after_last =
      nest_.block ? emitter_.AtPosition(*nest_.block) + 1 - nest_.block->extent() : 0;
  b_.If(b_.AllNonNegative(std::array{after_last}), [&] {
    for (int term = 0; term < terms_.count % kPairedGroup; ++term) AddTerm(term);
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
