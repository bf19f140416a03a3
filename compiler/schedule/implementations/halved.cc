// As `direct`, with the float constants stored in the half type that holds them exactly.
//
// The results are the same, and the weights take half the bytes. Each vector of them is widened as
// it is loaded, which pays where fetching the weights sets the pace, as with few rows.

#include "compiler/schedule/implementations/implementation.h"

namespace whet {
namespace {

void StoreHalved(const Tensor& wide, Type type, Rewritten& result) {
  const Stage narrowing =
      MakeStage(UnusedName(result.program, wide.name + "_half"), wide.shape,
                [&](const std::vector<Index>& at) { return Cast(type, Read(wide, at)); });
  const Tensor half = result.AddConstant(wide, {narrowing});
  for (Stage& stage : result.program.stages) {
    stage.body = Rewrite(stage.body, [&](const Expr& node) {
      if (node->op != Op::kRead || node->tensor.name != wide.name) return node;
      return Cast(wide.type, Read(half, node->indices));
    });
  }
}

}  // namespace

std::optional<Rewritten> HalvedWeights(const Program& workload) {
  std::optional<Rewritten> result;
  for (const Operand& operand : workload.operands) {
    if (!operand.exact_in) continue;
    if (!result) result = Implementations().front().rewrite(workload);
    if (result) StoreHalved(operand.tensor, *operand.exact_in, *result);
  }
  return result;
}

}  // namespace whet
