#include "compiler/onnx/widen.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace whet::importer {
namespace {

bool IsRounding(const Expr& expr) { return expr->op == Op::kCast && IsHalfFloat(expr->type); }

Expr Unrounded(const Expr& half) {
  return Cast(Type::kF32, IsRounding(half) ? half->operands[0] : half);
}

// `node` with the rounding of its operands moved to its result, or gone if that is no half float.
Expr RoundAfter(const Expr& node) {
  if (std::ranges::none_of(node->operands, IsRounding)) return node;
  if (node->op == Op::kCast) return Cast(node->type, Unrounded(node->operands[0]));
  ExprNode wide = *node;
  for (Expr& operand : wide.operands) {
    if (IsHalfFloat(operand->type)) operand = Unrounded(operand);
  }
  if (IsHalfFloat(wide.type)) wide.type = Type::kF32;
  return Cast(node->type, Expr(std::move(wide)));
}

}  // namespace

Program WidenHalves(Program program, const std::function<bool(const Tensor&)>& rounds) {
  const absl::flat_hash_set<std::string> outputs(program.outputs.begin(), program.outputs.end());
  absl::flat_hash_set<std::string> widened;
  for (Stage& stage : program.stages) {
    const bool exact = rounds(stage.tensor);
    stage.body = Rewrite(stage.body, [&](const Expr& node) {
      if (node->op != Op::kRead) return exact ? node : RoundAfter(node);
      const Tensor& tensor = node->tensor;
      if (!widened.contains(tensor.name)) return node;
      return Cast(tensor.type, Read({tensor.name, Type::kF32, tensor.shape}, node->indices));
    });
    if (exact || !IsRounding(stage.body) || outputs.contains(stage.tensor.name)) continue;
    stage.body = Unrounded(stage.body);
    stage.tensor.type = Type::kF32;
    widened.insert(stage.tensor.name);
  }
  return program;
}

}  // namespace whet::importer
