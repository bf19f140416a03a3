#include "compiler/codegen/dot_product.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

namespace whet {
namespace {

// SDOT wants both sides signed, and u * w = (u - 128) * w - (-128) * w.
Value* ArmDot(Builder& b, Value* sums, Value* bytes, Value* weights) {
  llvm::Type* narrow = WithLanes(b.getInt8Ty(), 16);
  Value* bias = llvm::ConstantInt::get(narrow, 0x80);
  const auto dot = [&](Value* start, Value* left) {
    return b.CreateIntrinsic(llvm::Intrinsic::aarch64_neon_sdot, {sums->getType(), narrow},
                             {start, left, b.CreateBitCast(weights, narrow)});
  };
  Value* excess = dot(llvm::Constant::getNullValue(sums->getType()), bias);
  return b.CreateSub(dot(sums, b.CreateXor(b.CreateBitCast(bytes, narrow), bias)), excess);
}

Value* AsPairs(Builder& b, Value* words) {
  return b.CreateBitCast(words, WithLanes(b.getInt16Ty(), 2 * LanesOf(words)));
}

Value* PairDot(Builder& b, Value* left, Value* right) {
  return b.CreateIntrinsic(LanesOf(left) == 32 ? llvm::Intrinsic::x86_avx512_pmaddw_d_512
                                               : llvm::Intrinsic::x86_avx2_pmadd_wd,
                           {}, {left, right});
}

// PMADDUBSW would be quicker, but it saturates at 16 bits. So even and odd bytes are widened first.
Value* WideningDot(Builder& b, Value* sums, Value* bytes, Value* weights) {
  bytes = AsPairs(b, bytes);
  weights = AsPairs(b, weights);
  Value* even = PairDot(b, b.CreateAnd(bytes, 0xff), b.CreateAShr(b.CreateShl(weights, 8), 8));
  Value* odd = PairDot(b, b.CreateLShr(bytes, 8), b.CreateAShr(weights, 8));
  return b.CreateAdd(sums, b.CreateAdd(even, odd));
}

}  // namespace

Value* EmitDotProduct(Builder& b, const Target& target, Type type, Value* sums, Value* values,
                      Value* weights) {
  if (type == Type::kI16) {
    return b.CreateAdd(sums, PairDot(b, AsPairs(b, values), AsPairs(b, weights)));
  }
  if (target.architecture == Architecture::kArm) return ArmDot(b, sums, values, weights);
  if (!target.has_byte_dot()) return WideningDot(b, sums, values, weights);
  return b.CreateIntrinsic(LanesOf(sums) == 16 ? llvm::Intrinsic::x86_avx512_vpdpbusd_512
                                               : llvm::Intrinsic::x86_avx512_vpdpbusd_256,
                           {}, {sums, values, weights});
}

}  // namespace whet
