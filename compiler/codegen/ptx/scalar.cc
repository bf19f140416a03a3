#include "compiler/codegen/ptx/scalar.h"

#include <array>
#include <utility>

#include "compiler/codegen/arithmetic.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/ir_queries.h"
#include "compiler/schedule/long_sums.h"

namespace whet {
namespace {

llvm::Type* MemoryType(Builder& b, Type type) {
  return type == Type::kBool ? b.getInt8Ty() : RegisterType(b, type);
}

}  // namespace

RunningTotal::RunningTotal(Builder& builder, const Expr& reduction, int lanes)
    : b_(builder),
      reduction_(reduction),
      type_(RunsOfSum(reduction, lanes) ? Type::kF64 : reduction->type),
      variable_(b_.Variable(RegisterType(b_, type_))) {
  b_.CreateStore(EmitLiteral(b_, Identity(reduction->op, type_)), variable_);
}

void RunningTotal::Add(Value* term) {
  Value* widened = EmitCast(b_, reduction_->type, type_, term);
  b_.CreateStore(Combine(Get(), widened), variable_);
}

Value* RunningTotal::Combine(Value* a, Value* b) {
  return EmitBinary(b_, Combiner(reduction_->op), type_, a, b);
}

Value* RunningTotal::Finish(Value* total) { return EmitCast(b_, type_, reduction_->type, total); }

ScalarEmitter::ScalarEmitter(Builder& builder, std::map<std::string, Value*> tensors,
                             Value* out_of_range)
    : b_(builder), tensors_(std::move(tensors)), out_of_range_(out_of_range), scopes_(1) {}

void ScalarEmitter::Scoped(absl::FunctionRef<void()> body) {
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
}

void ScalarEmitter::DefineAt(std::span<const Var> vars, Value* position) {
  // A GPU divides 32-bit numbers several times as fast.
  const Range count = NumericBounds(CountOf(vars));
  llvm::Type* type =
      count.lowest > 0 && count.highest <= INT32_MAX ? b_.getInt32Ty() : b_.getInt64Ty();
  Value* rest = b_.CreateTrunc(position, type);
  for (size_t d = vars.size(); d-- > 0;) {
    Value* own = rest;
    if (d > 0) {
      Value* extent = b_.CreateTrunc(b_.Emit(vars[d].extent()), type);
      rest = b_.CreateUDiv(own, extent);
      own = b_.CreateSub(own, b_.CreateMul(rest, extent));
    }
    b_.Define(vars[d], b_.CreateZExt(own, b_.getInt64Ty()));
  }
}

void ScalarEmitter::Store(const Tensor& tensor, Value* position, Value* value) {
  llvm::Type* type = MemoryType(b_, tensor.type);
  if (tensor.type == Type::kBool) value = b_.CreateZExt(value, type);
  b_.CreateAlignedStore(value, b_.CreateGEP(type, tensors_.at(tensor.name), position),
                        llvm::Align(ByteSize(tensor.type)));
}

Value* ScalarEmitter::Emit(const Expr& expr) {
  if (expr->op == Op::kLiteral) return EmitLiteral(b_, expr);
  for (const auto& scope : scopes_) {
    if (const auto known = scope.find(expr.get()); known != scope.end()) return known->second;
  }
  Value* value = EmitNode(expr);
  Provide(expr, value);
  return value;
}

Value* ScalarEmitter::EmitNode(const Expr& expr) {
  if (expr->op == Op::kIndex) return b_.Emit(expr->indices[0]);
  if (expr->op == Op::kRead) return EmitRead(expr);
  if (expr->op == Op::kLookup) return EmitLookup(expr);
  if (expr->op == Op::kWhen) {
    return EmitBranch(b_.AllNonNegative(expr->indices), expr->operands[0], expr->operands[1]);
  }
  if (IsReduction(expr->op)) {
    RunningTotal total(b_, expr, 1);
    EmitLoops(expr, 0, total);
    return total.Finish(total.Get());
  }
  std::vector<Value*> operands;
  for (const Expr& operand : expr->operands) operands.push_back(Emit(operand));
  const Type type = expr->operands[0]->type;
  if (expr->op == Op::kSelect) return b_.CreateSelect(operands[0], operands[1], operands[2]);
  if (expr->op == Op::kCast) return EmitCast(b_, type, expr->type, operands[0]);
  if (IsUnary(expr->op)) return EmitUnary(b_, expr->op, type, operands[0]);
  return EmitBinary(b_, expr->op, type, operands[0], operands[1]);
}

Value* ScalarEmitter::EmitRead(const Expr& read) {
  const int bytes = ByteSize(read->type);
  Value* address =
      b_.Advance(tensors_.at(read->tensor.name), Flatten(read->indices, read->tensor.shape), bytes);
  Value* value = b_.CreateAlignedLoad(MemoryType(b_, read->type), address, llvm::Align(bytes));
  return read->type == Type::kBool ? b_.CreateIsNotNull(value) : value;
}

// A position outside the range is reported, and nothing is read for it.
Value* ScalarEmitter::EmitLookup(const Expr& lookup) {
  const Var& var = lookup->vars[0];
  Value* position = EmitCast(b_, lookup->operands[0]->type, Type::kI64, Emit(lookup->operands[0]));
  Value* inside = b_.CreateICmpULT(position, b_.Emit(var.extent()));
  b_.If(b_.CreateNot(inside),
        [&] { b_.CreateAlignedStore(b_.getInt32(1), out_of_range_, llvm::Align(4)); });
  b_.Define(var, position);
  return EmitBranch(inside, lookup->operands[1], Literal(lookup->type, 0));
}

Value* ScalarEmitter::EmitBranch(Value* condition, const Expr& then, const Expr& otherwise) {
  llvm::AllocaInst* result = b_.Variable(RegisterType(b_, then->type));
  const auto set = [&](const Expr& value) { Scoped([&] { b_.CreateStore(Emit(value), result); }); };
  b_.If(condition, [&] { set(then); }, [&] { set(otherwise); });
  return b_.Get(result);
}

void ScalarEmitter::EmitLoops(const Expr& reduction, size_t loop, RunningTotal& total) {
  if (loop == reduction->vars.size()) {
    return Scoped([&] { total.Add(Emit(reduction->operands[0])); });
  }
  const Var& var = reduction->vars[loop];
  b_.For(b_.getInt64(0), b_.Emit(var.extent()), 1, [&](Value* i) {
    b_.Define(var, i);
    EmitLoops(reduction, loop + 1, total);
  });
}

}  // namespace whet
