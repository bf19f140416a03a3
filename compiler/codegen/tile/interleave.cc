#include "compiler/codegen/tile/interleave.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/schedule/ir_queries.h"

namespace whet {

bool HasLongChain(const Expr& value) {
  return AnyNode(value, [](const Expr& node) {
    const Op op = node->op;
    return node->type == Type::kF32 && ((op >= Op::kExp && op <= Op::kErfc) || op == Op::kRound);
  });
}

std::vector<Value*> EmitInterleaved(Builder& b, size_t count,
                                    absl::FunctionRef<Value*(size_t)> emit) {
  llvm::BasicBlock* block = b.GetInsertBlock();
  std::vector<Value*> values;
  std::vector<llvm::Instruction*> instructions;
  absl::flat_hash_map<const Value*, int> turns;  // Counted back from the end of each chain.
  for (size_t i = 0; i < count; ++i) {
    llvm::Instruction* before = block->empty() ? nullptr : &block->back();
    values.push_back(emit(i));
    if (b.GetInsertBlock() != block) continue;
    auto next = before != nullptr ? std::next(before->getIterator()) : block->begin();
    for (int turn = -static_cast<int>(std::distance(next, block->end())); turn < 0;
         ++turn, ++next) {
      turns[instructions.emplace_back(&*next)] = turn;
    }
  }
  const bool writes = std::ranges::any_of(instructions, &llvm::Instruction::mayWriteToMemory);
  if (count == 1 || writes || b.GetInsertBlock() != block) return values;

  // Each chain keeps its order, in which few values are live at once. What several of them share
  // goes before the first of its users.
  for (llvm::Instruction* instruction : llvm::reverse(instructions)) {
    int turn = turns.at(instruction);
    for (const llvm::User* user : instruction->users()) {
      if (const auto later = turns.find(user); later != turns.end())
        turn = std::min(turn, later->second - 1);
    }
    turns[instruction] = turn;
  }
  std::ranges::stable_sort(instructions, {}, [&](const Value* each) { return turns.at(each); });
  for (llvm::Instruction* instruction : instructions) instruction->moveBefore(*block, block->end());
  return values;
}

}  // namespace whet
