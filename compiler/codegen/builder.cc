#include "compiler/codegen/builder.h"

#include <llvm/IR/Dominators.h>
#include <llvm/Transforms/Utils/Local.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <algorithm>

#include "compiler/ir/index_bounds.h"

namespace whet {
namespace {

using Instruction = llvm::Instruction;

constexpr int kBroadcastKey = Instruction::OtherOpsEnd;

}  // namespace

int LanesOf(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector == nullptr ? 1 : static_cast<int>(vector->getNumElements());
}

llvm::Type* WithLanes(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Builder::Builder(llvm::Function* function, const Target& target)
    : IRBuilder(function->getContext()), function_(function), target_(target), scopes_(1) {
  SetInsertPoint(NewBlock(0));
  llvm::FastMathFlags flags;
  flags.setAllowContract();
  setFastMathFlags(flags);
}

void Builder::Finish() {
  CreateRetVoid();
  llvm::DominatorTree dominators(*function_);
  llvm::PromoteMemToReg(variables_, dominators);
}

llvm::AllocaInst* Builder::Variable(llvm::Type* type) {
  const InsertPointGuard guard(*this);
  SetInsertPoint(&function_->getEntryBlock(), function_->getEntryBlock().begin());
  llvm::AllocaInst* variable = CreateAlloca(type);
  if (!type->isArrayTy()) variables_.push_back(variable);
  return variable;
}

llvm::BasicBlock* Builder::NewBlock(size_t depth) {
  llvm::BasicBlock* block = llvm::BasicBlock::Create(getContext(), "", function_);
  depths_[block] = depth;
  return block;
}

void Builder::Enter(Instruction* entry, llvm::BasicBlock* block, absl::FunctionRef<void()> body) {
  scopes_.back().exit = entry;
  scopes_.push_back({++serials_});
  SetInsertPoint(block);
  body();
  scopes_.pop_back();
  scopes_.back().exit = nullptr;
}

bool Builder::IsOpen(ScopeId scope) const {
  return scope.depth < scopes_.size() && scopes_[scope.depth].serial == scope.serial;
}

void Builder::For(Value* begin, Value* end, int64_t step, absl::FunctionRef<void(Value*)> body) {
  auto* first = llvm::dyn_cast<llvm::ConstantInt>(begin);
  auto* last = llvm::dyn_cast<llvm::ConstantInt>(end);
  const bool known = first != nullptr && last != nullptr;
  if (known && last->getSExtValue() - first->getSExtValue() <= step) {
    if (last->getSExtValue() > first->getSExtValue()) body(begin);
    return;
  }
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* loop = NewBlock(scopes_.size());
  llvm::BasicBlock* after = NewBlock(scopes_.size() - 1);
  Instruction* entry = known ? CreateBr(loop) : CreateCondBr(Less(begin, end), loop, after);
  Enter(entry, loop, [&] {
    llvm::PHINode* counter = CreatePHI(getInt64Ty(), 2);
    counter->addIncoming(begin, before);
    body(counter);
    Value* next = CreateNSWAdd(counter, getInt64(step));
    counter->addIncoming(next, GetInsertBlock());
    CreateCondBr(CreateICmpSLT(next, end), loop, after);
  });
  after->moveAfter(GetInsertBlock());
  SetInsertPoint(after);
}

void Builder::If(Value* condition, absl::FunctionRef<void()> then) {
  If(condition, then, [] {});
}

void Builder::If(Value* condition, absl::FunctionRef<void()> then,
                 absl::FunctionRef<void()> otherwise) {
  if (auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
    known->isOne() ? then() : otherwise();
    return;
  }
  llvm::BasicBlock* if_true = NewBlock(scopes_.size());
  llvm::BasicBlock* if_false = NewBlock(scopes_.size());
  llvm::BasicBlock* after = NewBlock(scopes_.size() - 1);
  Instruction* entry = CreateCondBr(condition, if_true, if_false);
  Enter(entry, if_true, then);
  CreateBr(after);
  Enter(entry, if_false, otherwise);
  CreateBr(after);
  SetInsertPoint(after);
}

size_t Builder::DepthOf(Value* value) const {
  const auto* instruction = llvm::dyn_cast_or_null<Instruction>(value);
  return instruction == nullptr ? 0 : depths_.at(instruction->getParent());
}

Value* Builder::Hoist(const Key& key, absl::FunctionRef<Value*()> make) {
  size_t depth = 0;
  for (Value* operand : key.second) depth = std::max(depth, DepthOf(operand));
  Scope& scope = scopes_[depth];
  Value*& made = scope.made[key];
  if (made == nullptr) {
    const InsertPointGuard guard(*this);
    if (scope.exit != nullptr) SetInsertPoint(scope.exit);
    made = make();
  }
  return made;
}

Value* Builder::Broadcast(Value* value, int lanes) {
  if (lanes == 1 || LanesOf(value) > 1) return value;
  return Hoist({kBroadcastKey + lanes, {value}}, [&] { return CreateVectorSplat(lanes, value); });
}

void Builder::MatchLanes(std::initializer_list<Value**> values) {
  int lanes = 1;
  for (Value** value : values) lanes = std::max(lanes, LanesOf(*value));
  for (Value** value : values) *value = Broadcast(*value, lanes);
}

llvm::Constant* Builder::Ramp(llvm::Type* type, int lanes, int64_t step) {
  std::vector<llvm::Constant*> values;
  for (int lane = 0; lane < lanes; ++lane) {
    values.push_back(llvm::ConstantInt::getSigned(type, lane * step));
  }
  return llvm::ConstantVector::get(values);
}

Value* Builder::Choose(Value* condition, Value* if_true, Value* if_false) {
  if (auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
    return known->isOne() ? if_true : if_false;
  }
  MatchLanes({&condition, &if_true, &if_false});
  return Hoist({Instruction::Select, {condition, if_true, if_false}},
               [&] { return CreateSelect(condition, if_true, if_false); });
}

Value* Builder::Arithmetic(Instruction::BinaryOps op, Value* a, Value* b) {
  MatchLanes({&a, &b});
  Value* neutral = llvm::ConstantExpr::getBinOpIdentity(op, a->getType(), true);
  if (b == neutral) return a;
  if (a == neutral && Instruction::isCommutative(op)) return b;
  return Hoist({op, {a, b}}, [&] { return CreateBinOp(op, a, b); });
}

Value* Builder::Less(Value* a, Value* b) {
  MatchLanes({&a, &b});
  return Hoist({Instruction::ICmp, {a, b}}, [&] { return CreateICmpSLT(a, b); });
}

bool Builder::Varies(const Index& index) const {
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSymbol) continue;
      if (atom->kind == Atom::Kind::kVar ? LanesOf(vars_.at(atom->id)) > 1
                                         : Varies(atom->a) || Varies(atom->b)) {
        return true;
      }
    }
  }
  return false;
}

// Hoisted code runs even where its result is not used, so it must not trap on a divisor of 0.
Value* Builder::EmitDivision(const Atom& atom) {
  Value* a = Emit(atom.a);
  Value* b = Emit(atom.b);
  if (!atom.b.is_constant()) b = Choose(Less(b, getInt64(1)), getInt64(1), b);
  const bool negative = NumericBounds(atom.a).lowest < 0;
  if (!negative && atom.kind == Atom::Kind::kMod) return Arithmetic(Instruction::URem, a, b);
  if (!negative) return Arithmetic(Instruction::UDiv, a, b);
  // For a < 0, a / b is ~(~a / b).
  Value* sign = Arithmetic(Instruction::AShr, a, getInt64(63));
  Value* magnitude = Arithmetic(Instruction::UDiv, Arithmetic(Instruction::Xor, a, sign), b);
  Value* quotient = Arithmetic(Instruction::Xor, magnitude, sign);
  if (atom.kind == Atom::Kind::kDiv) return quotient;
  return Arithmetic(Instruction::Sub, a, Arithmetic(Instruction::Mul, quotient, b));
}

Value* Builder::EmitAtom(const Atom& atom) {
  if (atom.kind == Atom::Kind::kVar) return vars_.at(atom.id);
  if (atom.kind == Atom::Kind::kSymbol) return symbols_.at(atom.name);
  if (atom.kind == Atom::Kind::kDiv || atom.kind == Atom::Kind::kMod) return EmitDivision(atom);
  Value* a = Emit(atom.a);
  Value* b = Emit(atom.b);
  return atom.kind == Atom::Kind::kMin ? Choose(Less(a, b), a, b) : Choose(Less(a, b), b, a);
}

std::vector<Value*> Builder::EmitTerms(const Index& index, int64_t scale) {
  const auto rank = [&](Value* value) { return std::pair(LanesOf(value), DepthOf(value)); };
  std::vector<Value*> terms;
  for (const Index::Term& term : index.terms()) {
    std::vector<Value*> factors;
    for (const AtomRef& atom : term.factors) factors.push_back(EmitAtom(*atom));
    std::ranges::stable_sort(factors, {}, rank);
    Value* product = getInt64(term.coefficient * scale);
    for (Value* factor : factors) product = Arithmetic(Instruction::Mul, factor, product);
    terms.push_back(product);
  }
  std::ranges::stable_sort(terms, {}, rank);
  return terms;
}

Value* Builder::Emit(const Index& index) {
  Value* sum = getInt64(index.constant_term());
  for (Value* term : EmitTerms(index, 1)) sum = Arithmetic(Instruction::Add, term, sum);
  return sum;
}

Value* Builder::AllNonNegative(std::span<const Index> indices) {
  Value* all = getTrue();
  for (const Index& index : indices) {
    // With the constant on the other side, neighbouring elements share the sum.
    const int64_t constant = index.constant_term();
    all = Arithmetic(Instruction::And, Less(getInt64(-constant - 1), Emit(index - constant)), all);
  }
  return all;
}

Value* Builder::Advance(Value* base, const Index& offset, int bytes) {
  const auto add = [&](Value* distance) {
    base = Hoist({Instruction::GetElementPtr, {base, distance}},
                 [&] { return CreatePtrAdd(base, distance); });
  };
  for (Value* term : EmitTerms(offset, bytes)) add(term);
  // The constant goes last, to become the displacement of a load or store.
  if (offset.constant_term() != 0) add(getInt64(offset.constant_term() * bytes));
  return base;
}

}  // namespace whet
