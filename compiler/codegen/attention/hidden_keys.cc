#include "compiler/codegen/attention/hidden_keys.h"

#include <array>
#include <limits>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/tile/tile.h"
#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

constexpr double kNoScore = -std::numeric_limits<double>::infinity();
// EmitExp gives 0 below this.
constexpr double kVanishingExponent = -88;
// Leaves room for a row whose highest score is negative.
constexpr double kHiddenCeiling = 2 * kVanishingExponent;

Value* Single(Builder& b, double value) { return llvm::ConstantFP::get(b.getFloatTy(), value); }

Value* IsFiniteMagnitude(Builder& b, Value* magnitude) {
  return b.CreateFCmpOLT(magnitude, Single(b, -kNoScore));
}

// No less than the magnitude of any product, or NaN if a product may not be finite.
Value* ProductBound(const AttentionBlock& block, Value* queries, Value* keys) {
  constexpr double kRoomForRounding = 1.01;
  Builder& b = block.builder();
  const auto features = static_cast<double>(block.parts().feature.extent().constant_term());
  Value* bound = b.CreateFMul(b.CreateFMul(queries, keys), Single(b, features * kRoomForRounding));
  return b.CreateSelect(IsFiniteMagnitude(b, bound), bound,
                        llvm::ConstantFP::getNaN(b.getFloatTy()));
}

class ScoreCeiling {
 public:
  ScoreCeiling(const AttentionBlock& block, Value* product_bound)
      : block_(block),
        b_(block.builder()),
        bound_(Read({"bound", Type::kF32, {}}, {})),
        ceiling_(Binary(Op::kMaximum, ScoreAt(bound_), ScoreAt(Unary(Op::kNeg, bound_)))),
        emitter_(block.EmitterFor(ceiling_)),
        highest_(b_.Variable(block.Splat(0)->getType())) {
    emitter_.Provide(bound_, product_bound);
  }

  // NaN if any score in the panel may be.
  Value* OfPanel(const Index& panel) {
    const int lanes = block_.tiling().lanes;
    const int vectors = block_.tiling().vectors;
    const Extent& keys = block_.key_count();
    const Index first = panel * block_.tiling().panel_keys();
    b_.CreateStore(block_.Splat(kNoScore), highest_);
    const Index room = keys - first - block_.tiling().panel_keys();
    b_.If(
        FloorMod(keys, block_.tiling().panel_keys()) == 0 ? b_.getTrue()
                                                          : b_.AllNonNegative(std::array{room}),
        [&] { AddRows(first, vectors, nullptr); },
        [&] {
          block_.For(0, CeilDiv(keys - first, lanes), vectors, [&](const Index& vector) {
            const Index start = first + vector * lanes;
            AddRows(start, 1, LanesBefore(b_, lanes, start, keys));
          });
        });
    return ReduceLanes(b_, Op::kMaximum, Type::kF32, b_.Get(highest_));
  }

 private:
  Expr ScoreAt(const Expr& product) const {
    return ReplaceNode(block_.parts().score, block_.parts().product, product);
  }

  void AddRows(const Index& start, int vectors, Value* mask) {
    const int lanes = block_.tiling().lanes;
    const auto add_row = [&](const Index& row) {
      block_.MoveToQuery(emitter_, row);
      for (int i = 0; i < vectors; ++i) {
        block_.MoveToVector(emitter_, block_.parts().key, start + i * lanes, lanes, mask);
        Value* value = b_.Broadcast(emitter_.Emit(ceiling_), lanes);
        if (mask != nullptr) value = b_.CreateSelect(mask, value, block_.Splat(kNoScore));
        b_.CreateStore(EmitBinary(b_, Op::kMaximum, Type::kF32, b_.Get(highest_), value), highest_);
      }
    };
    if (!FreeVars(ceiling_).contains(block_.query_axis())) return add_row(0);
    block_.ForQueries(add_row);
  }

  const AttentionBlock& block_;
  Builder& b_;
  const Expr bound_;  // Stands for the bound on the products, and is never loaded.
  const Expr ceiling_;
  ElementEmitter emitter_;
  llvm::AllocaInst* highest_;
};

}  // namespace

VisiblePanels GuessVisiblePanels(const AttentionBlock& block, Value* queries, Value* keys,
                                 Value* values) {
  Builder& b = block.builder();
  const Extent& panels = block.layout().key_panels;
  const auto variable = [&](Value* initial) {
    llvm::AllocaInst* made = b.Variable(initial->getType());
    b.CreateStore(initial, made);
    return made;
  };
  llvm::AllocaInst* begin = variable(b.getInt64(0));
  llvm::AllocaInst* end = variable(b.Emit(panels));
  llvm::AllocaInst* ceiling = variable(Single(b, kNoScore));
  // 0 while panels are taken off the front, 1 while off the back, and 2 when that is done.
  llvm::AllocaInst* side =
      variable(b.CreateSelect(IsFiniteMagnitude(b, values), b.getInt64(0), b.getInt64(2)));
  ScoreCeiling scores(block, ProductBound(block, queries, keys));
  const auto try_panel = [&] {
    Value* front = b.CreateIsNull(b.Get(side));
    Value* last = b.CreateSub(b.Get(end), b.getInt64(1));
    Value* own = scores.OfPanel(block.Named(b.CreateSelect(front, b.Get(begin), last), panels));
    b.If(
        b.CreateFCmpOLT(own, Single(b, kHiddenCeiling)),
        [&] {
          b.CreateStore(EmitBinary(b, Op::kMax, Type::kF32, b.Get(ceiling), own), ceiling);
          b.CreateStore(b.CreateAdd(b.Get(begin), b.CreateZExt(front, b.getInt64Ty())), begin);
          b.CreateStore(b.CreateSelect(front, b.Get(end), last), end);
        },
        [&] { b.CreateStore(b.CreateAdd(b.Get(side), b.getInt64(1)), side); });
  };
  b.For(b.getInt64(0), b.Emit(panels + 1), 1, [&](Value* /*turn*/) {
    Value* some_left = b.CreateICmpSLT(b.Get(begin), b.Get(end));
    b.If(b.CreateAnd(b.CreateICmpSLT(b.Get(side), b.getInt64(2)), some_left), try_panel);
  });
  return {b.Get(begin), b.Get(end), b.Get(ceiling)};
}

Value* HidesEnough(Builder& b, const VisiblePanels& panels, Value* highest) {
  return b.CreateFCmpOLT(b.CreateFSub(panels.ceiling, highest), Single(b, kVanishingExponent));
}

}  // namespace whet
