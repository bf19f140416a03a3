// A list of stages, each saying what one tensor's elements are. A whole model, one workload and a
// prepack graph are all Programs.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/ir/index.h"

namespace whet {

// A tensor that the program is given.
struct Operand {
  struct Values {
    double lowest;
    double highest;
    friend bool operator==(const Values&, const Values&) = default;
  };

  Tensor tensor;
  // The same in every run, so that work on it can be done ahead.
  bool constant = false;
  // The range that test data must have for the program to make sense (a scale, a variance, a token
  // id). Code generation never relies on it.
  std::optional<Values> values;
  // For an operand that a model's flow defines: the outputs that its values come from, so that they
  // are computed as exactly as its readers need.
  std::vector<std::string> sources;

  // Facts about a constant's values. They are part of a workload's key, and test data have them.
  //
  // A narrower type that holds each of them exactly.
  std::optional<Type> exact_in;
  // They are bytes, and most are far from the ends of their range, as trained weights are. Only
  // speed depends on this.
  bool mostly_small = false;
};

// tensor[axes...] = body. The axes' extents are the tensor's shape, and they are the body's only
// free variables.
struct Stage {
  Tensor tensor;
  std::vector<Var> axes;
  Expr body;
};

struct Program {
  std::vector<Operand> operands;
  std::vector<Stage> stages;         // Each reads only operands and earlier stages.
  std::vector<std::string> outputs;  // Names of distinct stages.

  // Null if there is none. These take linear time.
  const Operand* FindOperand(const std::string& name) const;
  const Stage* FindStage(const std::string& name) const;
  bool IsOutput(const std::string& name) const;
};

// Makes a stage with fresh axes. It has the type of what `body` returns for them.
Stage MakeStage(std::string name, Shape shape,
                const std::function<Expr(const std::vector<Index>&)>& body);

// The stage's body at the given position.
Expr ElementAt(const Stage& stage, const std::vector<Index>& indices);

// Replaces each read of `producer` in `expr` by its body. Reads of one element share one node.
Expr InlineStage(const Expr& expr, const Stage& producer);

std::set<std::string> Symbols(const Program& program);

// Replaces symbols, by numbers or by expressions of other symbols. Those not named stay.
Program BindSymbols(const Program& program, const std::map<std::string, Extent>& values);
Program Specialize(const Program& program, const Sizes& sizes);

// Drops the stages that no output depends on. Operands stay.
Program RemoveDeadStages(Program program);

// Arithmetic operations in one run: a multiply and an add count as two.
double CountOperations(const Program& program, const Sizes& sizes);

}  // namespace whet
