#include "compiler/graph/defer_division.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/inline.h"

namespace whet {
namespace {

using StagesByName = absl::flat_hash_map<std::string, const Stage*>;

// The body of the stage that `expr` reads, if it is a read of a stage.
const ExprNode* DefinitionOf(const Expr& expr, const StagesByName& stages) {
  if (expr->op != Op::kRead) return nullptr;
  const auto found = stages.find(expr->tensor.name);
  return found == stages.end() ? nullptr : found->second->body.get();
}

bool IsSoftmaxQuotient(const Expr& body, const StagesByName& stages) {
  if (body->op != Op::kDiv) return false;
  const ExprNode* top = DefinitionOf(body->operands[0], stages);
  const ExprNode* total = DefinitionOf(body->operands[1], stages);
  if (top == nullptr || total == nullptr || top->op != Op::kExp || total->op != Op::kSum ||
      DefinitionOf(total->operands[0], stages) != top || top->operands[0]->op != Op::kSub) {
    return false;
  }
  const ExprNode* largest = DefinitionOf(top->operands[0]->operands[1], stages);
  return largest != nullptr && largest->op == Op::kMaxOf;
}

// Takes the divisor `total` out of a sum of products, if it is the same for all terms.
std::optional<Expr> DivideAfterSum(const Expr& sum, const std::string& total,
                                   const SymbolRanges& ranges) {
  // With no terms the sum is 0, and so is the divisor.
  if (!ProveNonNegative(ElementCount(ExtentsOf(sum->vars)) - 1, ranges)) return std::nullopt;
  std::vector<Expr> factors = sum->operands[0]->operands;
  for (Expr& factor : factors) {
    if (factor->op != Op::kDiv || factor->operands[1]->tensor.name != total) continue;
    const Expr dividend = factor->operands[0];
    const Expr divisor = factor->operands[1];
    const std::set<Var> used = FreeVars(divisor);
    if (std::ranges::any_of(sum->vars, [&](const Var& var) { return used.contains(var); })) break;
    factor = dividend;
    return Reduce(Op::kSum, sum->vars, factors[0] * factors[1]) / divisor;
  }
  return std::nullopt;
}

}  // namespace

Program DeferDivision(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  auto readers = ReadersOf(program);
  StagesByName stages;
  for (const Stage& stage : program.stages) {
    const std::string& name = stage.tensor.name;
    stages.emplace(name, &stage);
    if (outputs.contains(name) || constants.contains(name) || readers[name].size() != 1 ||
        !IsSoftmaxQuotient(stage.body, stages)) {
      continue;
    }
    Stage& reader = program.stages[readers[name][0]];
    std::optional<Stage> fused = TryInline(reader, {&stage}, ranges);
    if (!fused || !Dissect(*fused, constants).is_contraction()) continue;
    bool deferred = false;
    fused->body = Rewrite(fused->body, [&](const Expr& node) {
      if (node->op != Op::kSum) return node;
      const auto quotient = DivideAfterSum(node, stage.body->operands[1]->tensor.name, ranges);
      deferred = quotient.has_value();
      return quotient.value_or(node);
    });
    if (deferred) reader = *std::move(fused);
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace whet
