#include "compiler/codegen/arithmetic.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <cmath>

#include "compiler/codegen/vector_math.h"
#include "proto/status.h"

namespace whet {
namespace {

namespace intrinsic = llvm::Intrinsic;

Value* Less(Builder& b, Type type, Value* x, Value* y) {
  if (IsFloat(type)) return b.CreateFCmpOLT(x, y);
  return IsSigned(type) ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
}

// x86's maximum keeps a NaN in `x` by itself. A reduction has its term in `y`, so the test of that
// is off the accumulator's chain, and windows that overlap share it. llvm.maximum would take twice
// the instructions there, to tell 0 from -0.
Value* ExtremeOrNan(Builder& b, Op op, Value* x, Value* y) {
  const bool highest = op == Op::kMaximum;
  if (b.target().architecture != Architecture::kX86) {
    return b.CreateBinaryIntrinsic(highest ? intrinsic::maximum : intrinsic::minimum, x, y);
  }
  Value* extreme = b.CreateSelect(highest ? b.CreateFCmpOLT(x, y) : b.CreateFCmpOLT(y, x), y, x);
  Value* is_nan = b.CreateFCmpUNO(y, y);
  if (InstructionSetOf(b.target()).has_mask_registers) return b.CreateSelect(is_nan, y, extreme);
  // A float with every bit set is NaN, and an `or` is cheaper than a blend.
  llvm::Type* bits = x->getType()->getWithNewType(b.getIntNTy(x->getType()->getScalarSizeInBits()));
  return b.CreateBitCast(b.CreateOr(b.CreateBitCast(extreme, bits), b.CreateSExt(is_nan, bits)),
                         x->getType());
}

// Calls the C library once for each lane. `name` is that of the function on doubles.
Value* CallLibm(Builder& b, const std::string& name, llvm::ArrayRef<Value*> operands) {
  llvm::Type* scalar = operands[0]->getType()->getScalarType();
  const llvm::FunctionCallee function = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      scalar->isFloatTy() ? name + "f" : name,
      llvm::FunctionType::get(scalar, std::vector(operands.size(), scalar), false));
  if (LanesOf(operands[0]) == 1) return b.CreateCall(function, operands);
  llvm::AllocaInst* result = b.Variable(operands[0]->getType());
  b.CreateStore(operands[0], result);
  b.For(b.getInt64(0), b.getInt64(LanesOf(operands[0])), 1, [&](Value* lane) {
    std::vector<Value*> scalars;
    for (Value* operand : operands) scalars.push_back(b.CreateExtractElement(operand, lane));
    Value* value = b.CreateCall(function, scalars);
    b.CreateStore(b.CreateInsertElement(b.Get(result), value, lane), result);
  });
  return b.Get(result);
}

// Of f32. The C library takes the angles that are too large to reduce in a few steps.
Value* SineOrCosine(Builder& b, Op op, Value* x) {
  Value* usual = op == Op::kSin ? EmitSin(b, x) : EmitCos(b, x);
  Value* large = b.CreateFCmpOGT(b.CreateUnaryIntrinsic(intrinsic::fabs, x),
                                 llvm::ConstantFP::get(x->getType(), kLargestAngle));
  llvm::AllocaInst* result = b.Variable(x->getType());
  b.CreateStore(usual, result);
  llvm::BasicBlock* test = b.GetInsertBlock();
  b.If(LanesOf(x) > 1 ? b.CreateOrReduce(large) : large, [&] {
    Value* exact = CallLibm(b, op == Op::kSin ? "sin" : "cos", x);
    b.CreateStore(b.CreateSelect(large, exact, usual), result);
  });
  // The registers are then saved only on the way to the calls.
  if (llvm::Instruction* branch = test->getTerminator();
      branch && branch->getNumSuccessors() == 2) {
    branch->setMetadata(llvm::LLVMContext::MD_prof,
                        llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights());
  }
  return b.Get(result);
}

// Rounds to odd, after which rounding to a half float gives what it would have in one step.
Value* NarrowToOdd(Builder& b, Value* x) {
  llvm::Type* single = x->getType()->getWithNewType(b.getFloatTy());
  llvm::Type* integer = single->getWithNewType(b.getInt32Ty());
  Value* nearest = b.CreateFPTrunc(x, single);
  Value* back = b.CreateFPExt(nearest, x->getType());
  Value* too_large = b.CreateFCmpOGT(b.CreateUnaryIntrinsic(intrinsic::fabs, back),
                                     b.CreateUnaryIntrinsic(intrinsic::fabs, x));
  Value* truncated =
      b.CreateSub(b.CreateBitCast(nearest, integer), b.CreateZExt(too_large, integer));
  Value* inexact = b.CreateZExt(b.CreateFCmpONE(back, x), integer);
  return b.CreateBitCast(b.CreateOr(truncated, inexact), single);
}

// LLVM takes vectors of 64-bit integers to f32 by way of f64 on aarch64, and so rounds twice. An
// integer that f64 cannot hold is rounded to odd at bit 11 here, which makes the first step exact.
Value* FitToDouble(Builder& b, Type type, Value* x) {
  const auto constant = [&](uint64_t bits) { return llvm::ConstantInt::get(x->getType(), bits); };
  constexpr uint64_t kLowBits = 0x7ff;
  Value* sticky = b.CreateAdd(b.CreateAnd(x, kLowBits), constant(kLowBits));
  Value* odd = b.CreateAnd(b.CreateOr(x, sticky), ~kLowBits);
  Value* magnitude = EmitUnary(b, Op::kAbs, type, x);
  return b.CreateSelect(b.CreateICmpULT(magnitude, constant(uint64_t{1} << 53)), x, odd);
}

// From f32. LLVM's own conversion calls a library, or flushes subnormal numbers to zero.
Value* RoundToBfloat(Builder& b, Value* x) {
  llvm::Type* integer = x->getType()->getWithNewType(b.getInt32Ty());
  Value* bits = b.CreateBitCast(x, integer);
  Value* bias =
      b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, 16), 1), llvm::ConstantInt::get(integer, 0x7fff));
  Value* quiet = b.CreateOr(bits, 0x400000);
  Value* rounded = b.CreateSelect(b.CreateFCmpUNO(x, x), quiet, b.CreateAdd(bits, bias));
  return b.CreateTrunc(b.CreateLShr(rounded, 16), integer->getWithNewType(b.getInt16Ty()));
}

// To f32.
Value* WidenHalf(Builder& b, Type from, Value* x) {
  const auto like_x = [&](llvm::Type* element) { return x->getType()->getWithNewType(element); };
  llvm::Type* single = like_x(b.getFloatTy());
  if (from == Type::kF16) return b.CreateFPExt(b.CreateBitCast(x, like_x(b.getHalfTy())), single);
  return b.CreateBitCast(b.CreateShl(b.CreateZExt(x, like_x(b.getInt32Ty())), 16), single);
}

// llvm.fptosi.sat means the same, but on x86 it is done one lane at a time.
Value* FloatToInteger(Builder& b, Type to, Value* x) {
  llvm::Type* result = x->getType()->getWithNewType(RegisterType(b, to));
  const auto real = [&](int64_t v) {
    return llvm::ConstantFP::get(x->getType(), RoundInteger(to, Type::kF64, v));
  };
  const int64_t most = SaturateReal(to, INFINITY);
  Value* lowest = real(LowestInteger(to));
  Value* highest = real(most);
  if (LowestInteger(to) != 0) x = b.CreateSelect(b.CreateFCmpORD(x, x), x, real(0));
  x = b.CreateSelect(b.CreateFCmpOGT(x, lowest), x, lowest);
  Value* fits = b.CreateFCmpOLT(x, highest);
  if (ByteSize(to) < 4) {
    llvm::Type* wide = result->getWithNewType(b.getInt32Ty());
    return b.CreateTrunc(b.CreateFPToSI(b.CreateSelect(fits, x, highest), wide), result);
  }
  return b.CreateSelect(fits, IsSigned(to) ? b.CreateFPToSI(x, result) : b.CreateFPToUI(x, result),
                        llvm::ConstantInt::get(result, most));
}

Value* Shift(Builder& b, Op op, Value* x, Value* count) {
  llvm::Type* type = x->getType();
  Value* fits = b.CreateICmpULT(count, llvm::ConstantInt::get(type, type->getScalarSizeInBits()));
  return b.CreateSelect(fits, op == Op::kShiftLeft ? b.CreateShl(x, count) : b.CreateLShr(x, count),
                        llvm::Constant::getNullValue(type));
}

Value* DivideIntegers(Builder& b, Op op, Type type, Value* x, Value* y) {
  Value* zero = llvm::Constant::getNullValue(x->getType());
  Value* one = llvm::ConstantInt::get(x->getType(), 1);
  Value* by_zero = b.CreateICmpEQ(y, zero);
  if (!IsSigned(type)) {
    y = b.CreateSelect(by_zero, one, y);
    return op == Op::kRem ? b.CreateURem(x, y) : b.CreateSelect(by_zero, zero, b.CreateUDiv(x, y));
  }
  // The lowest value divided by -1 traps, as does a division by 0.
  Value* negates = b.CreateICmpEQ(y, llvm::Constant::getAllOnesValue(x->getType()));
  y = b.CreateSelect(b.CreateOr(by_zero, negates), one, y);
  if (op == Op::kRem) return b.CreateSRem(x, y);
  return b.CreateSelect(by_zero, zero, b.CreateSelect(negates, b.CreateNeg(x), b.CreateSDiv(x, y)));
}

}  // namespace

llvm::Type* RegisterType(Builder& b, Type type) {
  if (type == Type::kF32) return b.getFloatTy();
  if (type == Type::kF64) return b.getDoubleTy();
  return b.getIntNTy(type == Type::kBool ? 1 : 8 * ByteSize(type));
}

Value* EmitLiteral(Builder& b, const Expr& literal) {
  llvm::Type* type = RegisterType(b, literal->type);
  if (literal->type == Type::kF16) return b.getInt16(HalfFromDouble(literal->real));
  if (literal->type == Type::kBF16) return b.getInt16(BfloatFromDouble(literal->real));
  if (IsFloat(literal->type)) return llvm::ConstantFP::get(type, literal->real);
  return llvm::ConstantInt::get(type, literal->integer, IsSigned(literal->type));
}

Value* EmitCast(Builder& b, Type from, Type to, Value* x) {
  if (from == to) return x;
  const auto like_x = [&](llvm::Type* element) { return x->getType()->getWithNewType(element); };
  if (IsHalfFloat(from)) return EmitCast(b, Type::kF32, to, WidenHalf(b, from, x));
  llvm::Type* result = like_x(RegisterType(b, to));
  if (IsHalfFloat(to)) {
    Value* single = from == Type::kF64 ? NarrowToOdd(b, x) : EmitCast(b, from, Type::kF32, x);
    if (to == Type::kBF16) return RoundToBfloat(b, single);
    return b.CreateBitCast(b.CreateFPTrunc(single, like_x(b.getHalfTy())), result);
  }
  if (to == Type::kBool) {
    Value* zero = llvm::Constant::getNullValue(x->getType());
    return IsFloat(from) ? b.CreateFCmpUNE(x, zero) : b.CreateICmpNE(x, zero);
  }
  if (IsFloat(from)) return IsFloat(to) ? b.CreateFPCast(x, result) : FloatToInteger(b, to, x);
  if (!IsFloat(to)) return b.CreateIntCast(x, result, IsSigned(from));
  if (ByteSize(from) == 8 && to == Type::kF32 && LanesOf(x) > 1 &&
      b.target().architecture != Architecture::kX86) {
    x = FitToDouble(b, from, x);
  }
  return IsSigned(from) ? b.CreateSIToFP(x, result) : b.CreateUIToFP(x, result);
}

Value* EmitUnary(Builder& b, Op op, Type type, Value* x) {
  const bool single = type == Type::kF32;
  switch (op) {
    case Op::kNeg:
      return IsFloat(type) ? b.CreateFNeg(x) : b.CreateNeg(x);
    case Op::kAbs:
      if (IsFloat(type)) return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
      return IsSigned(type) ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
    case Op::kNot:
      return b.CreateNot(x);
    case Op::kFloor:
      return b.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Op::kCeil:
      return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Op::kRound:
      return b.CreateUnaryIntrinsic(intrinsic::roundeven, x);
    case Op::kSqrt:
      return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Op::kExp:
      return single ? EmitExp(b, x) : CallLibm(b, "exp", x);
    case Op::kExpm1:
      return single ? EmitExpm1(b, x) : CallLibm(b, "expm1", x);
    case Op::kLog:
      return single ? EmitLog(b, x) : CallLibm(b, "log", x);
    case Op::kLog1p:
      return single ? EmitLog1p(b, x) : CallLibm(b, "log1p", x);
    case Op::kTanh:
      return single ? EmitTanh(b, x) : CallLibm(b, "tanh", x);
    case Op::kAtan:
      return single ? EmitAtan(b, x) : CallLibm(b, "atan", x);
    case Op::kTan:
      return CallLibm(b, "tan", x);
    case Op::kErf:
      return single ? EmitErf(b, x) : CallLibm(b, "erf", x);
    case Op::kErfc:
      return single ? EmitErfc(b, x) : CallLibm(b, "erfc", x);
    default:
      WHET_CHECK(op == Op::kSin || op == Op::kCos, "not a unary operator");
      return single ? SineOrCosine(b, op, x) : CallLibm(b, op == Op::kSin ? "sin" : "cos", x);
  }
}

Value* EmitBinary(Builder& b, Op op, Type type, Value* x, Value* y) {
  b.MatchLanes({&x, &y});
  const bool real = IsFloat(type);
  switch (op) {
    case Op::kAdd:
      return real ? b.CreateFAdd(x, y) : b.CreateAdd(x, y);
    case Op::kSub:
      return real ? b.CreateFSub(x, y) : b.CreateSub(x, y);
    case Op::kMul:
      return real ? b.CreateFMul(x, y) : b.CreateMul(x, y);
    case Op::kDiv:
      return real ? b.CreateFDiv(x, y) : DivideIntegers(b, op, type, x, y);
    case Op::kRem:
      return real ? CallLibm(b, "fmod", {x, y}) : DivideIntegers(b, op, type, x, y);
    case Op::kMin:
      return b.CreateSelect(Less(b, type, y, x), y, x);
    case Op::kMax:
      return b.CreateSelect(Less(b, type, x, y), y, x);
    case Op::kMinimum:
    case Op::kMaximum:
      return ExtremeOrNan(b, op, x, y);
    case Op::kPow:
      return CallLibm(b, "pow", {x, y});
    case Op::kEq:
      return real ? b.CreateFCmpOEQ(x, y) : b.CreateICmpEQ(x, y);
    case Op::kLt:
      return Less(b, type, x, y);
    case Op::kLe:
      return real ? b.CreateFCmpOLE(x, y) : b.CreateNot(Less(b, type, y, x));
    case Op::kAnd:
    case Op::kBitAnd:
      return b.CreateAnd(x, y);
    case Op::kBitXor:
      return b.CreateXor(x, y);
    case Op::kShiftLeft:
    case Op::kShiftRight:
      return Shift(b, op, x, y);
    default:
      WHET_CHECK(op == Op::kOr || op == Op::kBitOr, "not a binary operator");
      return b.CreateOr(x, y);
  }
}

Value* ReduceLanes(Builder& b, Op op, Type type, Value* x) {
  if (LanesOf(x) == 1) return x;
  for (int half = LanesOf(x) / 2; half > 1; half /= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < half; ++lane) {
      low.push_back(lane);
      high.push_back(half + lane);
    }
    Value* first = b.CreateShuffleVector(x, low);
    x = EmitBinary(b, op, type, first, b.CreateShuffleVector(x, high));
  }
  Value* first = b.CreateExtractElement(x, uint64_t{0});
  return EmitBinary(b, op, type, first, b.CreateExtractElement(x, 1));
}

}  // namespace whet
