#include "compiler/codegen/tile/dot_product.h"

namespace whet {

Value* EmitDotProduct(Builder& b, const DotInstruction& dot, Value* sums, Value* values,
                      Value* weights) {
  using enum DotInstruction::Emitter;
  const llvm::Intrinsic::ID intrinsic = llvm::Function::lookupIntrinsicID(dot.intrinsic);
  const auto call = [&](std::initializer_list<Value*> operands) {
    return b.CreateIntrinsic(sums->getType(), intrinsic, operands);
  };
  if (dot.emitter == kAccumulate) return call({sums, values, weights});

  if (dot.emitter == kAccumulateSigned) {
    // u * w = (u - 128) * w - (-128) * w.
    llvm::Type* bytes = WithLanes(b.getInt8Ty(), 4 * dot.lanes);
    Value* bias = llvm::ConstantInt::get(bytes, 0x80);
    Value* zero = llvm::Constant::getNullValue(sums->getType());
    Value* excess = call({zero, bias, b.CreateBitCast(weights, bytes)});
    Value* shifted = b.CreateXor(b.CreateBitCast(values, bytes), bias);
    return b.CreateSub(call({sums, shifted, b.CreateBitCast(weights, bytes)}), excess);
  }

  llvm::Type* pairs = WithLanes(b.getInt16Ty(), 2 * dot.lanes);
  values = b.CreateBitCast(values, pairs);
  weights = b.CreateBitCast(weights, pairs);
  if (dot.emitter == kPairs) return b.CreateAdd(sums, call({values, weights}));
  // PMADDUBSW would be quicker than widening, but it saturates at 16 bits.
  Value* even = call({b.CreateAnd(values, 0xff), b.CreateAShr(b.CreateShl(weights, 8), 8)});
  Value* odd = call({b.CreateLShr(values, 8), b.CreateAShr(weights, 8)});
  return b.CreateAdd(sums, b.CreateAdd(even, odd));
}

}  // namespace whet
