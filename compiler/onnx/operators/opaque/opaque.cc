#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

absl::Status ImportCumSum(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Shape given, node.Extents(1));
  if (given.size() != 1) return BadInput("the axis must be a scalar");
  WHET_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given[0], Rank(x)));
  const int gap = node.Flag("exclusive") ? 1 : 0;
  const int direction = node.Flag("reverse") ? -1 : 1;
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return Axes(x.shape, {axis}).Reduce(Op::kSum, at, [&](const Indices& position) {
      const Expr value = Load(x, position);
      return When({(at[axis] - position[axis]) * direction - gap}, value, Like(value, 0));
    });
  });
}

}  // namespace

std::vector<Operator> OpaqueOperators() { return {{"CumSum", "ni", ImportCumSum}}; }

}  // namespace whet::importer
