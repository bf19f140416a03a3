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
  // Adds the whole groups of terms in the block, if there are blocks, or else all. Each turn of the
  // loop starts with `prefetch`.
  void Accumulate(absl::FunctionRef<void()> prefetch);
  // Comes after that, once the sums include the earlier blocks. In the last block it makes them
  // those of the nest's reduction.
  void Finish();

 private:
  // A pointer that the loop moves along. Addresses with an index would slow it by a fortieth.
  struct Cursor {
    Value* start;
    int64_t step_bytes;
    llvm::AllocaInst* pointer;
  };
  struct Place {
    size_t cursor;
    int64_t offset;
  };

  // Of the read's first term, at the element of sums_[sum].
  Place PlaceOf(const Expr& read, size_t sum, int64_t step_bytes);
  // Terms are counted from where the loop has got to.
  Value* Load(const Place& place, int term, int lanes);
  Value* LoadValue(size_t row, int term) { return Load(values_[row], term, 1); }
  Value* LoadWeights(size_t column, int term) {
    return Load(weights_[column], term, nest_.schedule.lanes);
  }
  void AddProduct(size_t row, size_t column, Value* left, Value* right);
  void AddPair(int first);
  void AddChainedPair(int first);
  void AddTerm(int term);
  // Takes as many of `count` terms as it can, `step` at a time. Each turn begins with `start`.
  void EmitLoop(const Index& count, int step, absl::FunctionRef<void()> start);
  void Correct();

  Builder& b_;
  ElementEmitter& emitter_;
  const Nest& nest_;
  const PairedTerms& terms_;
  const std::vector<llvm::AllocaInst*> sums_;
  const absl::FunctionRef<void(size_t)> move_to_;
  std::vector<std::vector<size_t>> rows_;  // The sums by row and column, both rising.
  std::vector<Cursor> cursors_;
  std::vector<Place> values_;   // By row.
  std::vector<Place> weights_;  // By column.
};

}  // namespace whet
