#include "compiler/codegen/attention/operands.h"

#include <vector>

#include "compiler/codegen/arithmetic.h"
#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

// Emits vectors of an operand, and keeps the greatest magnitude among them.
class OperandReader {
 public:
  OperandReader(const AttentionBlock& block, const Expr& operand, const Var& along)
      : block_(block),
        b_(block.builder()),
        operand_(operand),
        along_(along),
        emitter_(block.EmitterFor(operand)),
        greatest_(b_.Variable(WithLanes(b_.getInt32Ty(), block.tiling().lanes))) {
    b_.CreateStore(llvm::Constant::getNullValue(greatest_->getAllocatedType()), greatest_);
  }

  ElementEmitter& emitter() { return emitter_; }

  // The lanes from `count` on are 0.
  Value* Vector(const Index& start, int64_t count) {
    Value* value = block_.EmitVector(emitter_, operand_, along_, start, count);
    // Without their signs, floats are ordered as their bits are, and NaN is above infinity.
    Value* bits = b_.CreateAnd(b_.CreateBitCast(value, greatest_->getAllocatedType()), 0x7fffffff);
    b_.CreateStore(b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b_.Get(greatest_), bits),
                   greatest_);
    return value;
  }

  Value* Magnitude() {
    return b_.CreateBitCast(ReduceLanes(b_, Op::kMax, Type::kI32, b_.Get(greatest_)),
                            b_.getFloatTy());
  }

 private:
  const AttentionBlock& block_;
  Builder& b_;
  const Expr& operand_;
  const Var& along_;
  ElementEmitter emitter_;
  llvm::AllocaInst* greatest_;
};

}  // namespace

Value* PackQueries(const AttentionBlock& block) {
  const Attention& parts = block.parts();
  OperandReader reader(block, parts.queries, parts.feature);
  block.ForQueries([&](const Index& row) {
    block.MoveToQuery(reader.emitter(), row);
    block.ForVectors(parts.feature.extent(), [&](const Index& start, int64_t count) {
      block.Store(block.Address(block.layout().queries, row, start), reader.Vector(start, count));
    });
  });
  return reader.Magnitude();
}

Value* PackKeys(const AttentionBlock& block) {
  const Attention& parts = block.parts();
  const int64_t width = block.tiling().panel_keys();
  const int64_t groups = width / kTransposedVectors;
  const Extent& panels = block.layout().key_panels;
  OperandReader reader(block, parts.keys, parts.feature);
  const auto pack_group = [&](const Index& panel, const Index& column) {
    for (int i = 0; i < kTransposedVectors; ++i) {
      block.PrefetchAfter(reader.emitter(), parts.keys, parts.feature, panel * width + column + i);
    }
    block.ForVectors(parts.feature.extent(), [&](const Index& start, int64_t count) {
      std::vector<Value*> vectors;
      for (int i = 0; i < kTransposedVectors; ++i) {
        reader.emitter().Bind(parts.key, Min(panel * width + column + i, block.key_count() - 1));
        vectors.push_back(reader.Vector(start, count));
      }
      const Lanes& lanes = reader.emitter().lanes();
      StoreTransposed(block.builder(), block.Address(block.layout().keys, panel, column),
                      Type::kF32, lanes, (start + *lanes.lane) * width, vectors);
    });
  };
  block.For(0, panels, panels, [&](const Index& panel) {
    block.For(0, groups, groups,
              [&](const Index& group) { pack_group(panel, group * kTransposedVectors); });
  });
  return reader.Magnitude();
}

Value* PackValues(const AttentionBlock& block) {
  const int64_t width = block.tiling().panel_keys();
  const Extent& keys = block.key_count();
  const Extent& elements = block.value_axis().extent();
  const auto address = [&](const Index& key, const Index& element) {
    return block.Address(block.layout().values, FloorDiv(element, width),
                         key * width + FloorMod(element, width));
  };
  OperandReader reader(block, block.parts().values, block.value_axis());
  block.For(0, keys, keys, [&](const Index& key) {
    block.PrefetchAfter(reader.emitter(), block.parts().values, block.value_axis(), key);
    reader.emitter().Bind(block.parts().key, key);
    block.ForVectors(elements, [&](const Index& start, int64_t count) {
      block.Store(address(key, start), reader.Vector(start, count));
    });
  });
  const Extent padded = CeilDiv(keys, block.tiling().unroll) * block.tiling().unroll;
  block.For(keys, padded, padded, [&](const Index& key) {
    block.ForVectors(elements, [&](const Index& start, int64_t /*count*/) {
      block.Store(address(key, start), block.Splat(0));
    });
  });
  return reader.Magnitude();
}

}  // namespace whet
