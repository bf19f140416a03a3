// Hides the memory traffic of the light stages of a pass behind the arithmetic of its heaviest.
//
// Stages that share cache tiles take turns. A transform or a depthwise convolution reads or writes
// its part of a large image in a burst, and waits for it, and the product between them then leaves
// memory idle. The hardware looks only a few lines ahead. So each register tile of the heaviest
// stage fetches a few of the lines that the other stages will touch next.
//
// A cache tile starts by listing those lines, since their boxes may have any rank and short rows,
// which would otherwise cost the heavy loop a mispredicted branch each. A tile whose lines would
// not stay in L2 fetches none.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/codegen/builder.h"
#include "compiler/codegen/memory.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

class TilePrefetcher {
 public:
  // `buffers` has the tensors that are not in scratch. `pass` must outlive this.
  TilePrefetcher(Builder& b, const Pass& pass, const Buffers& buffers);

  // Requires that the variables of Pass::tiles are defined. `define_next` defines others like them,
  // for the tile that follows.
  void StartCacheTile(absl::FunctionRef<void(const std::vector<Var>&)> define_next);
  void BeforeRegisterTile(const Nest& nest);

 private:
  // The part of a tensor that one cache tile touches.
  struct Box {
    Tensor tensor;
    Buffer buffer;
    std::vector<Interval> sides;
    bool of_next_tile;
  };
  // A box as runs of adjacent bytes: so many along each of some strides.
  struct Runs {
    Value* first;
    Index chunks;                                // In one run.
    std::vector<std::pair<Index, Index>> outer;  // A count, and a stride in bytes.
  };

  int64_t l2_bytes() const { return b_.target().l2_bytes; }
  void AddBox(const Nest& nest, const Expr& read, const Buffer& buffer, bool of_next_tile);
  Runs RunsOf(const Box& box, const Substitution& tile);
  void List(const Runs& runs, size_t level, Value* address);
  Index Defined(const Index& index);

  Builder& b_;
  const Pass& pass_;
  const Nest* heaviest_ = nullptr;
  std::vector<Box> boxes_;
  Index excess_bytes_;  // Of their tensors, over the least that is worth prefetching.
  int64_t most_chunks_ = 0;
  Value* list_ = nullptr;               // The address of each chunk.
  llvm::AllocaInst* listed_ = nullptr;  // How many are in the list.
  llvm::AllocaInst* fetched_ = nullptr;
  Value* per_register_tile_ = nullptr;
};

}  // namespace whet
