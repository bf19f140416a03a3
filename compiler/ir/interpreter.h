// Evaluates one expression at many points. Part of the reference evaluator.
//
// Each node becomes one instruction that works on a few hundred points at once, so the cost of
// interpreting is spread thin whatever the shapes and layouts are.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "compiler/ir/array.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/lanes.h"

namespace whet::reference {

// What a program's expressions are evaluated in.
struct Environment {
  Sizes sizes;
  Arrays tensors;
};

// The values of a reduction at every point of its free variables, worked out ahead.
struct ReductionTable {
  std::vector<Var> axes;
  Array values;
};
using ReductionTables = absl::flat_hash_map<const ExprNode*, ReductionTable>;

// An extent's value, or 0 if that is negative.
int64_t CountOf(const Extent& extent, const Sizes& sizes);
int64_t CountPoints(std::span<const Var> vars, const Sizes& sizes);

class Interpreter {
 public:
  // The points are those of `axes`, numbered in row-major order. `environment` must outlive this.
  Interpreter(const Environment& environment, std::vector<Var> axes, const Expr& expr,
              ReductionTables tables);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  // Evaluates the `count` points from `first` on. `consume` gets them in batches, each with its
  // distance from `first`.
  absl::Status Run(int64_t first, int64_t count,
                   const std::function<void(int64_t done, const Lanes& values, int n)>& consume);

 private:
  // An instruction works on the first n lanes.
  using Code = std::vector<std::function<void(int n)>>;
  // The stage, the body of a reduction or lookup, or one side of a guard. It sees the results of
  // the blocks around it.
  struct Block {
    const int64_t*
        active;  // 1 in the lanes that really evaluate it. The rest compute harmless junk.
    Code code;
    absl::flat_hash_map<const ExprNode*, Lanes> values;
    std::map<Index, const int64_t*> indices;
  };
  struct Variable {
    int64_t* lanes;
    size_t block;
  };

  int64_t* NewIntegers(int64_t fill = 0);
  Lanes NewLanes(Type type);
  void Fail(absl::Status status);
  void Emit(std::function<void(int)> instruction);
  int64_t* Bind(const Var& var);
  Code CloseBlock(std::span<const Var> vars);
  size_t BlockOf(const Index& index) const;
  const int64_t* CompileAtom(const Atom& atom, size_t block);
  const int64_t* CompileIndex(const Index& index);
  Lanes Compile(const Expr& expr);
  void CompileNode(const Expr& expr, Lanes out);
  void CompileRead(const Array& array, const std::vector<Index>& indices, const std::string& name,
                   Lanes out);
  void CompileWhen(const ExprNode& node, Lanes out);
  void CompileLookup(const ExprNode& node, Lanes out);
  void CompileReduction(const ExprNode& node, Lanes out);
  void SetAxes(int64_t first, int n);

  const Environment& environment_;
  const std::vector<Var> axes_;
  const ReductionTables tables_;
  const int width_;
  std::deque<std::vector<int64_t>> integers_;
  std::deque<std::vector<double>> reals_;
  std::vector<Block> blocks_;  // Those that are open, outermost first.
  std::map<Var, Variable> variables_;
  std::vector<int64_t> extents_;
  Lanes result_;
  absl::Status status_;
};

}  // namespace whet::reference
