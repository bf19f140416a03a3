// Code for the value of an expression in one thread of a GPU. The operators are those of the CPU's
// code, so the two round alike.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/codegen/builder.h"
#include "compiler/ir/expr.h"

namespace whet {

// The running result of a reduction. A long float sum is kept in f64, so that it does not drift.
class RunningTotal {
 public:
  // The terms are shared among `lanes` threads.
  RunningTotal(Builder& builder, const Expr& reduction, int lanes);

  void Add(Value* term);
  // These two work on totals in the type in which they are kept.
  Value* Get() { return b_.Get(variable_); }
  Value* Combine(Value* a, Value* b);
  // In the type of the reduction.
  Value* Finish(Value* total);

 private:
  Builder& b_;
  Expr reduction_;
  Type type_;
  llvm::AllocaInst* variable_;
};

class ScalarEmitter {
 public:
  // `tensors` has the address of each, by name.
  ScalarEmitter(Builder& builder, std::map<std::string, Value*> tensors, Value* out_of_range);

  // The builder has the values of its free variables.
  Value* Emit(const Expr& expr);
  // Says what `expr` is, until the end of the innermost Scoped.
  void Provide(const Expr& expr, Value* value) { scopes_.back()[expr.get()] = value; }
  // Forgets afterwards what was emitted in `body`. Each loop, branch and position needs this.
  void Scoped(absl::FunctionRef<void()> body);

  // Gives `vars` the values that they have at this position of their row-major order.
  void DefineAt(std::span<const Var> vars, Value* position);
  // Of the element at a position of the tensor's row-major order.
  void Store(const Tensor& tensor, Value* position, Value* value);

 private:
  Value* EmitNode(const Expr& expr);
  Value* EmitRead(const Expr& read);
  Value* EmitLookup(const Expr& lookup);
  Value* EmitBranch(Value* condition, const Expr& then, const Expr& otherwise);
  void EmitLoops(const Expr& reduction, size_t loop, RunningTotal& total);

  Builder& b_;
  std::map<std::string, Value*> tensors_;
  Value* out_of_range_;
  std::vector<absl::flat_hash_map<const ExprNode*, Value*>> scopes_;
};

}  // namespace whet
