#include "compiler/graph/passes/defer_scales.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/analysis.h"
#include "compiler/graph/passes/inline.h"
#include "compiler/ir/exactness.h"
#include "compiler/ir/scales.h"

namespace whet {
namespace {

constexpr double kLargestDeferredFactor = 1024;

// The body of the stage that `expr` reads, if it is a read of a stage.
const ExprNode* DefinitionOf(const Expr& expr, const StagesByName& stages) {
  if (expr->op != Op::kRead) return nullptr;
  const auto found = stages.find(expr->tensor.name);
  return found == stages.end() ? nullptr : found->second->body.get();
}

// exp(x - max) / sum, or the same with a reciprocal.
bool IsSoftmaxQuotient(const Expr& body, const StagesByName& stages) {
  const ExprNode* power = DefinitionOf(body->operands[0], stages);
  const ExprNode* total = DefinitionOf(body->operands[1], stages);
  if (power == nullptr || total == nullptr) return false;
  if (body->op == Op::kMul) {
    if (total->op != Op::kDiv || !IsLiteral(total->operands[0], 1)) return false;
    total = total->operands[1].get();
  }
  if (power->op != Op::kExp || power->operands[0]->op != Op::kSub || total->op != Op::kSum ||
      DefinitionOf(total->operands[0], stages) != power) {
    return false;
  }
  const ExprNode* largest = DefinitionOf(power->operands[0]->operands[1], stages);
  return largest != nullptr && TakesHighest(largest->op);
}

bool OnlyScales(const Expr& body, const StagesByName& stages, Exactness exactness) {
  if (!IsFloat(body->type) || (body->op != Op::kMul && body->op != Op::kDiv) ||
      body->operands[0]->op != Op::kRead) {
    return false;
  }
  if (body->operands[1]->op != Op::kLiteral) return IsSoftmaxQuotient(body, stages);
  if (exactness == Exactness::kDecisive && !HasExactReciprocal(body->operands[1])) return false;
  const double factor = std::abs(body->operands[1]->real);
  return factor <= kLargestDeferredFactor && factor * kLargestDeferredFactor >= 1;
}

// `sum` with the scale of `scaled` outside it, if that is the same for all terms.
std::optional<Expr> ScaleAfterSum(const Expr& sum, const Stage& scaled) {
  std::vector<Expr> factors = sum->operands[0]->operands;
  for (Expr& factor : factors) {
    if (factor->op != Op::kRead || factor->tensor.name != scaled.tensor.name) continue;
    const Expr element = ElementAt(scaled, factor->indices);
    const std::set<Var> used = FreeVars(element->operands[1]);
    if (std::ranges::any_of(sum->vars, [&](const Var& var) { return used.contains(var); })) break;
    factor = element->operands[0];
    return WithOperands(
        element, {Reduce(Op::kSum, sum->vars, factors[0] * factors[1]), element->operands[1]});
  }
  return std::nullopt;
}

// Whether the stage's sum has a term at all sizes at which the stage has an element.
bool HasTerms(const Stage& stage, const Extent& terms, SymbolRanges ranges) {
  const Extent elements = ElementCount(stage.tensor.shape);
  for (auto& [symbol, range] : ranges) {
    if (range.lowest == 0 && range.highest > 0 &&
        Substitute(elements, {.symbols = {{symbol, 0}}}) == 0) {
      range.lowest = 1;
    }
  }
  return ProveNonNegative(terms - 1, ranges) || std::ranges::count(stage.tensor.shape, terms) > 0;
}

}  // namespace

Program DeferScales(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  auto readers = ReadersOf(program);
  const std::vector<bool> small = SmallStages(program);
  const auto exactness = FindExactness(program);
  StagesByName stages;
  for (const Stage& stage : program.stages) {
    const std::string& name = stage.tensor.name;
    stages.emplace(name, &stage);
    if (outputs.contains(name) || constants.contains(name) || readers[name].size() != 1 ||
        !small[readers[name][0]] ||
        !OnlyScales(stage.body, stages,
                    exactness.at(program.stages[readers[name][0]].tensor.name))) {
      continue;
    }
    Stage& reader = program.stages[readers[name][0]];
    const StageInfo info = AnalyzeStage(reader, constants);
    // With no terms the sum is 0, and so is the total of a softmax.
    if (!info.is_contraction() || !HasTerms(reader, CountOf(info.depth), ranges) ||
        !TryInline(reader, {&stage}, ranges)) {
      continue;
    }
    reader.body = Rewrite(reader.body, [&](const Expr& node) {
      return node->op == Op::kSum ? ScaleAfterSum(node, stage).value_or(node) : node;
    });
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace whet
