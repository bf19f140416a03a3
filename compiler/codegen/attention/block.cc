#include "compiler/codegen/attention/block.h"

#include <algorithm>

#include "compiler/codegen/tile/tile.h"
#include "compiler/schedule/sum_of_products.h"

namespace whet {

AttentionBlock::AttentionBlock(const Task& task, const Nest& nest)
    : task_(task), b_(task.builder), nest_(nest) {
  const Span& queries = nest.region[parts().query_axis];
  query_count_ = Named(b_.Emit(queries.end - queries.begin), tiling().block_rows() + 1);
  for (int count = 0; count <= tiling().lanes; ++count) {
    b_.Define(lane_vars_.emplace_back("lane", count), b_.Ramp(b_.getInt64Ty(), tiling().lanes, 1));
  }
}

ElementEmitter AttentionBlock::EmitterFor(const Expr& expr) const {
  ElementEmitter emitter(b_, task_.buffers, expr, task_.out_of_range);
  for (size_t axis = 0; axis < nest_.region.size(); ++axis) {
    emitter.Bind(stage().axes[axis], nest_.region[axis].begin);
  }
  return emitter;
}

void AttentionBlock::MoveToQuery(ElementEmitter& emitter, const Index& row) const {
  emitter.Bind(query_axis(), nest_.region[parts().query_axis].begin + row);
}

void AttentionBlock::MoveToVector(ElementEmitter& emitter, const Var& var, const Index& start,
                                  int64_t count, Value* mask) const {
  const int lanes = tiling().lanes;
  emitter.Bind(var, start + lane_vars_[count]);
  emitter.SetLanes(
      {lanes, lane_vars_[count], count < lanes ? LanesBefore(b_, lanes, 0, count) : mask});
}

Value* AttentionBlock::EmitVector(ElementEmitter& emitter, const Expr& expr, const Var& var,
                                  const Index& start, int64_t count) const {
  MoveToVector(emitter, var, start, count);
  Value* value = b_.Broadcast(emitter.Emit(expr), tiling().lanes);
  Value* mask = emitter.lanes().mask;
  return mask == nullptr ? value : b_.CreateSelect(mask, value, Splat(0));
}

void AttentionBlock::PrefetchAfter(ElementEmitter& emitter, const Expr& operand, const Var& var,
                                   const Index& key) const {
  constexpr int64_t kKeysAhead = 16;
  constexpr int64_t kMostLines = 8;
  const Expr& read = Uncast(operand);
  if (read->op != Op::kRead || parts().gathers_keys || parts().gathers_values) return;
  const int64_t line = kCacheLineBytes / ByteSize(read->type);
  emitter.SetLanes({});
  emitter.Bind(parts().key, Min(key + kKeysAhead, key_count() - 1));
  for (int64_t at = 0; at < std::min(var.extent().constant_term(), kMostLines * line); at += line) {
    emitter.Bind(var, at);
    Prefetch(emitter.AddressOf(read));
  }
}

void AttentionBlock::Prefetch(Value* address) const {
  // For reading, into L2, as data.
  b_.CreateIntrinsic(llvm::Intrinsic::prefetch, address->getType(),
                     {address, b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
}

Value* AttentionBlock::Address(const Rows& array, const Index& row, const Index& column) const {
  return b_.Advance(b_.Advance(task_.scratch, array.offset, 1), row * array.stride + column, 4);
}

Value* AttentionBlock::ScoreAddress(const Index& panel, const Index& row,
                                    const Index& vector) const {
  return Address(layout().scores, panel, row * tiling().panel_keys() + vector * tiling().lanes);
}

Value* AttentionBlock::LoadScalar(Value* address) const {
  return LoadAdjacent(b_, address, Type::kF32, 1, nullptr);
}

Value* AttentionBlock::LoadVector(Value* address) const {
  return LoadAdjacent(b_, address, Type::kF32, tiling().lanes, nullptr);
}

void AttentionBlock::Store(Value* address, Value* value) const {
  b_.CreateAlignedStore(value, address, llvm::Align(4));
}

void AttentionBlock::AddTo(Value* address, Value* vector) const {
  Store(address, b_.CreateFAdd(vector, LoadVector(address)));
}

Value* AttentionBlock::Splat(double value) const {
  return llvm::ConstantFP::get(WithLanes(b_.getFloatTy(), tiling().lanes), value);
}

Index AttentionBlock::Named(Value* value, const Extent& limit) const {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(value)) return known->getSExtValue();
  const Var name("at", limit);
  b_.Define(name, value);
  return name;
}

void AttentionBlock::For(const Index& begin, const Index& end, const Extent& limit,
                         absl::FunctionRef<void(const Index&)> body) const {
  b_.For(b_.Emit(begin), b_.Emit(end), 1, [&](Value* i) { body(Named(i, limit)); });
}

void AttentionBlock::ForQueries(absl::FunctionRef<void(const Index&)> body) const {
  For(0, query_count_, tiling().block_rows(), body);
}

void AttentionBlock::ForRowTiles(absl::FunctionRef<void(const Index&, int)> body) const {
  Index begin = 0;
  for (const int height : tiling().Heights()) {
    const Index end = FloorDiv(query_count_, height);
    For(FloorDiv(begin, height), end, tiling().block_rows() / height,
        [&](const Index& tile) { body(tile * height, height); });
    if (FloorMod(query_axis().extent(), height) == 0) break;
    begin = end * height;
  }
}

void AttentionBlock::ForVectors(const Extent& extent,
                                absl::FunctionRef<void(const Index&, int64_t)> body) const {
  const int64_t lanes = tiling().lanes;
  const int64_t turn = 8 * lanes;
  const int64_t length = extent.constant_term();
  For(0, length / turn, length / turn, [&](const Index& i) {
    for (int64_t start = 0; start < turn; start += lanes) body(i * turn + start, lanes);
  });
  for (int64_t start = length / turn * turn; start < length; start += lanes) {
    body(start, std::min(lanes, length - start));
  }
}

VectorSums::VectorSums(const AttentionBlock& block, int count) : b_(block.builder()) {
  for (int i = 0; i < count; ++i) {
    b_.CreateStore(block.Splat(0), variables_.emplace_back(b_.Variable(block.Splat(0)->getType())));
  }
}

void VectorSums::Add(int sum, Value* x, Value* y) {
  b_.CreateStore(
      b_.CreateIntrinsic(llvm::Intrinsic::fma, x->getType(), {x, y, b_.Get(variables_[sum])}),
      variables_[sum]);
}

std::vector<Value*> VectorSums::Values() {
  std::vector<Value*> values;
  for (llvm::AllocaInst* variable : variables_) values.push_back(b_.Get(variable));
  return values;
}

}  // namespace whet
