// Edits to stages that several passes share.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "compiler/graph/analysis.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Hands out tensor names that a program does not have.
class FreshNames {
 public:
  explicit FreshNames(const Program& program);
  std::string Next(const std::string& hint);

 private:
  NameSet taken_;
  int count_ = 0;
};

// A stage of `body` with variables of its own in place of `axes`.
Stage StageOver(std::string name, const std::vector<Var>& axes, const Expr& body);

// Replaces each kRead node by what `replace` makes of it.
Expr ReplaceReads(const Expr& expr, const std::function<Expr(const Expr&)>& replace);

// A change of a stage's loops. Variables that it does not name stay.
struct LoopChange {
  // The loops that take each variable's place among the axes or in its reduction. May be none.
  std::map<Var, std::vector<Var>> loops;
  // Each of the same variables in terms of the new loops.
  Substitution values;

  void Replace(const Var& var, std::vector<Var> by, Index value);
};
// The tensor takes the shape of the new axes. Its readers are the caller's concern.
Stage ChangeLoops(const Stage& stage, const LoopChange& change);

// Whether Verify accepts the stage on its own.
bool IsVerifiable(const Stage& stage, const SymbolRanges& ranges);

// Makes equal expressions the same node.
class Interner {
 public:
  Expr Intern(const Expr& expr);

 private:
  using Key = std::tuple<Op, Type, int64_t, std::vector<const ExprNode*>, std::string,
                         std::vector<Index>, std::vector<Var>>;
  std::map<Key, Expr> nodes_;
};

}  // namespace whet
