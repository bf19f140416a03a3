// LLVM's IRBuilder, with structured control flow and index arithmetic.
//
// Arithmetic on indices is shared and moved out of loops as it is made. That is all the
// optimisation that kernels need before instruction selection, and it costs far less than LLVM's
// passes do.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "compiler/ir/index.h"
#include "compiler/schedule/hardware.h"

namespace whet {

using Value = llvm::Value;

class Builder : public llvm::IRBuilder<> {
 public:
  // Names the body of a loop or branch, or of the function.
  struct ScopeId {
    size_t depth;
    int serial;
  };

  // Starts the body of `function`.
  Builder(llvm::Function* function, const Target& target);
  // Ends it.
  void Finish();

  const Target& target() const { return target_; }

  // A value that may be assigned to. Finish() turns these into registers.
  llvm::AllocaInst* Variable(llvm::Type* type);
  Value* Get(llvm::AllocaInst* variable) {
    return CreateLoad(variable->getAllocatedType(), variable);
  }

  // for (i = begin; i < end; i += step). The bounds are i64.
  void For(Value* begin, Value* end, int64_t step, absl::FunctionRef<void(Value*)> body);
  void If(Value* condition, absl::FunctionRef<void()> then);
  void If(Value* condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise);

  ScopeId scope() const { return {scopes_.size() - 1, scopes_.back().serial}; }
  // Whether values made in `scope` can be used here.
  bool IsOpen(ScopeId scope) const;

  // `value` is an i64, or a vector of them if it differs between lanes.
  void Define(const Var& var, Value* value) { vars_[var.id()] = value; }
  void DefineSymbol(const std::string& name, Value* value) { symbols_[name] = value; }

  // Whether `index` differs between lanes.
  bool Varies(const Index& index) const;
  Value* Emit(const Index& index);
  Value* AllNonNegative(std::span<const Index> indices);
  // `base` plus `offset` elements of `bytes` each. The offset is the same in all lanes.
  Value* Advance(Value* base, const Index& offset, int bytes);

  // As CreateSelect, and as early as the operands allow.
  Value* Choose(Value* condition, Value* if_true, Value* if_false);
  // `value` in each of `lanes` lanes; itself if it is a vector already or `lanes` is 1.
  Value* Broadcast(Value* value, int lanes);
  // Broadcasts the scalars among `values` if one of them is a vector.
  void MatchLanes(std::initializer_list<Value**> values);
  // 0, step, 2 * step, ...
  llvm::Constant* Ramp(llvm::Type* type, int lanes, int64_t step);

 private:
  using Key = std::pair<int, std::array<Value*, 3>>;
  struct Scope {
    int serial;
    // While an inner scope is open: the branch into it, before which this one can still grow.
    llvm::Instruction* exit = nullptr;
    absl::flat_hash_map<Key, Value*> made;
  };

  llvm::BasicBlock* NewBlock(size_t depth);
  // Runs `body` in a scope that starts at `block`, and that `entry` branches to.
  void Enter(llvm::Instruction* entry, llvm::BasicBlock* block, absl::FunctionRef<void()> body);
  size_t DepthOf(Value* value) const;
  // What `make` makes, in the outermost scope that has the key's operands, and only once there.
  Value* Hoist(const Key& key, absl::FunctionRef<Value*()> make);
  Value* Arithmetic(llvm::Instruction::BinaryOps op, Value* a, Value* b);
  Value* Less(Value* a, Value* b);
  Value* EmitAtom(const Atom& atom);
  Value* EmitDivision(const Atom& atom);
  // The values of the terms, times `scale`, those of outer scopes first.
  std::vector<Value*> EmitTerms(const Index& index, int64_t scale);

  llvm::Function* function_;
  const Target& target_;
  std::vector<Scope> scopes_;
  int serials_ = 0;
  absl::flat_hash_map<const llvm::BasicBlock*, size_t> depths_;
  absl::flat_hash_map<int64_t, Value*> vars_;
  std::map<std::string, Value*> symbols_;
  std::vector<llvm::AllocaInst*> variables_;
};

// 1 for a scalar.
int LanesOf(const Value* value);
// `element`, or a vector of it.
llvm::Type* WithLanes(llvm::Type* element, int lanes);

}  // namespace whet
