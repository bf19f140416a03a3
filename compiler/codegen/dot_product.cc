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

// PMADDUBSW would be quicker, but it saturates at 16 bits. So even and odd bytes are widened first.
Value* WideningDot(Builder& b, Value* sums, Value* bytes, Value* weights) {
  const int lanes = LanesOf(sums);
  llvm::Type* pairs = WithLanes(b.getInt16Ty(), 2 * lanes);
  bytes = b.CreateBitCast(bytes, pairs);
  weights = b.CreateBitCast(weights, pairs);
  const auto multiply =
      lanes == 16 ? llvm::Intrinsic::x86_avx512_pmaddw_d_512 : llvm::Intrinsic::x86_avx2_pmadd_wd;
  Value* even = b.CreateIntrinsic(
      multiply, {}, {b.CreateAnd(bytes, 0xff), b.CreateAShr(b.CreateShl(weights, 8), 8)});
  Value* odd = b.CreateIntrinsic(multiply, {}, {b.CreateLShr(bytes, 8), b.CreateAShr(weights, 8)});
  return b.CreateAdd(sums, b.CreateAdd(even, odd));
}

}  // namespace

Value* EmitDotProduct(Builder& b, const Target& target, Value* sums, Value* bytes, Value* weights) {
  if (target.architecture == Architecture::kArm) return ArmDot(b, sums, bytes, weights);
  const bool wide = LanesOf(sums) == 16;
  if (!target.Has(wide ? "avx512vnni" : "avxvnni")) return WideningDot(b, sums, bytes, weights);
  return b.CreateIntrinsic(
      wide ? llvm::Intrinsic::x86_avx512_vpdpbusd_512 : llvm::Intrinsic::x86_avx512_vpdpbusd_256,
      {}, {sums, bytes, weights});
}

}  // namespace whet
