// Code for a register tile's sums, taken in pairs as schedule/pairing.h describes.
#pragma once

#include <cstddef>
#include <vector>

#include "compiler/codegen/element.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

class PairedSums {
 public:
  // `move_to` puts the emitter at the element of the tile that has sums[i]. The nest must be
  // paired.
  PairedSums(Builder& builder, ElementEmitter& emitter, const Nest& nest,
             std::vector<llvm::AllocaInst*> sums, absl::FunctionRef<void(size_t)> move_to);

  // Whether the tile may take pairs. The answer is the same in each block of the reduction.
  Value* Passes();
  // Adds the terms of the block, if there are blocks, or else all. After the last term the sums are
  // those of the nest's reduction. Each turn of the loop starts with `prefetch`.
  void Accumulate(absl::FunctionRef<void()> prefetch);

 private:
  // Terms are counted from where the loop has got to.
  Value* LoadValue(size_t row, int term);
  Value* LoadWeights(size_t column, int term);
  void AddProduct(size_t row, size_t column, Value* left, Value* right);
  void AddPair(int first);
  void AddChainedPair(int first);
  void AddTerm(int term);
  // Takes as many of the terms before `end` as it can, `step` at a time.
  void EmitLoop(const Index& begin, const Index& end, int step, absl::FunctionRef<void()> start);
  void Correct();

  Builder& b_;
  ElementEmitter& emitter_;
  const Nest& nest_;
  const PairedTerms& terms_;
  const std::vector<llvm::AllocaInst*> sums_;
  const absl::FunctionRef<void(size_t)> move_to_;
  std::vector<std::vector<size_t>> rows_;  // The sums by row and column, both rising.
  // Where the first term is, by row and by column, and the bytes that the loop has moved on.
  std::vector<Value*> values_;
  std::vector<Value*> weights_;
  Value* value_offset_ = nullptr;
  llvm::AllocaInst* weight_offset_;
};

}  // namespace whet
