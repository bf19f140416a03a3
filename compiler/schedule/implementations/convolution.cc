#include "compiler/schedule/implementations/convolution.h"

#include <algorithm>

namespace whet {
namespace {

// Lower for a variable that takes longer steps through the tensor.
std::pair<int, int64_t> PlaceInRead(const Expr& read, const Var& var) {
  for (int i = static_cast<int>(read->indices.size()) - 1; i >= 0; --i) {
    const Index& index = read->indices[i];
    if (index.Uses(var)) return {i, -std::abs(index.StrideOf(var).value_or(0).constant_term())};
  }
  return {-1, 0};
}

}  // namespace

std::optional<Convolution> MatchConvolution(const Program& program, const Stage& stage) {
  const Contraction contraction = AnalyzeContraction(program, stage);
  // The weights are rearranged once, before any symbol has a value.
  const auto is_fixed = [&](const Expr& factor) {
    return std::ranges::any_of(contraction.packable, [&](const Packable& operand) {
      return operand.constant && operand.read.get() == Uncast(factor).get();
    });
  };
  const auto is_constant = [&](const Expr& f) { return IsConstantRead(program, Uncast(f)); };
  const std::optional<Expr>& sum = contraction.reduction;
  const auto products = sum ? AsSumOfProducts(*sum, is_constant) : std::nullopt;
  if (!products || !is_fixed(products->weights)) return std::nullopt;
  Convolution found{*sum, Uncast(products->data), Uncast(products->weights), products->on_bytes()};
  const Expr& read = Unpadded(found.image);
  if (read->op != Op::kRead) return std::nullopt;

  const std::set<Var> in_weight = FreeVars(found.weight);
  const auto slides = [&](const Var& var) {
    return std::ranges::any_of(read->indices, [&](const Index& index) {
      return index.Uses(var) && std::ranges::any_of(stage.axes, [&](const Var& axis) {
               return index.Uses(axis) && !in_weight.contains(axis);
             });
    });
  };
  std::vector<Var> vars = (*sum)->vars;
  std::ranges::stable_sort(vars, {}, [&](const Var& var) { return PlaceInRead(read, var); });
  for (const Var& var : vars) {
    if (!in_weight.contains(var)) return std::nullopt;
    (slides(var) ? found.taps : found.channels).push_back(var);
  }
  return found;
}

Expr Narrowed(const Expr& image, std::vector<Index> inside) {
  if (image->op != Op::kWhen) return When(inside, image, Literal(image->type, 0));
  // One guard is cheaper than two, and padding mostly implies the new conditions.
  std::erase_if(inside, [&](const Index& condition) {
    return std::ranges::any_of(image->indices, [&](const Index& padding) {
      return (condition - padding).AsConstant().value_or(-1) >= 0;
    });
  });
  inside.insert(inside.end(), image->indices.begin(), image->indices.end());
  return When(inside, image->operands[0], image->operands[1]);
}

Index JointIndex(const std::vector<Var>& vars) {
  return Flatten(std::vector<Index>(vars.begin(), vars.end()), ExtentsOf(vars));
}

void SetJointIndex(const std::vector<Var>& vars, const Index& index, Substitution& substitution) {
  const std::vector<Index> digits = Unflatten(index, ExtentsOf(vars));
  for (size_t i = 0; i < vars.size(); ++i) substitution.vars[vars[i]] = digits[i];
}

void ReplaceStage(Program& program, const std::vector<Stage>& stages) {
  const auto place = program.stages.begin() +
                     (program.FindStage(stages.back().tensor.name) - program.stages.data());
  program.stages.insert(program.stages.erase(place), stages.begin(), stages.end());
}

}  // namespace whet
