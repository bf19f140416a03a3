// What the phases of an attention share: the block of queries, the arrays in scratch, and loops.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/codegen/element.h"
#include "compiler/codegen/nest.h"
#include "compiler/schedule/lowering/attention_nest.h"

namespace whet {

class AttentionBlock {
 public:
  using Rows = AttentionNest::Rows;

  AttentionBlock(const Task& task, const Nest& nest);

  Builder& builder() const { return b_; }
  const Stage& stage() const { return nest_.stage; }
  const AttentionNest& layout() const { return *nest_.attention; }
  const Attention& parts() const { return *layout().parts; }
  const AttentionTiling& tiling() const { return layout().tiling; }
  const Index& query_count() const { return query_count_; }
  const Extent& key_count() const { return parts().key.extent(); }
  const Var& query_axis() const { return stage().axes[parts().query_axis]; }
  const Var& value_axis() const { return stage().axes[parts().value_axis]; }

  // For the parts of `expr`, at the block's head.
  ElementEmitter EmitterFor(const Expr& expr) const;
  void MoveToQuery(ElementEmitter& emitter, const Index& row) const;
  // Puts the lanes along `var`, from `start` on. Those that `mask` has exist, or else `count`.
  void MoveToVector(ElementEmitter& emitter, const Var& var, const Index& start, int64_t count,
                    Value* mask = nullptr) const;
  // Moves there and emits `expr`. The lanes from `count` on are 0.
  Value* EmitVector(ElementEmitter& emitter, const Expr& expr, const Var& var, const Index& start,
                    int64_t count) const;
  // Prefetches what `operand`, whose elements lie along `var`, has for a key some way after `key`.
  // The hardware does not follow keys that lie a row of all the heads apart.
  void PrefetchAfter(ElementEmitter& emitter, const Expr& operand, const Var& var,
                     const Index& key) const;
  void Prefetch(Value* address) const;

  // Of an f32.
  Value* Address(const Rows& array, const Index& row, const Index& column = 0) const;
  Value* ScoreAddress(const Index& panel, const Index& row, const Index& vector) const;
  Value* LoadScalar(Value* address) const;
  Value* LoadVector(Value* address) const;
  void Store(Value* address, Value* value) const;
  void AddTo(Value* address, Value* vector) const;
  Value* Splat(double value) const;

  // A variable that stands for `value`, which is an i64 from 0 to `limit` - 1.
  Index Named(Value* value, const Extent& limit) const;
  // From `begin` to `end`, which is no more than `limit`.
  void For(const Index& begin, const Index& end, const Extent& limit,
           absl::FunctionRef<void(const Index&)> body) const;
  void ForQueries(absl::FunctionRef<void(const Index& row)> body) const;
  void ForRowTiles(absl::FunctionRef<void(const Index& row, int height)> body) const;
  // Over a fixed extent. The last vector may have fewer lanes.
  void ForVectors(const Extent& extent,
                  absl::FunctionRef<void(const Index& start, int64_t count)> body) const;

 private:
  const Task& task_;
  Builder& b_;
  const Nest& nest_;
  Index query_count_;
  std::vector<Var> lane_vars_;  // By the number of lanes that exist.
};

// Vectors in registers, which start at 0.
class VectorSums {
 public:
  VectorSums(const AttentionBlock& block, int count);

  void Add(int sum, Value* x, Value* y);  // Their product.
  std::vector<Value*> Values();

 private:
  Builder& b_;
  std::vector<llvm::AllocaInst*> variables_;
};

}  // namespace whet
