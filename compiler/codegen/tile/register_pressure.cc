#include "compiler/codegen/tile/register_pressure.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace whet {
namespace {

using InstructionList = std::vector<llvm::Instruction*>;

InstructionList InstructionsAfter(llvm::BasicBlock* block, llvm::Instruction* before) {
  InstructionList list;
  for (auto next = before != nullptr ? std::next(before->getIterator()) : block->begin();
       next != block->end(); ++next) {
    list.push_back(&*next);
  }
  return list;
}

bool IsVectorLoad(const llvm::Instruction* instruction) {
  return llvm::isa<llvm::LoadInst>(instruction) && LanesOf(instruction) > 1;
}

// Loads a vector again where a store lies between its load and its use.
void ReloadAfterStores(const InstructionList& list) {
  absl::flat_hash_map<Value*, llvm::Instruction*> latest;  // By the first load. Null after a store.
  for (llvm::Instruction* instruction : list) {
    for (llvm::Use& use : instruction->operands()) {
      const auto load = latest.find(use.get());
      if (load == latest.end()) continue;
      if (load->second == nullptr) {
        load->second = llvm::cast<llvm::Instruction>(load->first)->clone();
        load->second->insertBefore(instruction);
      }
      use.set(load->second);
    }
    if (IsVectorLoad(instruction)) latest[instruction] = instruction;
    if (!instruction->mayWriteToMemory()) continue;
    for (auto& [first, load] : latest) load = nullptr;
  }
}

// Keeps the order, except that the last use of a value is brought forward from a later element as
// soon as its operands are there. That never takes another register, and mostly frees one: the
// difference of two values then follows their sum.
class EagerOrder {
 public:
  explicit EagerOrder(const InstructionList& list) {
    int stores = 0;
    for (llvm::Instruction* instruction : list) {
      waiting_[instruction] = stores;
      if (instruction->mayWriteToMemory()) ++stores;
    }
    for (llvm::Instruction* instruction : list) {
      if (const auto found = waiting_.find(instruction); found != waiting_.end()) {
        stores_ = found->second;
        Place(instruction);
      }
    }
  }

  const InstructionList& order() const { return order_; }

 private:
  // Whether `value` is there, or is a load that can go with its only user.
  bool IsAtHand(const Value* value) const {
    if (!waiting_.contains(value)) return true;
    const auto* instruction = llvm::cast<llvm::Instruction>(value);
    const bool comes_along = (IsVectorLoad(instruction) && instruction->hasOneUse()) ||
                             llvm::isa<llvm::GetElementPtrInst>(instruction);
    return comes_along && OperandsAreAtHand(*instruction);
  }

  bool OperandsAreAtHand(const llvm::User& user) const {
    return llvm::all_of(user.operand_values(),
                        [&](const Value* operand) { return IsAtHand(operand); });
  }

  void Place(llvm::Instruction* instruction) {
    waiting_.erase(instruction);
    Append(instruction);
    for (Value* operand : instruction->operand_values()) FinishWith(operand);
    FinishWith(instruction);
  }

  void Append(llvm::Instruction* instruction) {
    for (Value* operand : instruction->operand_values()) {
      if (waiting_.erase(operand) > 0) Append(llvm::cast<llvm::Instruction>(operand));
    }
    order_.push_back(instruction);
  }

  void FinishWith(Value* value) {
    if (!llvm::isa<llvm::Instruction>(value) || LanesOf(value) == 1) return;
    llvm::User* last = nullptr;
    for (llvm::User* user : value->users()) {
      if (!waiting_.contains(user) || user == last) continue;
      if (last != nullptr) return;
      last = user;
    }
    auto* operation = llvm::dyn_cast_or_null<llvm::BinaryOperator>(last);
    if (operation != nullptr && waiting_.at(operation) > stores_ && OperandsAreAtHand(*operation)) {
      Place(operation);
    }
  }

  // The instructions that have no place yet, each with the number of stores before it.
  absl::flat_hash_map<const Value*, int> waiting_;
  int stores_ = 0;  // Placed so far.
  InstructionList order_;
};

}  // namespace

void EmitWithFewRegisters(Builder& b, absl::FunctionRef<void()> emit) {
  llvm::BasicBlock* block = b.GetInsertBlock();
  llvm::Instruction* before = block->empty() ? nullptr : &block->back();
  emit();
  if (b.GetInsertBlock() != block) return;
  const InstructionList list = InstructionsAfter(block, before);
  const int64_t loads = std::ranges::count_if(list, IsVectorLoad);
  const int registers = b.target().vector_registers();
  if (loads < registers) return;
  if (2 * loads > 3 * registers) ReloadAfterStores(list);
  const EagerOrder eager(InstructionsAfter(block, before));
  for (llvm::Instruction* instruction : eager.order())
    instruction->moveBefore(*block, block->end());
}

}  // namespace whet
