// Code for the value of an expression at one position: one scalar, or one vector of neighbours.
//
// A register tile is made by asking for each of its positions in turn. A node is emitted once for
// each position of the variables that it depends on, and that alone turns six rows by four vectors
// of a matrix product into six broadcasts, four loads and 24 multiply-adds.
#pragma once

#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "compiler/codegen/builder.h"
#include "compiler/codegen/compensated_sums.h"
#include "compiler/codegen/memory.h"
#include "compiler/ir/expr.h"

namespace whet {

class ElementEmitter {
 public:
  // Prepares for the parts of `body`, at a point that comes before all of them. `out_of_range` is
  // the address of WhetCall::out_of_range.
  ElementEmitter(Builder& builder, const Buffers& buffers, const Expr& body, Value* out_of_range);

  // Sets the position. `value` is in terms of variables that the builder has.
  void Bind(const Var& var, const Index& value);
  void SetLanes(Lanes lanes) { lanes_ = std::move(lanes); }
  const Lanes& lanes() const { return lanes_; }
  Index AtPosition(const Index& index) const;

  // A scalar if the value is known to be the same in all lanes.
  Value* Emit(const Expr& expr);
  // Says what `expr` is at this position.
  void Provide(const Expr& expr, Value* value);
  // For a narrow read, perhaps padded: the four bytes from it on, as an i32. Lanes that differ are
  // each at a multiple of four bytes. Null if the padding is of a kind that needs a branch.
  Value* EmitWord(const Expr& expr);
  // Of the first lane.
  Value* AddressOf(const Expr& read);
  // In terms of `axes`.
  Index StoreOffset(const Tensor& tensor, const std::vector<Var>& axes) const;
  void Store(const Tensor& tensor, const std::vector<Var>& axes, Value* value);
  // Stores the values of this position and of those after it in memory, as StoreTransposed does.
  void StoreNeighbours(const Tensor& tensor, const std::vector<Var>& axes,
                       const std::vector<Value*>& values);

  // If more than `most` scalars have been loaded, each is loaded again at its next use.
  void LimitLoadedScalars(int64_t most);

  // Emits `body` with some conditions of a kWhen, as they are written there, known to hold.
  void Assuming(const std::vector<Index>& conditions, absl::FunctionRef<void()> body);
  // Whether a kWhen is known to take its second operand here.
  bool NeverHolds(const Expr& when);

 private:
  struct Key {
    const ExprNode* node;
    Value* guard;
    bool word;
    absl::InlinedVector<int, 8> position;
    friend bool operator==(const Key&, const Key&) = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Key& key) {
      return H::combine(std::move(hash), key.node, key.guard, key.word, key.position);
    }
  };
  struct Emitted {
    Value* value;
    Builder::ScopeId scope;
  };
  // A padded read costs nothing in the inner loops: outside them, its pointer is set either into
  // the tensor or to a row of the padding value.
  struct Padding {
    Value* row;
    Index along_row;  // The part of the read's offset that is added after that choice.
  };
  // The conditions of a kWhen that are still open at this position.
  struct Conditions {
    std::vector<Index> open;
    bool fails = false;
    bool varies = false;
  };

  void PreparePadding(const Expr& when);
  const std::vector<Var>& VarsOf(const Expr& expr);
  Key KeyOf(const Expr& expr, bool word = false);
  Value* EmitOnce(Key key, absl::FunctionRef<Value*()> emit);
  bool Varies(const Expr& expr);
  const Index& OffsetOf(const Expr& read);
  Conditions Decide(const Expr& when);

  Value* EmitNode(const Expr& expr);
  // LoadAdjacent, but once for each address: a window that slides reads most elements again.
  Value* Load(Value* address, Type type, int lanes, Value* mask);
  Value* EmitRead(const Expr& read, Type as);
  Value* EmitPaddedRead(const Expr& when, const Conditions& conditions, Type as);
  Value* EmitWhen(const Expr& when);
  Value* EmitBranch(const Expr& like, Value* condition, absl::FunctionRef<Value*()> then,
                    absl::FunctionRef<Value*()> otherwise);
  Value* EmitUnderMask(const Expr& expr, Value* mask);
  Value* EmitLookup(const Expr& lookup);
  Value* EmitReduction(const Expr& reduction);
  // `compensated` is null unless the reduction is a long sum.
  void EmitReductionLoops(const Expr& reduction, size_t loop, llvm::AllocaInst* total,
                          CompensatedSums* compensated);

  Builder& b_;
  const Buffers& buffers_;
  Value* out_of_range_;
  Lanes lanes_;
  // Inside a kWhen that differs between lanes: lanes_.mask, which may then have no lane set.
  Value* guard_ = nullptr;
  Substitution position_;
  std::map<Index, int> numbers_;                     // One for each value ever bound.
  absl::flat_hash_map<int64_t, int> bound_numbers_;  // By variable.
  std::vector<Index> assumed_;
  absl::flat_hash_map<Key, Emitted> emitted_;
  absl::flat_hash_map<std::tuple<Value*, Type, int, Value*>, Emitted> loaded_;
  // Positions that differ may read the same addresses, as those of a block of Winograd's do.
  absl::flat_hash_map<std::tuple<Op, Type, Value*, Value*>, Emitted> operations_;
  absl::node_hash_map<const ExprNode*, std::vector<Var>> free_vars_;
  absl::node_hash_map<const ExprNode*, Index> offsets_;
  absl::flat_hash_map<const ExprNode*, Padding> paddings_;
  std::map<std::pair<Value*, int64_t>, Value*> rows_;  // By the value in them and their length.
  std::map<Index, int> signs_;                         // 1: never negative, -1: always, 0: unknown.
};

}  // namespace whet
