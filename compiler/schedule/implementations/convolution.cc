#include "compiler/schedule/implementations/convolution.h"

#include <algorithm>

#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

const Expr& Uncast(const Expr& factor) {
  return factor->op == Op::kCast ? factor->operands[0] : factor;
}

Shape JointShape(const std::vector<Var>& vars) {
  Shape shape;
  for (const Var& var : vars) shape.push_back(var.extent());
  return shape;
}

// Lower for a variable that takes longer steps through the tensor.
std::pair<int, int64_t> PlaceInRead(const Expr& read, const Var& var) {
  for (int i = static_cast<int>(read->indices.size()) - 1; i >= 0; --i) {
    const Index& index = read->indices[i];
    if (index.Uses(var)) return {i, -std::abs(index.StrideOf(var).value_or(0).constant_term())};
  }
  return {-1, 0};
}

}  // namespace

const Expr& Unpadded(const Expr& image) {
  return image->op == Op::kWhen && FreeVars(image->operands[1]).empty() ? image->operands[0]
                                                                        : image;
}

std::optional<Convolution> MatchConvolution(const Program& program, const Stage& stage) {
  const std::optional<Expr> sum = MainReduction(stage.body);
  if (!sum || (*sum)->op != Op::kSum || (*sum)->operands[0]->op != Op::kMul) return std::nullopt;
  const std::vector<Expr>& factors = (*sum)->operands[0]->operands;
  const int side = IsConstantRead(program, Uncast(factors[1])) ? 1 : 0;
  Convolution found{*sum, Uncast(factors[1 - side]), Uncast(factors[side])};
  const Expr& read = Unpadded(found.image);
  if (read->op != Op::kRead || !IsConstantRead(program, found.weight)) return std::nullopt;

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
  // The weights are rearranged once, before any symbol has a value.
  const std::vector<Packable> operands = AnalyzeContraction(program, stage).packable;
  const bool fixed = std::ranges::any_of(operands, [&](const Packable& operand) {
    return operand.constant && operand.read.get() == found.weight.get();
  });
  return fixed ? std::optional(std::move(found)) : std::nullopt;
}

Extent JointExtent(const std::vector<Var>& vars) { return ElementCount(JointShape(vars)); }

Index JointIndex(const std::vector<Var>& vars) {
  return Flatten(std::vector<Index>(vars.begin(), vars.end()), JointShape(vars));
}

void SetJointIndex(const std::vector<Var>& vars, const Index& index, Substitution& substitution) {
  const std::vector<Index> digits = Unflatten(index, JointShape(vars));
  for (size_t i = 0; i < vars.size(); ++i) substitution.vars[vars[i]] = digits[i];
}

void ReplaceStage(Program& program, const std::vector<Stage>& stages) {
  const auto place = program.stages.begin() +
                     (program.FindStage(stages.back().tensor.name) - program.stages.data());
  program.stages.insert(program.stages.erase(place), stages.begin(), stages.end());
}

}  // namespace whet
