#include "compiler/codegen/quantize.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <optional>

#include "compiler/codegen/arithmetic.h"

namespace whet {
namespace {

constexpr int kQuantizedLanes = 8;

struct Quantization {
  Expr scaled;
  Expr zero_point;  // Of the result's type.
};

std::optional<Quantization> AsQuantization(const Expr& expr) {
  if (expr->op != Op::kCast || (expr->type != Type::kU8 && expr->type != Type::kI8)) {
    return std::nullopt;
  }
  const Expr& sum = expr->operands[0];
  if (sum->type != Type::kF32) return std::nullopt;
  if (sum->op == Op::kRound) return Quantization{sum->operands[0], Literal(expr->type, 0)};
  if (sum->op != Op::kAdd || sum->operands[0]->op != Op::kRound) return std::nullopt;
  const Expr& shift = sum->operands[1];
  if (shift->op != Op::kCast || shift->operands[0]->type != expr->type) return std::nullopt;
  return Quantization{sum->operands[0]->operands[0], shift->operands[0]};
}

class Quantizer {
 public:
  Quantizer(Builder& b, Type type, Value* scaled, Value* zero_point)
      : b_(b), type_(type), scaled_(scaled), zero_point_(zero_point) {
    // NaN must become 0. For u8 that is where the lowest values go.
    if (IsSigned(type)) {
      scaled_ = b.CreateSelect(b.CreateFCmpORD(scaled, scaled), scaled, Preimage(0));
    }
  }

  Value* Wide() {
    Value* lowest = Preimage(LowestInteger(type_));
    Value* highest = Preimage(HighestInteger(type_));
    Value* x = b_.CreateSelect(b_.CreateFCmpOGT(scaled_, lowest), scaled_, lowest);
    x = b_.CreateSelect(b_.CreateFCmpOLT(x, highest), x, highest);
    return b_.CreateAdd(Nearest(x), ZeroPoint(Type::kI32));
  }

  Value* Narrow() {
    // Whatever i32 cannot hold is converted to its lowest value, so only the top needs a limit.
    Value* limit = llvm::ConstantFP::get(scaled_->getType(), 1024);
    Value* x = Nearest(b_.CreateSelect(b_.CreateFCmpOLT(limit, scaled_), limit, scaled_));
    Value* words = b_.CreateIntrinsic(llvm::Intrinsic::x86_sse2_packssdw_128, {},
                                      {Lanes(x, 0, 4), Lanes(x, 4, 4)});
    words = b_.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, words, ZeroPoint(Type::kI16));
    const llvm::Intrinsic::ID pack = IsSigned(type_) ? llvm::Intrinsic::x86_sse2_packsswb_128
                                                     : llvm::Intrinsic::x86_sse2_packuswb_128;
    return Lanes(b_.CreateIntrinsic(pack, {}, {words, words}), 0, kQuantizedLanes);
  }

 private:
  Value* ZeroPoint(Type as) {
    return b_.Broadcast(EmitCast(b_, type_, as, zero_point_), kQuantizedLanes);
  }

  // The value that is quantised to `integer` with no rounding.
  Value* Preimage(int64_t integer) {
    return b_.CreateFSub(llvm::ConstantFP::get(scaled_->getType(), static_cast<double>(integer)),
                         ZeroPoint(Type::kF32));
  }

  Value* Nearest(Value* x) {
    return b_.CreateIntrinsic(llvm::Intrinsic::x86_avx_cvt_ps2dq_256, {}, {x});
  }

  Value* Lanes(Value* x, unsigned first, unsigned count) {
    return b_.CreateShuffleVector(x, llvm::createSequentialMask(first, count, 0));
  }

  Builder& b_;
  const Type type_;
  Value* scaled_;
  Value* zero_point_;
};

}  // namespace

Value* EmitQuantized(Builder& b, ElementEmitter& emitter, const Expr& expr) {
  if (expr->op != Op::kCast || emitter.lanes().count != kQuantizedLanes ||
      !b.target().Has("avx2")) {
    return nullptr;
  }
  const bool widens = expr->type == Type::kI32 || expr->type == Type::kF32;
  const std::optional<Quantization> found = AsQuantization(widens ? expr->operands[0] : expr);
  if (!found) return nullptr;
  Value* scaled = emitter.Emit(found->scaled);
  if (LanesOf(scaled) != kQuantizedLanes) return nullptr;
  Quantizer quantizer(b, found->zero_point->type, scaled, emitter.Emit(found->zero_point));
  return widens ? EmitCast(b, Type::kI32, expr->type, quantizer.Wide()) : quantizer.Narrow();
}

}  // namespace whet
