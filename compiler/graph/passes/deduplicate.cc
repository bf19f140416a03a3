#include "compiler/graph/passes/deduplicate.h"

#include <map>
#include <utility>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

// Gives equal stages equal identities, by writing all stages with one set of variables.
class StageIdentities {
 public:
  using Identity = std::pair<const ExprNode*, Shape>;

  Identity Of(const Stage& stage) {
    LoopChange change;
    const auto share = [&](const Var& var) {
      if (change.loops.contains(var)) return;
      const Var& shared =
          vars_.try_emplace({change.loops.size(), var.extent()}, "v", var.extent()).first->second;
      change.Replace(var, {shared}, shared);
    };
    for (const Var& axis : stage.axes) share(axis);
    Visit(stage.body, [&](const Expr& node) {
      for (const Var& var : node->vars) share(var);
    });
    return {interner_.Intern(ChangeLoops(stage, change).body).get(), stage.tensor.shape};
  }

 private:
  std::map<std::pair<size_t, Extent>, Var> vars_;
  Interner interner_;
};

}  // namespace

Program Deduplicate(Program program) {
  StageIdentities identities;
  std::map<StageIdentities::Identity, Tensor> first;
  absl::flat_hash_map<std::string, Tensor> originals;
  for (Stage& stage : program.stages) {
    stage.body = Interner().Intern(ReplaceReads(stage.body, [&](const Expr& read) {
      const auto found = originals.find(read->tensor.name);
      return found == originals.end() ? read : Read(found->second, read->indices);
    }));
    const auto [original, is_new] = first.try_emplace(identities.Of(stage), stage.tensor);
    if (is_new || stage.body->op == Op::kLiteral) continue;
    originals.emplace(stage.tensor.name, original->second);
    std::vector<Index> position;
    for (const Var& axis : stage.axes) position.push_back(IsUnit(axis) ? Index(0) : Index(axis));
    stage.body = Read(original->second, std::move(position));
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace whet
