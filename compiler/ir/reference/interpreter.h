// Evaluates one expression at many points. Part of the reference evaluator.
//
// Each node becomes one instruction that works on a few hundred points at once, so the cost of
// interpreting is amortised whatever the shapes and layouts are.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "compiler/ir/array.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/reference/error_lanes.h"
#include "compiler/ir/reference/lanes.h"
#include "compiler/ir/reference/rounding.h"

namespace whet::reference {

// An axis that stands for several variables, and runs over only some of their points.
struct Selection {
  Var axis;
  std::map<Var, std::vector<int64_t>> values;  // At each point of `axis`.
};

// What a program's expressions are evaluated in.
struct Environment {
  // The expression's free variables, with the selection's axis for those that it stands for.
  std::set<Var> AxesOf(const Expr& expr) const;

  Sizes sizes;
  Arrays tensors;
  const RoundingRules* rules = nullptr;  // Set if errors are to be bounded.
  Arrays errors;                         // Of the tensors that have any.
  const Selection* selection = nullptr;
};

struct BoundedArray {
  // Gives it errors, which start as zeros.
  Array& AddErrors();

  Array values;
  std::optional<Array> errors;
};

// The values of a reduction at every point of its free variables, precomputed.
struct ReductionTable {
  std::vector<Var> axes;
  BoundedArray results;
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
  // The errors of the batch that is being consumed. Null if the values are exact.
  double* errors() const { return result_.errors; }

 private:
  // An instruction works on the first n lanes.
  using Code = std::vector<std::function<void(int n)>>;
  // The stage, the body of a reduction or lookup, or one side of a guard. It sees the results of
  // the blocks around it.
  struct Block {
    // 1 in the lanes that evaluate the block. The other lanes compute values that are ignored.
    const int64_t* active;
    Code code;
    absl::flat_hash_map<const ExprNode*, BoundedLanes> values;
    std::map<Index, const int64_t*> indices;
  };
  struct Variable {
    int64_t* lanes;
    size_t block;
  };

  int64_t* NewIntegers(int64_t fill = 0);
  Lanes NewLanes(Type type);
  double* NewErrors() { return NewLanes(Type::kF64).reals; }
  void Fail(absl::Status status);
  void Emit(std::function<void(int)> instruction);
  int64_t* Bind(const Var& var);
  Code CloseBlock(std::span<const Var> vars);
  size_t BlockOf(const Index& index) const;
  const int64_t* CompileAtom(const Atom& atom, size_t block);
  const int64_t* CompileIndex(const Index& index);
  BoundedLanes Compile(const Expr& expr);
  // These give `out` errors if it needs them.
  void CompileNode(const Expr& expr, BoundedLanes& out);
  void CompileOperator(const Expr& expr, BoundedLanes& out);
  void CompileRead(const BoundedArray& array, const std::vector<Index>& indices,
                   const std::string& name, BoundedLanes& out);
  void CompileWhen(const ExprNode& node, BoundedLanes& out);
  void CompileLookup(const ExprNode& node, BoundedLanes& out);
  void CompileReduction(const Expr& expr, BoundedLanes& out);
  void EmitSelect(BoundedLanes condition, BoundedLanes a, BoundedLanes b, BoundedLanes& out);
  void SetAxes(int64_t first, int n);

  const Environment& environment_;
  const std::vector<Var> axes_;
  const ReductionTables tables_;
  const int width_;
  std::deque<std::vector<int64_t>> integers_;
  std::deque<std::vector<double>> reals_;
  std::deque<ReductionBound> reduction_bounds_;
  std::vector<Block> blocks_;  // Those that are open, outermost first.
  std::map<Var, Variable> variables_;
  std::vector<int64_t> extents_;
  BoundedLanes result_;
  absl::Status status_;
};

}  // namespace whet::reference
